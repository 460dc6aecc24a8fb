"""Says what kind of loss each one is, and what shows it."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np

from gedump.diagnosis.finding import Finding, Level, all_clear, note, unchecked
from gedump.diagnosis.slow import kernels, losses
from gedump.diagnosis.slow.losses import Loss, middle, usual
from gedump.diagnosis.waits import WaitGraph
from gedump.job.timing.step_times import StepTimes
from gedump.records.facts import Fact, at_most
from gedump.records.profiles import Profile
from gedump.records.where import Process
from gedump.values.intervals import Array

_UNRECORDED_WAIT = 1.5
"""A wait that left no record looks idle. It is hardly longer than this many times the delay behind it."""
_MAX_KERNELS = 3
_MAX_TOLD = 4


def verdicts(times: StepTimes) -> Iterator[Finding]:
    judge = _Judge(times)
    if times.resolution > losses.SHARE_OF_STEP * judge.step and not judge.found:
        yield note(Fact("slow.too_fine" if times.resolution < np.inf else "slow.no_ends"))
        return
    found = [finding for _, finding in sorted(judge.found, key=lambda pair: -pair[0])]
    yield from found or judge.without_a_loss()
    if bandwidths := _bandwidths(times.profiles):
        yield note(Fact("slow.bandwidths", links=bandwidths))


def _bandwidths(profiles: Sequence[Profile]) -> list[Fact]:
    facts = []
    links = [(link, profile.where.rank) for profile in profiles for link in profile.bandwidths]
    for transport in sorted({link.transport for link, _ in links}):
        own = [(link, rank) for link, rank in links if link.transport == transport]
        (slowest, rank), highest = (
            min(own, key=lambda pair: pair[0].lowest),
            max(link.highest for link, _ in own),
        )
        facts.append(
            Fact("slow.link", transport=transport, lowest=slowest.lowest, rank=rank, highest=highest)
        )
    return facts


class _Judge:
    def __init__(self, times: StepTimes) -> None:
        self.times, self.step = times, losses.step_length(times)
        self.found: list[tuple[float, Finding]] = []
        self._smallest = losses.smallest_finding(times)
        self._stage_of = {row: stage for stage in times.stages for row in stage}
        self._own = times.compute + times.idle
        if times.early_idle is not None:
            self._own[:, 0] -= times.early_idle

        slow = losses.steady_loss(times, times.compute)
        changing = losses.changing_loss(times, times.compute, slow.rows)
        explained = _UNRECORDED_WAIT * max(slow.seconds_lost, changing.seconds_lost)
        idling = losses.steady_loss(times, self._own)
        idling.rows = [row for row in idling.rows if row not in slow.rows]
        if idling.rows and idling.seconds_lost > explained:
            self._add_idling(idling)
        elif (with_idle := losses.changing_loss(times, self._own, slow.rows)).seconds_lost > explained:
            changing = with_idle
        self._add_computing(slow)
        self._add_changing(changing)
        self._add_stage(losses.stage_loss(times))

    def _who(self, rows: Sequence[int]) -> list[Process]:
        return [self.times.processes[row] for row in rows]

    def _equals(self, row: int) -> list[int]:
        return [other for other in self._stage_of[row] if other != row]

    def _against_equals(self, values: Array, row: int) -> tuple[float, float]:
        return float(usual(values[row])), float(usual(middle(values[self._equals(row)])))

    def _worst(self, rows: list[int], own: Array) -> list[int]:
        excess = usual(losses.excess_of(self.times, own))
        return sorted(rows, key=lambda row: -excess[row])

    def _add(self, rule: str, cause: str, claim: Fact, loss: Loss, facts: list[Fact]) -> Finding:
        times, lost = self.times, min(loss.seconds_lost, self.step)
        headline = Fact("slow.costs", claim=claim, step=self.step, better=self.step - lost)
        finding = Finding(
            cause=cause,
            level=Level.SLOW,
            headline=headline,
            certainty="inferred",
            facts=[*facts, *self._caveats()],
            culprits=self._who(loss.rows),
            file=times.files[loss.rows[0] if loss.rows else 0],
            missing_ranks=times.missing_ranks,
            times=times,
            rule=rule,
        )
        self.found.append((lost, finding))
        return finding

    def _caveats(self) -> list[Fact]:
        if not self.times.profiles:
            return [Fact("slow.of_the_host", count=self.times.steps)]
        return (
            [Fact("slow.few_profiled", count=self.times.steps)] if self.times.steps < losses.FEW_STEPS else []
        )

    def _add_computing(self, loss: Loss) -> None:
        times, rows = self.times, self._worst(loss.rows, self.times.compute)
        lost = np.minimum(usual(losses.excess_of(times, times.compute)), loss.seconds_lost)
        busier = [row for row in rows if self._has_more_work(row)]
        if cards := [row for row in rows if row not in busier]:
            claim = Fact("slow.slow_card" if times.profiles else "slow.slow_rank", who=self._who(cards))
            facts = [*self._computes(cards), *self._slower_kernels(cards[0])]
            rule = "slow_card" if times.profiles else "late_by_itself"
            self._follow(self._add(rule, "slow_rank", claim, Loss(cards, lost[cards[0]]), facts), cards)
        if busier:
            claim = Fact("slow.more_work", who=self._who(busier))
            facts = [*self._computes(busier), *self._more_kernels(busier[0], self._equals(busier[0]))]
            facts.append(Fact("slow.share_the_work"))
            self._follow(
                self._add("more_work", "uneven_work", claim, Loss(busier, lost[busier[0]]), facts), busier
            )

    def _computes(self, rows: list[int]) -> list[Fact]:
        facts = []
        for row in rows:
            own, theirs = self._against_equals(self.times.compute, row)
            name = "slow.computes" if self.times.profiles else "slow.works"
            facts.append(
                Fact(name, file=self.times.files[row], who=self.times.processes[row], own=own, usual=theirs)
            )
        return at_most(_MAX_TOLD, facts)

    def _same_work(self, row: int) -> list[kernels.Difference]:
        profiles = self.times.profiles
        return kernels.same_work(profiles[row], [profiles[other] for other in self._equals(row)])

    def _has_more_work(self, row: int) -> bool:
        """Unless the slowdown of the kernels that it shares with its equals explains half of its excess."""
        if not self.times.profiles or not self.times.profiles[row].kernels:
            return False
        own, theirs = self._against_equals(self.times.compute, row)
        return own - own / kernels.slowdown(self._same_work(row)) < (own - theirs) / 2

    def _slower_kernels(self, row: int) -> list[Fact]:
        if not self.times.profiles:
            return [Fact("slow.profile_it")]
        same = self._same_work(row)
        facts = [_kernel_fact(item) for item in same[:_MAX_KERNELS] if item.own > item.usual]
        if any(item.shapes for item in same):
            return [
                Fact("slow.same_shapes", factor=kernels.slowdown(same)),
                *facts,
                Fact("slow.check_the_card"),
            ]
        return [Fact("slow.no_shapes"), *facts, Fact("slow.check_the_card")]

    def _more_kernels(self, row: int, others: list[int]) -> list[Fact]:
        if not (profiles := self.times.profiles):
            return []
        differences = kernels.all_work(profiles[row], [profiles[other] for other in others])
        return [_kernel_fact(item) for item in differences[:_MAX_KERNELS] if item.own > item.usual]

    def _add_idling(self, loss: Loss) -> None:
        """Several idle ranks of one pipeline may be waiting for each other without a record."""
        rows = loss.rows = self._worst(loss.rows, self._own)
        facts = []
        for row in rows:
            own, theirs = self._against_equals(self._own - self.times.compute, row)
            who = self.times.processes[row]
            facts.append(Fact("slow.idles", file=self.times.files[row], who=who, own=own, usual=theirs))
        facts = [*at_most(_MAX_TOLD, facts), Fact("slow.check_the_host")]
        finding = self._add(
            "slow_host", "slow_rank", Fact("slow.slow_host", who=self._who(rows)), loss, facts
        )
        self._follow(finding, rows)

    def _add_changing(self, loss: Loss) -> None:
        if loss.seconds_lost < self._smallest:
            return
        excess = losses.excess_of(self.times, self._own)
        latest = sorted(set(excess.argmax(axis=0).tolist()))
        facts = [
            Fact("slow.longest", who=self._who(latest), excess=float(usual(excess.max(axis=0)))),
            Fact("slow.even_the_batches"),
        ]
        claim = Fact("slow.changing") if len(latest) > 1 else Fact("slow.none_stands_out")
        self._add("changing_late_rank", "uneven_work", claim, loss, facts).answer = Fact("slow.no_one")

    def _add_stage(self, loss: Loss) -> None:
        if loss.seconds_lost < self._smallest:
            return
        times, work = self.times, losses.stage_work(self.times)
        heaviest, lightest = times.stages[work.argmax()], times.stages[work.argmin()]
        facts = [
            Fact("slow.stage_works", who=self._who(stage), own=float(own))
            for own, stage in sorted(zip(work, times.stages, strict=True), reverse=True)
        ]
        facts = [*at_most(_MAX_TOLD + 1, facts), *self._more_kernels(heaviest[0], lightest)]
        if len(heaviest) == 1:
            facts.append(Fact("slow.no_equal", who=self._who(heaviest)))
        claim = Fact("slow.heavy_stage", who=self._who(loss.rows))
        self._add("heavy_stage", "uneven_work", claim, loss, [*facts, Fact("slow.even_the_stages")])

    def _follow(self, finding: Finding, rows: list[int]) -> None:
        """Adds who waits for the culprits, at first hand or through others."""
        times, graph, culprits = self.times, WaitGraph[Process](), set(rows)
        delay = float(times.lateness()[rows].mean(axis=1).min()) / 4
        for pipeline in (own for own in times.pipelines if len(own) > 1 and not culprits.isdisjoint(own)):
            waiters = [row for row in pipeline if row not in culprits]
            graph.add_wait(
                self._who(waiters), self._who(sorted(culprits.intersection(pipeline))), Fact("slow.sends")
            )
        for group in times.groups:
            is_late = group.lateness.mean(axis=1) >= delay
            members = np.array(group.members)
            graph.add_wait(
                self._who(members[~is_late].tolist()), self._who(members[is_late].tolist()), group.name
            )
        finding.waits = [wait for wait in graph.chain_to(finding.culprits) if wait.waiters]

    def without_a_loss(self) -> Iterator[Finding]:
        times = self.times
        parts = [float(np.median(part.mean(axis=1))) for part in (times.compute, times.waiting, times.idle)]
        compute, waiting, idle = (part / (sum(parts) or 1) for part in parts)
        headline = Fact("slow.even", count=len(times.processes), step=self.step)
        if times.profiles:
            checked = Fact("slow.checked", count=times.steps, compute=compute, waiting=waiting, idle=idle)
        else:
            checked = Fact("slow.checked_on_the_host", count=times.steps)
        finding = all_clear(checked, headline)
        finding.times = times
        yield finding
        if times.profiles:
            yield from map(note, self._caveats())
        if times.missing_ranks and waiting >= losses.SHARE_OF_STEP:
            yield unchecked(
                Fact("slow.may_wait", file=times.files[0], ranks=times.missing_ranks, share=waiting)
            )


def _kernel_fact(item: kernels.Difference) -> Fact:
    return Fact("slow.kernel", name=item.name, shapes=item.shapes, own=item.own, usual=item.usual)
