"""Says what kind of loss each one is, and what shows it."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from msgspec.structs import replace

from gedump.diagnosis.finding import Finding, Level, all_clear, note, unchecked
from gedump.diagnosis.slow import evidence, losses
from gedump.diagnosis.slow.losses import Loss
from gedump.job.timing.step_times import StepTimes
from gedump.records.facts import Fact
from gedump.records.profiles import Profile

_MUCH_WAITING = 0.4
"""Of a step. If even the busiest rank waits so long, the cause lies outside these ranks."""
_JITTERS = 1.5
"""Uneven work must be this many times the jitter. A slow rank is held to its own scatter instead."""
_UNRECORDED_WAIT = 1.5
"""A wait that left no record looks idle. It is hardly longer than this many times the delay behind it."""


@dataclass
class _Verdict:
    rule: str
    cause: str
    claim: Fact
    loss: Loss
    facts: list[Fact]
    suspects: Sequence[int] = ()


def verdicts(times: StepTimes) -> Iterator[Finding]:
    """The greatest loss first."""
    smallest = losses.smallest_finding(times)
    found = [item for item in [*_among_equals(times), _heavy_stage(times)] if item.loss.time >= smallest]
    sure = [item for item in found if item.cause == "slow_rank" or item.loss.time >= _JITTERS * times.jitter]
    for verdict in sorted(sure, key=lambda verdict: -verdict.loss.time):
        yield _finding(times, verdict)
    if not found:
        yield from _without_a_loss(times)
    elif not sure:
        busy = note(Fact("slow.busy_host", time=max(item.loss.time for item in found)))
        yield replace(busy, times=times)
    if bandwidths := _bandwidths(times.profiles):
        yield note(Fact("slow.bandwidths", links=bandwidths))


def _among_equals(times: StepTimes) -> Iterator[_Verdict]:
    """Idle time is blamed only where it is more than any excess of compute could cause."""
    slow = losses.steady_loss(times, times.compute, needs_lateness=not times.profiles)
    busier = [row for row in slow.rows if evidence.has_more_work(times, row)]
    if cards := [row for row in slow.rows if row not in busier]:
        yield (_slow_card if times.profiles else _late_by_itself)(times, slow.of(cards))
    # One long batch says nothing about its rank.
    if times.steps < losses.FEW_STEPS:
        busier = [row for row in busier if evidence.has_busy_experts(times, row)]
    if busier:
        yield _more_work(times, slow.of(busier))
    changing = losses.changing_loss(
        times, times.compute, times.confused_with(cards + busier), needs_lateness=not times.profiles
    )

    explained, (later, own) = _UNRECORDED_WAIT * max(slow.time, changing.time), losses.with_idle_time(times)
    idling = losses.steady_loss(later, own, needs_lateness=True)
    idle = losses.usual(losses.excess_of(later, later.idle))
    idling = idling.of([row for row, time in idling.by_row.items() if idle[row] >= time / 2])
    if idling.time > explained:
        yield _slow_host(later, idling)
    if (starved := losses.starved_stage_loss(later)).time > explained:
        yield _starved_stage(later, starved)
    with_idle = losses.changing_loss(
        later, own, times.confused_with(slow.rows + idling.rows), needs_lateness=True
    )
    yield _changing_late_rank(times, with_idle if with_idle.time > max(explained, idling.time) else changing)


def _slow_card(times: StepTimes, loss: Loss) -> _Verdict:
    facts = [*evidence.computes(times, loss.rows), *evidence.slower_kernels(times, loss.rows[0])]
    claim = Fact("slow.slow_card", who=times.who(loss.rows))
    return _Verdict("slow_card", "slow_rank", claim, loss, [*facts, Fact("slow.check_the_card")])


def _late_by_itself(times: StepTimes, loss: Loss) -> _Verdict:
    """The host's times do not tell the card from the host."""
    if times.hides_sends:
        rows = times.confused_with(loss.rows)
        claim, facts = (
            Fact("slow.one_of", who=times.who(rows)),
            [Fact("slow.hidden_sends"), Fact("slow.profile_it")],
        )
        return _Verdict("late_pipeline", "slow_rank", claim, Loss(loss.time), facts, suspects=rows)
    claim = Fact("slow.slow_rank", who=times.who(loss.rows))
    facts = [*evidence.computes(times, loss.rows), Fact("slow.profile_it")]
    return _Verdict("late_by_itself", "slow_rank", claim, loss, facts)


def _more_work(times: StepTimes, loss: Loss) -> _Verdict:
    row, claim = loss.rows[0], Fact("slow.more_work", who=times.who(loss.rows))
    facts = [*evidence.computes(times, loss.rows), *evidence.more_kernels(times, row, times.equals(row))]
    return _Verdict("more_work", "uneven_work", claim, loss, [*facts, Fact("slow.share_the_work")])


def _slow_host(times: StepTimes, loss: Loss) -> _Verdict:
    claim = Fact("slow.slow_host", who=times.who(loss.rows))
    facts = [*evidence.idles(times, loss.rows), Fact("slow.check_the_host")]
    return _Verdict("slow_host", "slow_rank", claim, loss, facts)


def _starved_stage(times: StepTimes, loss: Loss) -> _Verdict:
    claim, starved = Fact("slow.slow_host", who=times.who(loss.rows)), losses.by_stage(times, times.starved)
    own = float(starved[times.stage_of[loss.rows[0]]])
    facts = [Fact("slow.stage_idles", own=own, usual=float(starved.min())), Fact("slow.check_the_host")]
    return _Verdict("starved_stage", "slow_rank", claim, loss, facts)


def _changing_late_rank(times: StepTimes, loss: Loss) -> _Verdict:
    latest, quick = sorted(set(loss.latest)), evidence.quickest(times)
    facts = [Fact("slow.longest", count=len(loss.latest), who=times.who(latest)), *quick]
    claim = Fact("slow.changing") if len(latest) > 1 and not quick else Fact("slow.none_stands_out")
    return _Verdict("changing_late_rank", "uneven_work", claim, loss, [*facts, Fact("slow.even_the_batches")])


def _heavy_stage(times: StepTimes) -> _Verdict:
    loss = losses.stage_loss(times)
    claim = Fact("slow.heavy_stage", who=times.who(loss.rows))
    facts = [*evidence.stages(times), Fact("slow.even_the_stages")] if loss.rows else []
    return _Verdict("heavy_stage", "uneven_work", claim, loss, facts)


def _finding(times: StepTimes, verdict: _Verdict) -> Finding:
    step, rows = losses.step_length(times), verdict.loss.rows
    compute = float(losses.by_stage(times, times.compute).mean())
    return Finding(
        cause=verdict.cause,
        level=Level.SLOW,
        headline=Fact(
            "slow.costs",
            claim=verdict.claim,
            step=step,
            better=max(step - verdict.loss.time, min(compute, step)),
        ),
        certainty="inferred",
        facts=[*verdict.facts, *evidence.when(times, verdict.loss), *_caveats(times)],
        culprits=times.who(rows),
        suspects=times.who(verdict.suspects),
        answer=None if rows or verdict.suspects else Fact("slow.no_one"),
        file=times.files[rows[0] if rows else 0],
        waits=evidence.waits_for(times, verdict.loss),
        missing_ranks=times.missing_ranks,
        times=times,
        rule=verdict.rule,
    )


def _caveats(times: StepTimes) -> list[Fact]:
    if not times.profiles:
        return [Fact("slow.of_the_host", count=times.steps)]
    return [Fact("slow.few_profiled", count=times.steps)] if times.steps < losses.FEW_STEPS else []


def _without_a_loss(times: StepTimes) -> Iterator[Finding]:
    step = losses.step_length(times)
    if times.resolution > losses.SHARE_OF_STEP * step:
        yield note(Fact("slow.too_coarse") if times.resolution < np.inf else Fact("slow.no_ends"))
        return
    checked, *remarks = _checked(times) if times.profiles else _caveats(times)
    finding = all_clear(checked, Fact("slow.even", count=len(times.processes), step=step))
    finding.times = times
    yield from (finding, *map(note, remarks))
    if times.hides_sends:
        yield note(Fact("slow.hidden_sends"))
    waiting = float(times.waiting.mean())
    if times.missing_ranks and waiting >= losses.smallest_finding(times):
        yield unchecked(Fact("slow.may_wait", file=times.files[0], ranks=times.missing_ranks, time=waiting))


def _checked(times: StepTimes) -> list[Fact]:
    parts = [float(np.median(part.mean(axis=0))) for part in (times.compute, times.waiting, times.idle)]
    compute, waiting, idle = (part / (sum(parts) or 1) for part in parts)
    facts = [Fact("slow.checked", count=times.steps, compute=compute, waiting=waiting, idle=idle)]
    if times.first_lateness is not None and times.steps < losses.FEW_STEPS:
        row = int(times.first_lateness.argmax())
        if (time := float(times.first_lateness[row])) >= losses.smallest_finding(times):
            facts.append(Fact("slow.late_at_first", who=times.processes[row], time=time))
    if (least := float(losses.usual(times.waiting).min() / (sum(parts) or 1))) >= _MUCH_WAITING:
        facts.append(Fact("slow.all_wait", share=least))
    return [*facts, *_caveats(times)]


def _bandwidths(profiles: Sequence[Profile]) -> list[Fact]:
    facts = []
    links = [(link, profile.where.rank) for profile in profiles for link in profile.bandwidths]
    for transport in sorted({link.transport for link, _ in links}):
        own = [(link, rank) for link, rank in links if link.transport == transport]
        slowest, rank = min(own, key=lambda pair: pair[0].lowest)
        highest = max(link.highest for link, _ in own)
        facts.append(
            Fact("slow.link", transport=transport, lowest=slowest.lowest, rank=rank, highest=highest)
        )
    return facts
