"""The figures that a verdict on speed quotes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from gedump.diagnosis.slow import kernels, losses
from gedump.diagnosis.slow.losses import Loss, middle, usual
from gedump.diagnosis.waits import Wait, WaitGraph
from gedump.job.timing.step_times import StepTimes
from gedump.records.facts import Fact, at_most
from gedump.records.profiles import Profile
from gedump.records.where import Process
from gedump.values.intervals import Array

_MAX_KERNELS = 3
_MAX_TOLD = 5
_FAIR_SAMPLE = 0.1
"""Of a rank's compute."""


def _against_equals(times: StepTimes, values: Array, row: int) -> tuple[float, float]:
    return float(usual(values[row])), float(usual(middle(values[times.equals(row)])))


def computes(times: StepTimes, rows: Sequence[int]) -> list[Fact]:
    facts = []
    for row in rows:
        (own, theirs), who = _against_equals(times, times.compute, row), times.processes[row]
        if times.profiles:
            facts.append(Fact("slow.computes", file=times.files[row], who=who, own=own, usual=theirs))
        else:
            facts.append(Fact("slow.works", file=times.files[row], who=who, own=own, usual=theirs))
    return at_most(_MAX_TOLD, facts)


def idles(times: StepTimes, rows: Sequence[int]) -> list[Fact]:
    facts = []
    for row in rows:
        (own, theirs), who = _against_equals(times, times.idle, row), times.processes[row]
        facts.append(Fact("slow.idles", file=times.files[row], who=who, own=own, usual=theirs))
    return at_most(_MAX_TOLD, facts)


def _has_kernels(times: StepTimes, rows: Sequence[int]) -> bool:
    return bool(times.profiles) and any(times.profiles[row].kernels for row in rows)


def has_more_work(times: StepTimes, row: int) -> bool:
    """Unless the slowdown of the kernels that it shares with its equals explains half of its excess."""
    if not (_has_kernels(times, [row]) and _has_kernels(times, times.equals(row))):
        return False
    own, theirs = _against_equals(times, times.compute, row)
    return own - own / _slowdown(times, row).factor < (own - theirs) / 2


class _Slowdown(NamedTuple):
    factor: float
    has_same_shapes: bool
    """Whether `same` gives the factor. Batches of all lengths have too few such kernels."""
    same: list[kernels.Difference]


def _slowdown(times: StepTimes, row: int) -> _Slowdown:
    profile, equals = times.profiles[row], times.profiles_of(times.equals(row))
    same = kernels.same_work(profile, equals)
    if sum(item.own for item in same) >= _FAIR_SAMPLE * times.compute[row].mean():
        return _Slowdown(kernels.slowdown(same), True, same)
    return _Slowdown(kernels.slowdown(kernels.like_work(profile, equals)), False, same)


def has_busy_experts(times: StepTimes, row: int) -> bool:
    """Whether their kernels are half of its excess."""
    differences = kernels.all_work(times.profiles[row], times.profiles_of(times.equals(row)))
    own, theirs = _against_equals(times, times.compute, row)
    of_experts = (item for item in differences if kernels.OF_EXPERTS.search(item.name))
    return sum(item.own - item.usual for item in of_experts) >= (own - theirs) / 2


def _kernels(differences: Sequence[kernels.Difference]) -> list[Fact]:
    return [
        Fact("slow.kernel", name=item.name, shapes=item.shapes, own=item.own, usual=item.usual)
        for item in differences[:_MAX_KERNELS]
        if item.own > item.usual
    ]


def slower_kernels(times: StepTimes, row: int) -> list[Fact]:
    factor, has_same_shapes, same = _slowdown(times, row)
    if not any(kernel.shapes for kernel in times.profiles[row].kernels) or factor == 1:
        return [Fact("slow.no_shapes"), *_kernels(same)]
    if has_same_shapes:
        return [Fact("slow.same_shapes", factor=factor), *_kernels(same)]
    return [Fact("slow.same_sizes", factor=factor), *more_kernels(times, row, times.equals(row))]


def more_kernels(times: StepTimes, row: int, others: Sequence[int]) -> list[Fact]:
    if not times.profiles:
        return []
    return _kernels(kernels.all_work(times.profiles[row], times.profiles_of(others)))


def card_and_equal(times: StepTimes, culprits: Sequence[Process]) -> tuple[Profile, Profile]:
    """The slowest card, and a sound one of its stage."""
    row = times.processes.index(culprits[0])
    equal = min(times.equals(row), key=lambda other: times.compute[other].sum())
    return times.profiles[row], times.profiles[equal]


def clock_speeds(card: Profile, equal: Profile) -> list[Fact]:
    def reading(speeds: list[int]) -> Fact | int | None:
        if len(speeds) > 1:
            return Fact("slow.between", lowest=speeds[0], highest=speeds[-1])
        return speeds[0] if speeds else None

    if not card.megahertz:
        return []
    own, theirs = reading(card.megahertz), reading(equal.megahertz)
    return [Fact("slow.clock", rank=card.where.rank, own=own, other=equal.where.rank, usual=theirs)]


def stages(times: StepTimes) -> list[Fact]:
    by_work = sorted(
        zip(losses.by_stage(times, times.compute).tolist(), times.stages, strict=True), reverse=True
    )
    facts = at_most(
        _MAX_TOLD, [Fact("slow.stage_works", who=times.who(rows), own=own) for own, rows in by_work]
    )
    heaviest, lightest = by_work[0][1], by_work[-1][1]
    if len(heaviest) == 1:
        facts.append(Fact("slow.no_equal", who=times.who(heaviest)))
    row = next((row for row in heaviest if _has_kernels(times, [row])), heaviest[0])
    if _has_kernels(times, [row]) and _has_kernels(times, lightest):
        same = kernels.same_work(times.profiles[row], times.profiles_of(lightest))
        factor = kernels.slowdown([item for item in same if item.shapes])
        if factor - 1 >= (by_work[0][0] / (by_work[-1][0] or 1) - 1) / 2:
            facts += [Fact("slow.stage_of_cards", factor=factor), Fact("slow.check_the_card")]
    return [*facts, *more_kernels(times, row, lightest)]


def quickest(times: StepTimes) -> list[Fact]:
    """If most ranks of a stage are slow, the others look quick."""
    behind = usual(losses.excess_of(times, times.compute + times.starved))
    rows = np.flatnonzero(-behind >= 2 * losses.smallest_finding(times)).tolist()
    is_steady = times.steps >= losses.FEW_STEPS
    return (
        [Fact("slow.quickest", who=times.who(rows), time=float(-behind.min()))] if rows and is_steady else []
    )


def when(times: StepTimes, loss: Loss) -> list[Fact]:
    """For a culprit that is slow in only some of the steps."""
    if not loss.rows:
        return []
    excess = losses.excess_of(times, times.compute + times.idle)[loss.rows[0]]
    steps = np.flatnonzero(excess >= loss.time / 2)
    if not 0 < len(steps) < 0.75 * times.steps or times.steps < losses.FEW_STEPS:
        return []
    who, time = times.processes[loss.rows[0]], float(excess[steps].mean())
    if steps[0] == times.steps - len(steps):
        return [Fact("slow.lately", who=who, count=len(steps), all=times.steps, time=time)]
    return [Fact("slow.now_and_then", who=who, count=len(steps), all=times.steps, time=time)]


def waits_for(times: StepTimes, loss: Loss) -> list[Wait[Process]]:
    """Who waits for the ranks of `loss`, at first hand or through others."""
    graph, culprits = WaitGraph[Process](), set(loss.rows)
    if not loss.rows or culprits.issuperset(times.equals(loss.rows[0])):
        return []
    for pipeline in times.pipelines:
        waiters, awaited = sorted(set(pipeline) - culprits), sorted(culprits.intersection(pipeline))
        graph.add_wait(times.who(waiters), times.who(awaited), Fact("slow.sends"))
    for group in times.groups_of_equals:
        members, is_late = np.array(group.members), group.lateness.mean(axis=1) >= loss.time / 2
        graph.add_wait(
            times.who(members[~is_late].tolist()), times.who(members[is_late].tolist()), group.name
        )
    return [wait for wait in graph.chain_to(times.who(loss.rows)) if wait.waiters]
