"""How each rank spent each step, and where it came late. Times are in seconds."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from gedump.job.parts import grouped
from gedump.records.facts import Fact
from gedump.records.profiles import Profile
from gedump.records.where import Process
from gedump.values.intervals import Array

SECOND = 1e9
"""In the nanoseconds of the files."""


class UntimedError(Exception):
    """The files do not allow the ranks to be compared."""

    def __init__(self, reason: Fact) -> None:
        super().__init__(reason.name)
        self.reason = reason


@dataclass
class PairedGroup:
    """A group whose collectives could be paired."""

    name: Fact
    members: list[int]
    """Rows of the `StepTimes`."""
    lateness: Array
    """For each member and step, how long after the earliest member it arrived, summed over the calls."""


@dataclass(kw_only=True)
class StepTimes:
    """The arrays have a row for each process and a column for each step."""

    processes: list[Process]
    files: list[str]
    compute: Array
    """In the host's times, it is all time but the waiting."""
    waiting: Array
    idle: Array
    starved: Array
    """The idle time that a kernel ends, and not a call."""
    groups: list[PairedGroup]
    pipelines: list[list[int]]
    """The rows that sends and receives connect."""
    stages: list[list[int]]
    """The rows that are equals."""
    resolution: float = 0
    """A smaller loss in a step may come from the measuring."""
    jitter: float = 0
    """By how much a busy host may delay a rank in a step, at random."""
    profiles: list[Profile] = field(default_factory=list)
    """One for each row. Empty if the times are the host's."""
    first_lateness: Array | None = None
    """For each row, that at its first collective. The ranks begin to profile at different moments."""
    hides_sends: bool = False
    """Whether the waits in sends and receives are unknown, and count as the ranks' own time."""
    missing_ranks: list[int] = field(default_factory=list)

    @property
    def steps(self) -> int:
        return int(self.compute.shape[1])

    def after_the_first_step(self) -> StepTimes:
        return replace(
            self,
            compute=self.compute[:, 1:],
            waiting=self.waiting[:, 1:],
            idle=self.idle[:, 1:],
            starved=self.starved[:, 1:],
            groups=[replace(group, lateness=group.lateness[:, 1:]) for group in self.groups],
            first_lateness=None,
        )

    def who(self, rows: Iterable[int]) -> list[Process]:
        return [self.processes[row] for row in rows]

    def profiles_of(self, rows: Iterable[int]) -> list[Profile]:
        return [self.profiles[row] for row in rows]

    @cached_property
    def stage_of(self) -> dict[int, int]:
        return {row: at for at, rows in enumerate(self.stages) for row in rows}

    def equals(self, row: int) -> list[int]:
        return [other for other in self.stages[self.stage_of[row]] if other != row]

    def confused_with(self, rows: list[int]) -> list[int]:
        """They, and the ranks that may wait for them unseen."""
        pipelines = self.pipelines if self.hides_sends else []
        return sorted(set(rows).union(*(own for own in pipelines if not set(own).isdisjoint(rows))))

    @cached_property
    def groups_of_equals(self) -> list[PairedGroup]:
        """In a group of several stages, one stage is always the last."""
        return [group for group in self.groups if len({self.stage_of[row] for row in group.members}) == 1]

    @cached_property
    def lateness(self) -> Array:
        """How long each rank kept others waiting, by itself or through the ranks that it sends to."""
        total = np.zeros_like(self.compute)
        for group in self.groups_of_equals:
            total[group.members] += group.lateness
        for pipeline in self.pipelines:
            total[pipeline] = total[pipeline].max(axis=0)
        return total


def connected(size: int, sets: Iterable[Collection[int]]) -> list[list[int]]:
    """The parts into which the sets join the rows below `size`."""
    leaders = list(range(size))

    def leader_of(row: int) -> int:
        while leaders[row] != row:
            leaders[row] = leaders[leaders[row]]
            row = leaders[row]
        return row

    for rows in sets:
        found = set(map(leader_of, rows))
        lowest = min(found, default=0)
        for leader in found:
            leaders[leader] = lowest
    return grouped(range(size), leader_of)


def stages_of(pipelines: Sequence[list[int]], groups: Iterable[PairedGroup]) -> list[list[int]]:
    """Ranks that send to each other are in different stages.

    A group that spans stages has two ranks or more of each of its pipelines. Any other group joins equals.
    """
    size = sum(map(len, pipelines))
    if len(pipelines) == size:
        return [list(range(size))]
    pipeline_of = {row: at for at, rows in enumerate(pipelines) for row in rows}
    members = (group.members for group in groups)
    return connected(
        size, (rows for rows in members if 2 * len({pipeline_of[row] for row in rows}) > len(rows))
    )


def paired(numbers: Sequence[Array]) -> Array:
    """For each member, where it has the calls that all members have. `numbers` are those of their calls."""
    found = [np.unique(own, return_index=True) for own in numbers]
    every, counts = np.unique(np.concatenate([own for own, _ in found]), return_counts=True)
    shared = every[counts == len(numbers)]
    return np.stack([places[np.searchsorted(own, shared)] for own, places in found])


def by_step(values: Array, steps: Array, count: int) -> Array:
    """Sums each row of nanoseconds by step. A step outside of 0 to `count` is left out."""
    is_inside = (steps >= 0) & (steps < count)
    cells = (np.arange(len(values))[:, None] * count + steps)[is_inside]
    sums: Array = np.bincount(cells, values[is_inside], len(values) * count).reshape(-1, count)
    return sums / SECOND
