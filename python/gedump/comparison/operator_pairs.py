"""Lines up two lists of operators in which one side has extra, missing or renamed ones."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Sequence
from difflib import SequenceMatcher
from typing import Protocol, TypeVar

_MAX_WORK = 20_000_000
"""Aligning costs about one step for each pair of operators with one name."""


class _Placed(Protocol):
    @property
    def key(self) -> Hashable: ...
    @property
    def number(self) -> int: ...
    @property
    def signature(self) -> int: ...
    def fingerprint(self) -> Hashable: ...


_E = TypeVar("_E", bound=_Placed)


def aligned(mine: Sequence[_E], golden: Sequence[_E]) -> dict[_E, _E]:
    """For each of mine, its twin. The n-th execution of a name stands against the n-th, where that is
    safe."""
    by_name = {(item.key, item.number): item for item in golden}
    twins = {item: by_name[item.key, item.number] for item in mine if (item.key, item.number) in by_name}
    own, others = (Counter(item.key for item in side) for side in (mine, golden))
    uneven = {key for key in own.keys() & others.keys() if own[key] != others[key]}
    if uneven and sum(own[key] * others[key] for key in own) <= _MAX_WORK:
        twins = {item: twin for item, twin in twins.items() if item.key not in uneven}
        tokens: list[Callable[[_E], Hashable]] = [
            lambda item: (item.key, item.signature, item.key in uneven and item.fingerprint()),
            lambda item: (item.key, item.signature),
        ]
        twins.update(pair for pair in _matching(mine, golden, tokens) if pair[0].key in uneven)
    return twins


def _matching(
    mine: Sequence[_E], golden: Sequence[_E], tokens: Sequence[Callable[[_E], Hashable]]
) -> Iterator[tuple[_E, _E]]:
    """By the strictest token first, and by the next one in the gaps that this leaves."""
    matcher = SequenceMatcher(None, list(map(tokens[0], mine)), list(map(tokens[0], golden)), autojunk=False)
    for change, start, end, other_start, other_end in matcher.get_opcodes():
        if change == "equal":
            yield from zip(mine[start:end], golden[other_start:other_end], strict=True)
        elif change == "replace" and tokens[1:]:
            yield from _matching(mine[start:end], golden[other_start:other_end], tokens[1:])
