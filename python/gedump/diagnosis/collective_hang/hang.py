"""What the rules judge, and the finding that they make of it."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

from gedump.diagnosis.collective_hang.open_calls import OpenCall, OpenCalls
from gedump.diagnosis.finding import Ending, Finding, Level
from gedump.diagnosis.waits import Wait
from gedump.job import clocks
from gedump.records.collectives import CallTrace
from gedump.records.facts import Fact
from gedump.records.where import Moment, Process

_MAX_WAITS = 12
_MAX_WHEREABOUTS = 3


@dataclass
class CollectiveHang:
    open: OpenCalls
    unread: set[int | None]
    """The ranks of the dumps that could not be read."""
    sites: dict[int, str]
    """By rank, where its Python stack is."""

    @property
    def traces(self) -> dict[int, CallTrace]:
        return self.open.snapshot.traces

    def finding(
        self,
        cause: str,
        level: Level,
        headline: Fact,
        facts: Sequence[Fact] = (),
        chain: Sequence[OpenCall] = (),
        culprits: Collection[int] = (),
        suspects: Collection[int] = (),
    ) -> Finding:
        """`chain` has the calls that lead to the culprits, the nearest first."""
        witness = self.traces[chain[0].waiters[0] if chain else min(self.traces)]
        culprits, suspects = sorted(culprits), sorted(suspects)
        finding = Finding(
            cause=cause,
            level=level,
            headline=headline,
            certainty="inferred" if culprits else "unknown",
            facts=[*facts, *self._whereabouts(culprits[:_MAX_WHEREABOUTS])],
            culprits=list(map(self._process, culprits)),
            suspects=list(map(self._process, suspects)),
            at=clocks.latest(map(_time_of_last_call, self.traces.values())),
            file=witness.file.path,
            endings=list(self._endings({*self.traces, *culprits, *suspects})),
            waits=self._waits(chain, culprits),
            missing_ranks=self.open.snapshot.missing,
        )
        # A status file is up to 3 seconds old, so a rank that waits in it may have failed by itself since.
        if culprits and not self.open.snapshot.is_of_status_files:
            finding.victims = list(map(self._process, self._places.keys() - set(culprits)))
        if chain:
            finding.operator = chain[0].call.op or None
        if chain and chain[0].awaited:
            waiters, awaited = chain[0].waiters, chain[0].awaited
            wait = Fact("flight_recorder.ranks_wait", waiters=waiters, place=chain[0].place, awaited=awaited)
            finding.facts.insert(0, wait)
        return finding

    @cached_property
    def _has_hosts(self) -> bool:
        return len({trace.where.root for trace in self.traces.values()}) > 1

    @cached_property
    def _places(self) -> dict[int, OpenCall]:
        return {rank: item for item in reversed(self.open.calls) for rank in item.waiters}

    def _process(self, rank: int) -> Process:
        has_host = self._has_hosts and rank in self.traces
        return Process(rank=rank, host=self.traces[rank].where.host if has_host else None)

    def _endings(self, ranks: set[int]) -> Iterator[Ending]:
        for rank in sorted(ranks):
            if not (trace := self.traces.get(rank)):
                yield Ending(Process(rank=rank), "absent")
                continue
            process, at = Process(rank=rank, host=trace.where.host), _time_of_last_call(trace)
            if rank in self._places:
                yield Ending(process, "waiting", at, self._places[rank].place)
            else:
                yield Ending(process, "silent", at)

    def _whereabouts(self, ranks: Sequence[int]) -> Iterator[Fact]:
        for rank in ranks:
            trace = self.traces.get(rank)
            if rank in self.sites:
                yield Fact("flight_recorder.is_now_at", rank=rank, site=self.sites[rank])
            elif trace and trace.calls and trace.source != "status":
                last = trace.calls[-1]
                place = self.open.snapshot.group(rank, last.group).place(last)
                yield Fact("flight_recorder.last_issued", rank=rank, place=place, site=last.site)

    def _waits(self, chain: Sequence[OpenCall], culprits: Sequence[int]) -> list[Wait[Process]]:
        waits = []
        for alike in _alike_calls(chain, set(culprits))[:_MAX_WAITS]:
            waiters = {rank for item in alike for rank in item.waiters}
            awaited = {rank for item in alike for rank in item.awaited}
            place = alike[0].place
            if len(alike) > 1:
                place = Fact("flight_recorder.and_others", place=place, count=len(alike) - 1)
            waits.append(Wait(list(map(self._process, waiters)), list(map(self._process, awaited)), place))
        return waits


def _time_of_last_call(trace: CallTrace) -> Moment:
    """A status file has only the time at which its job began."""
    return Moment() if trace.source == "status" else trace.at


def _alike_calls(chain: Sequence[OpenCall], culprits: set[int]) -> list[list[OpenCall]]:
    """Calls of one kind that are equally far from the culprits. A rank counts only in its nearest."""
    distance = dict.fromkeys(culprits, 0)
    alike = defaultdict(list)
    for item in chain:
        own = 1 + min((distance[rank] for rank in item.awaited if rank in distance), default=0)
        if new := [rank for rank in item.waiters if rank not in distance or rank in culprits]:
            distance.update({rank: own for rank in new if rank not in culprits})
            alike[own, item.call.op, item.call.site or len(item.group.members)].append(item)
    return list(alike.values())
