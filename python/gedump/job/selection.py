"""The filters that narrow a command to some operators, steps or ranks."""

from __future__ import annotations

import copy
import fnmatch
import re
from collections.abc import Iterable
from typing import TypeAlias

from gedump.errors import ArgumentError
from gedump.formats.names import escape
from gedump.translation import tr

Globs: TypeAlias = str | Iterable[str] | None
Numbers: TypeAlias = int | str | Iterable[int | str] | None
"""Such as 3, "0,5-10" or `range(8)`."""

_RANGE = re.compile(r"\s*([0-9]{1,19})\s*(?:-\s*([0-9]{1,19})\s*)?")


def _listed(given: Globs | Numbers) -> list[str]:
    if given is None:
        return []
    return (
        [str(item) for item in given]
        if isinstance(given, Iterable) and not isinstance(given, str)
        else [str(given)]
    )


def _ranges(option: str, texts: list[str]) -> list[range]:
    ranges = []
    for text in (part for whole in texts for part in re.split("[,|\uff0c]", whole)):
        match = _RANGE.fullmatch(text)
        if not match or int(match[1]) > int(match[2] or match[1]):
            raise ArgumentError(
                tr(
                    "--{option} takes numbers and ranges such as 0,5-10, not {text!r}",
                    option=option,
                    text=text,
                )
            )
        ranges.append(range(int(match[1]), int(match[2] or match[1]) + 1))
    return ranges


def _matcher(globs: list[str]) -> re.Pattern[str] | None:
    """File names have "_" for the dots and slashes of an operator's name, and names may hold brackets."""
    forms = [form for glob in globs for form in (fnmatch.translate(glob), fnmatch.translate(escape(glob)))]
    return re.compile("|".join([*forms, *(re.escape(glob) for glob in globs)])) if globs else None


class Selection:
    def __init__(
        self, op: Globs = None, ignore: Globs = None, step: Numbers = None, rank: Numbers = None
    ) -> None:
        self._given = {
            "op": _listed(op),
            "ignore": _listed(ignore),
            "step": _listed(step),
            "rank": _listed(rank),
        }
        self._wanted, self._ignored = _matcher(self._given["op"]), _matcher(self._given["ignore"])
        self._steps, self._ranks = _ranges("step", self._given["step"]), _ranges("rank", self._given["rank"])
        self.step_offset = 0
        self.filters_operators = bool(self._wanted or self._ignored)

    def __bool__(self) -> bool:
        return any(self._given.values())

    def __str__(self) -> str:
        return " ".join(f"--{option} {value}" for option, values in self._given.items() for value in values)

    def shifted(self, steps: int) -> Selection:
        """The same for a run that counts this many steps more."""
        shifted = copy.copy(self)
        shifted.step_offset = steps
        return shifted

    def has_operator(self, *names: str) -> bool:
        """A glob may match an operator's name or its type."""
        if self._ignored and any(map(self._ignored.fullmatch, filter(None, names))):
            return False
        return not self._wanted or any(map(self._wanted.fullmatch, filter(None, names)))

    def has_step(self, step: int | None) -> bool:
        return not self._steps or (
            step is not None and any(step - self.step_offset in span for span in self._steps)
        )

    def has_rank(self, rank: int | None) -> bool:
        return not self._ranks or (rank is not None and any(rank in span for span in self._ranks))

    def has_any_rank(self, ranks: Iterable[int | None]) -> bool:
        return not self._ranks or any(map(self.has_rank, ranks))
