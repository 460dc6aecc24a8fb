"""Finds each rank's open calls, and whom they wait for."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from itertools import takewhile

from gedump.diagnosis.collective_hang.snapshot import ProcessGroup, Snapshot
from gedump.diagnosis.waits import Wait, WaitGraph
from gedump.job import clocks
from gedump.records.collectives import Call
from gedump.records.facts import Fact

_NEED_EVERYONE = ("all_reduce", "all_gather", "reduce_scatter", "barrier")
_COUNTERPARTS = {"send": "recv", "recv": "send"}


@dataclass(eq=False)
class OpenCall:
    """A call that ranks are in, and the ranks that have not come to it."""

    group: ProcessGroup
    call: Call
    waiters: list[int] = field(default_factory=list)
    awaited: list[int] = field(default_factory=list)
    is_unmatched: bool = False
    """Whether the files cannot show who must come."""

    @property
    def place(self) -> Fact:
        return self.group.place(self.call)


class OpenCalls:
    def __init__(self, snapshot: Snapshot, *, with_early_posts: bool) -> None:
        """An early post is a send or a receive that is still open, though later ones have finished."""
        self.snapshot, self._with_early_posts = snapshot, with_early_posts
        self._lowest = {group: self._lowest_number(group) for group in snapshot.groups}
        self.of_rank = {rank: self._open_calls(rank) for rank in snapshot.traces}
        self.frozen = [rank for rank in sorted(self.of_rank) if self._is_frozen(rank)]
        self.calls = [*self._collectives(), *self._pairs(), *self._first_calls()]
        self._call_of: dict[Wait[int], OpenCall] = {}
        self.graph = self._graph()
        self.blame = self.graph.blame()

    def _lowest_number(self, group: ProcessGroup) -> float:
        """That of the member with a file which has issued least."""
        snapshot = self.snapshot
        known = (
            rank
            for rank in group.members
            if rank in snapshot.traces and not snapshot.is_forgotten(rank, group)
        )
        return min((group.issued.get(rank, -1) for rank in known), default=float("inf"))

    def _is_ahead(self, rank: int, call: Call) -> bool:
        group = self.snapshot.group(rank, call.group)
        return not call.is_p2p and group.is_countable and call.number > self._lowest[group]

    def _open_calls(self, rank: int) -> list[Call]:
        calls = self.snapshot.traces[rank].calls

        def is_unfinished(call: Call) -> bool:
            # Older gloo ends a call that timed out like any other. It cannot have finished without a member.
            return call.state != "finished" and (call.state != "ended" or self._is_ahead(rank, call))

        newest = list(takewhile(is_unfinished, reversed(calls)))[::-1]
        # The rank got past an older failure, and past a post before a collective that has finished.
        older = calls[: len(calls) - len(newest)]
        finished = (at for at, call in enumerate(older) if not call.is_p2p and not is_unfinished(call))
        first_post = max(finished, default=0) if self._with_early_posts else len(older)
        still_open = (pair for pair in enumerate(older) if pair[1].state in ("queued", "started"))
        return [call for at, call in still_open if not call.is_p2p or at >= first_post] + newest

    def moved_while_dumping(self) -> tuple[int, Call] | None:
        """A call that needs every member, and that a rank has finished before some member has issued it."""
        for rank, trace in self.snapshot.traces.items():
            for call in trace.calls:
                is_over = call.state == "finished" or (
                    call.state == "ended" and call not in self.of_rank[rank]
                )
                if is_over and call.op in _NEED_EVERYONE and self._is_ahead(rank, call):
                    return rank, call
        return None

    def ran_on_between_files(self) -> bool:
        """A status file shows only a group's latest call. The call before that one has finished."""
        snapshot = self.snapshot
        calls = ((rank, call) for rank, trace in snapshot.traces.items() for call in trace.calls)
        return any(
            call.number - 1 > max(self._lowest[snapshot.group(rank, call.group)], 0)
            for rank, call in calls
            if call.op in _NEED_EVERYONE
        )

    def oldest(self, rank: int) -> Call | None:
        return next(iter(self.of_rank[rank]), None)

    def _is_frozen(self, rank: int) -> bool:
        """Whether its peers have finished its oldest open collective and gone on."""
        call = self.oldest(rank)
        if call is None or call.is_p2p or call.state in ("failed", "ended"):
            return False
        group = self.snapshot.group(rank, call.group)
        if not group.is_countable:
            return False
        if self.snapshot.has_only_open:
            return _most_are_past(call, group)
        return call.number <= self._lowest[group] and self._peers_went_on(rank, call, group)

    def _peers_went_on(self, rank: int, call: Call, group: ProcessGroup) -> bool:
        states = {other.state for peer, other in group.calls[call.number].items() if peer != rank}
        peers = [peer for peer in group.members if peer != rank and peer in self.snapshot.traces]
        if not peers or not states <= {"finished", "ended"}:
            return False
        return all(
            self.of_rank[peer] or self.snapshot.has_issued(peer, group, call.number + 1) for peer in peers
        )

    def _blocking(self) -> Iterator[tuple[int, ProcessGroup, Call]]:
        """With start events, a queued call is behind something else on its device."""
        for rank, calls in self.of_rank.items():
            for call in calls if rank not in self.frozen else ():
                if (
                    call.state != "queued"
                    or not self.snapshot.has_start_events
                    or self.snapshot.is_of_status_files
                ):
                    yield rank, self.snapshot.group(rank, call.group), call

    def _has_come(self, rank: int, group: ProcessGroup, number: int) -> bool:
        call = group.calls[number].get(rank)
        is_only_queued = call is not None and call.state == "queued" and self.snapshot.has_start_events
        return self.snapshot.has_issued(rank, group, number) and not is_only_queued

    def _collectives(self) -> list[OpenCall]:
        open_calls: dict[tuple[ProcessGroup, int], OpenCall] = {}
        for rank, group, call in self._blocking():
            if call.is_p2p:
                continue
            if (group, call.number) not in open_calls:
                item = open_calls[group, call.number] = OpenCall(
                    group, call, is_unmatched=not group.is_countable
                )
                late = [peer for peer in group.members if not self._has_come(peer, group, call.number)]
                # A member without a file may have come. It is in doubt only if all others have.
                present = [peer for peer in late if peer in self.snapshot.traces]
                item.awaited = (present or late) if group.is_countable else []
            open_calls[group, call.number].waiters.append(rank)
        return list(open_calls.values())

    def _pairs(self) -> Iterator[OpenCall]:
        posted = defaultdict(list)
        for rank, group, call in self._blocking():
            if call.is_p2p:
                posted[rank, group].append(call)
        for (rank, group), calls in posted.items():
            # The entry that closes a batch names no peer, and the entries before it do.
            for call in [call for call in calls if call.peer is not None] or calls:
                peer = _peer_of(rank, group, call)
                if peer is None:
                    yield OpenCall(group, call, [rank], is_unmatched=True)
                    continue
                is_answered = any(
                    _peer_of(peer, group, other) in (rank, None)
                    and (other.op != call.op or call.op not in _COUNTERPARTS)
                    for other in posted.get((peer, group), ())
                )
                yield OpenCall(group, call, [rank], [] if is_answered else [peer])

    def _first_calls(self) -> Iterator[OpenCall]:
        traces = self.snapshot.traces
        joining = defaultdict(list)
        for rank, trace in traces.items():
            for name in trace.joining:
                joining[self.snapshot.group(rank, name)].append(rank)
        for group, ranks in joining.items():
            late = [
                peer for peer in group.members if peer not in traces or group.name not in traces[peer].groups
            ]
            if late:
                yield OpenCall(group, Call(group=group.name, number=1, op="", state="queued"), ranks, late)

    def stuck(self) -> list[OpenCall]:
        """The calls that all members have come to, and that still hold every one of them."""
        full = [item for item in self.calls if not item.awaited and not item.is_unmatched]
        if self.snapshot.has_start_events:
            return full
        elsewhere = {rank for item in self.calls if item.awaited for rank in item.waiters}

        def is_held(rank: int, item: OpenCall) -> bool:
            oldest = self.of_rank[rank][0]
            return rank not in elsewhere and (oldest.group, oldest.number) == (
                item.group.name,
                item.call.number,
            )

        return [item for item in full if all(is_held(rank, item) for rank in item.waiters)]

    def _graph(self) -> WaitGraph[int]:
        graph: WaitGraph[int] = WaitGraph()
        for item in [item for item in self.calls if item.awaited or item.is_unmatched] + self.stuck():
            self._call_of[graph.add_wait(item.waiters, item.awaited)] = item
        for rank in self.frozen:
            graph.add_fault(rank)
        return graph

    def chain_to(self, ranks: Collection[int]) -> list[OpenCall]:
        """The nearest first. Of the calls that wait for them directly, they missed the earliest first."""
        chain, targets = [self._call_of[wait] for wait in self.graph.chain_to(sorted(ranks))], set(ranks)
        direct = [item for item in chain if targets.intersection(item.awaited)]
        direct.sort(key=lambda item: (item.call.is_p2p, clocks.order(item.call.at)))
        return direct + chain[len(direct) :]


def open_calls_of(snapshot: Snapshot) -> OpenCalls:
    """A stage of a pipeline posts a send, receives, and then waits for the send.

    But a rank need not wait for an early post. So it counts only if the waits then still end at some rank.
    """
    calls = OpenCalls(snapshot, with_early_posts=True)
    return calls if calls.blame.culprits else OpenCalls(snapshot, with_early_posts=False)


def _most_are_past(call: Call, group: ProcessGroup) -> bool:
    """For dumps that hold only open calls. Two devices of a group may freeze at once."""
    holders = group.calls[call.number]
    is_passed = any(peer not in holders and number > call.number for peer, number in group.issued.items())
    return is_passed and 2 * len(holders) <= len(group.members)


def _peer_of(rank: int, group: ProcessGroup, call: Call) -> int | None:
    if call.peer is not None:
        return group.members[call.peer] if call.peer < len(group.members) else None
    return next((peer for peer in group.members if peer != rank), None) if len(group.members) == 2 else None
