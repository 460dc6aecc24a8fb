"""Numbers and lists as they stand in a sentence."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from itertools import groupby

_MAX_RUNS = 8


def spans(numbers: Iterable[int]) -> str:
    """Such as "0-4, 6-7"; a long list is cut."""
    by_offset = groupby(enumerate(sorted(numbers)), lambda pair: pair[1] - pair[0])
    runs = [[number for _, number in run] for _, run in by_offset]
    text = ", ".join(str(run[0]) if len(run) == 1 else f"{run[0]}-{run[-1]}" for run in runs[:_MAX_RUNS])
    rest = sum(map(len, runs[_MAX_RUNS:]))
    return f"{text} and {rest} more" if rest else text


def listed(noun: str, numbers: Iterable[int], singular: str = "", plural: str = "") -> str:
    """Such as "rank 5 waits" or "ranks 0-4 wait"."""
    numbers = list(numbers)
    if len(numbers) == 1:
        return f"{noun} {numbers[0]} {singular}".rstrip()
    return f"{noun}s {spans(numbers)} {plural or singular}".rstrip()


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def abridged(lines: Sequence[str], limit: int) -> list[str]:
    if len(lines) <= limit:
        return list(lines)
    return [*lines[: limit - 1], f"... and {len(lines) - limit + 1:,} more"]
