"""Tells a slow card from a rank with more work, by the kernels that it shares with its equals."""

from __future__ import annotations

import math
import re
from collections import defaultdict
from collections.abc import Sequence
from statistics import median_low
from typing import NamedTuple

from gedump.job.timing.step_times import SECOND
from gedump.records.profiles import Profile

_MAX_EQUALS = 16
_FIRST_SHAPE = re.compile(r"[1-9]\d{0,9}(,[1-9]\d{0,9}){0,7}")
OF_EXPERTS = re.compile(r"grouped|moe", re.IGNORECASE)
_OF_VARYING_WORK = re.compile(rf"{OF_EXPERTS.pattern}|varlen|unpadding|attention", re.IGNORECASE)
"""Their work depends on values, such as the tokens of each expert or the lengths of packed sequences."""


class Difference(NamedTuple):
    """The seconds that one kernel takes in a step."""

    name: str
    shapes: str
    own: float
    usual: float


def _some(equals: Sequence[Profile]) -> Sequence[Profile]:
    known = [profile for profile in equals if profile.kernels]
    return known[:: 1 + len(known) // _MAX_EQUALS]


def _most_first(differences: list[Difference]) -> list[Difference]:
    return sorted(differences, key=lambda item: item.usual - item.own)


def same_work(profile: Profile, equals: Sequence[Profile]) -> list[Difference]:
    """Its kernels that the equals run on the same shapes, against as many calls on an equal."""
    each: dict[tuple[str, str], list[float]] = defaultdict(list)
    for kernel in (kernel for other in _some(equals) for kernel in other.kernels):
        each[kernel.name, kernel.shapes].append(kernel.time / kernel.count)
    unit = SECOND * len(profile.splits)
    return _most_first(
        [
            Difference(item.name, item.short_shapes, item.time / unit, median_low(times) * item.count / unit)
            for item in profile.kernels
            if (times := each.get((item.name, item.shapes))) and not _OF_VARYING_WORK.search(item.name)
        ]
    )


def like_work(profile: Profile, equals: Sequence[Profile]) -> list[Difference]:
    """Its kernels, against the time that the equals take for as many values in the first input."""

    def totals(profiles: Sequence[Profile]) -> dict[str, tuple[int, int]]:
        sums: dict[str, tuple[int, int]] = {}
        for kernel in (kernel for own in profiles for kernel in own.kernels):
            if first := _FIRST_SHAPE.match(kernel.shapes):
                time, values = sums.get(kernel.name, (0, 0))
                size = math.prod(map(int, first[0].split(",")))
                sums[kernel.name] = time + kernel.time, values + size * kernel.count
        return sums

    theirs, unit = totals(_some(equals)), SECOND * len(profile.splits)
    return [
        Difference(name, "", time / unit, values * theirs[name][0] / theirs[name][1] / unit)
        for name, (time, values) in totals([profile]).items()
        if name in theirs and not _OF_VARYING_WORK.search(name)
    ]


def slowdown(differences: Sequence[Difference]) -> float:
    usual = sum(item.usual for item in differences)
    return sum(item.own for item in differences) / usual if usual else 1


def all_work(profile: Profile, others: Sequence[Profile]) -> list[Difference]:
    """By name alone, whatever the shapes and the number of calls."""

    def totals(own: Profile) -> dict[str, float]:
        sums: dict[str, float] = defaultdict(float)
        for kernel in own.kernels:
            sums[kernel.name] += kernel.time / (SECOND * len(own.splits))
        return sums

    theirs = list(map(totals, _some(others)))
    return _most_first(
        [
            Difference(name, "", own, median_low(other.get(name, 0) for other in theirs))
            for name, own in totals(profile).items()
            if theirs
        ]
    )
