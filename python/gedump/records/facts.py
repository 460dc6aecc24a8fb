"""A claim as data. Only `report` turns it into a sentence."""

from __future__ import annotations

from collections.abc import Sequence


class Fact:
    __slots__ = ("file", "line", "name", "values")
    name: str
    """Such as "mc2.ranks_wait". Its sentence is in `report/sentences/mc2.toml`."""
    values: dict[str, object]
    """They fill the sentence's placeholders, and may be facts themselves."""
    file: str | None
    line: int | None

    def __init__(
        self, name: str, /, *, file: str | None = None, line: int | None = None, **values: object
    ) -> None:
        self.name, self.values, self.file, self.line = name, values, file, line

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Fact) and all(
            getattr(self, key) == getattr(other, key) for key in self.__slots__
        )

    def __repr__(self) -> str:
        return f"Fact({self.name!r}, {self.values})"

    def __hash__(self) -> int:
        return hash((self.name, self.file, repr(self.values)))


def at_most(limit: int, facts: Sequence[Fact]) -> list[Fact]:
    """In a longer list, the last one counts those that are left out."""
    if len(facts) <= limit:
        return list(facts)
    return [*facts[: limit - 1], Fact("files.more", count=len(facts) - limit + 1)]
