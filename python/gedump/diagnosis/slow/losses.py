"""Where a step loses time.

A rank that comes late may only have waited elsewhere. Waiting is no part of a rank's own time, so a chain of
late ranks ends at one whose own time is in excess. A device's kernels show such an excess by themselves. Any
other time may be a wait that left no record, so it needs lateness too: it counts as far as others waited.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, field

import numpy as np

from gedump.job.timing.step_times import StepTimes
from gedump.values.intervals import Array

SHARE_OF_STEP = 0.1
"""A smaller loss is no finding."""
FEW_STEPS = 3
"""Fewer do not show how much a rank varies."""
_ODD_STEPS = 0.1
"""This share of the steps, the worst, is left out: a job warms up, and saves checkpoints."""
_STANDARD_ERRORS = 4
_START_UP = 0.05
"""In real profiles, the ranks begin up to 16 ms apart."""


@dataclass
class Loss:
    time: float
    """The seconds that a step would gain."""
    by_row: dict[int, float] = field(default_factory=dict)
    """The ranks to blame, the worst first, each with its own loss."""
    latest: list[int] = field(default_factory=list)
    """If no rank is to blame, the row that takes longest in each step."""

    @property
    def rows(self) -> list[int]:
        return list(self.by_row)

    def of(self, rows: list[int]) -> Loss:
        by_row = {row: self.by_row[row] for row in rows}
        return Loss(max(by_row.values(), default=0), by_row)


def usual(values: Array) -> Array:
    """The mean over the steps, without the worst ones."""
    steps = values.shape[-1]
    kept = max(steps - math.ceil(_ODD_STEPS * steps), 1)
    means: Array = np.sort(values, axis=-1)[..., :kept].mean(axis=-1)
    return means


def middle(values: Array) -> Array:
    """The lower median over the ranks. It is a sound rank's value even if half of the ranks are slow."""
    row: Array = np.sort(values, axis=0)[(len(values) - 1) // 2]
    return row


def _lower_quartile(values: Array) -> Array:
    quartile: Array = np.sort(values, axis=-1)[..., (values.shape[-1] - 1) // 4]
    return quartile


def step_length(times: StepTimes) -> float:
    return float(usual(np.median(times.compute + times.waiting + times.idle, axis=0)))


def smallest_finding(times: StepTimes) -> float:
    return max(SHARE_OF_STEP * step_length(times), times.resolution, 1e-9)


def excess_of(times: StepTimes, own: Array) -> Array:
    excess = np.zeros_like(own)
    for stage in times.stages:
        excess[stage] = own[stage] - middle(own[stage])
    return excess


def with_idle_time(times: StepTimes) -> tuple[StepTimes, Array]:
    """The steps whose idle time counts, and the ranks' own time in them.

    The ranks begin to profile at different moments. So the first step is left out or, if there is no other,
    the idle time that made a rank late for its first collective.
    """
    if times.first_lateness is None:
        return times, times.compute + times.idle
    if times.steps > 1:
        return with_idle_time(times.after_the_first_step())
    start_up = np.clip(excess_of(times, times.idle), 0, np.minimum(times.first_lateness, _START_UP)[:, None])
    return times, times.compute + times.idle - start_up


def _felt(times: StepTimes, excess: Array) -> Array:
    """The part of an excess that makes the step longer.

    A light stage has time to spare. Within that, it delays the step only while the pipeline fills and drains.
    """
    work = np.array([middle(times.compute[stage]) for stage in times.stages])
    spare = (work.max(axis=0) - work)[[times.stage_of[row] for row in range(len(excess))]]
    unhurried = 1 - np.minimum(work.max(axis=0) / (step_length(times) or 1), 1)
    felt: Array = excess - np.clip(excess, 0, spare) * (1 - unhurried)
    return felt


def steady_loss(times: StepTimes, own: Array, *, needs_lateness: bool) -> Loss:
    """The ranks that are in excess in three of four steps that lose time, and by more than chance."""
    excess, smallest = excess_of(times, own), smallest_finding(times)
    lost = usual(_felt(times, excess))
    if needs_lateness:
        lost = np.minimum(lost, times.lateness.mean(axis=1))
    losing = excess[:, excess.max(axis=0) >= smallest / 2]
    if not losing.size:
        return Loss(0)
    steady = _lower_quartile(losing)
    is_slow = (lost >= smallest) & (steady >= lost / 2)
    if (count := losing.shape[1]) < FEW_STEPS:
        is_slow &= steady >= _above_a_gap(steady, is_slow)
    else:
        variance = losing.var(axis=1, ddof=1)
        error = np.sqrt(np.maximum(variance, np.median(variance)) / count)
        is_slow &= losing.mean(axis=1) >= _STANDARD_ERRORS * error
    rows = sorted(np.flatnonzero(is_slow).tolist(), key=lambda row: -lost[row])
    return Loss(float(lost[is_slow].max(initial=0)), {row: float(lost[row]) for row in rows})


def _above_a_gap(excess: Array, is_slow: Array) -> float:
    """The lowest excess of a slow rank that is twice the next one. Some rank always has the longest batch."""
    order = np.argsort(-excess)
    values = excess[order]
    has_gap = is_slow[order][:-1] & (values[:-1] >= 2 * values[1:])
    return float(values[:-1][has_gap].min(initial=math.inf))


def changing_loss(times: StepTimes, own: Array, without: list[int], *, needs_lateness: bool) -> Loss:
    """What a step would gain if the ranks of each stage shared their work evenly."""
    left_out, above = set(without), np.zeros_like(own)
    for stage in times.stages:
        if rows := [row for row in stage if row not in left_out]:
            above[rows] = own[rows] - own[rows].mean(axis=0)
    lost = usual(_felt(times, above).max(axis=0))
    if needs_lateness:
        lost = min(lost, times.lateness.max(axis=0).mean())
    return Loss(float(lost), latest=above.argmax(axis=0).tolist())


def by_stage(times: StepTimes, own: Array) -> Array:
    """What three in four ranks of each stage take at least. A few slow cards make no heavy stage."""
    return np.array([_lower_quartile(usual(own[stage])) for stage in times.stages])


def stage_loss(times: StepTimes) -> Loss:
    """A pipeline goes at the pace of its heaviest stage. With even stages, that would be their mean."""
    if times.hides_sends:
        return Loss(0)
    work = by_stage(times, times.compute)
    even = np.average(work, weights=list(map(len, times.stages)))
    lost = float(work.max() - even)
    heavy = (stage for stage, own in zip(times.stages, work, strict=True) if own > even + lost / 2)
    return Loss(lost, {row: lost for stage in heavy for row in stage})


def starved_stage_loss(times: StepTimes) -> Loss:
    """A host may hold a whole stage, whose ranks have no sound equal. The other stages are their measure."""
    compute, starved = by_stage(times, times.compute), by_stage(times, times.starved)
    beyond = compute + starved - (compute.max() + starved.min())
    lost = float(beyond.max())
    slow = (stage for stage, own in zip(times.stages, beyond, strict=True) if own > lost / 2)
    return Loss(lost, {row: lost for stage in slow for row in stage})
