"""Turns the timeouts and heartbeats of one attempt into a wait graph."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple, TypeAlias

from gedump.diagnosis.crash.attempts import Attempt
from gedump.diagnosis.crash.outcomes import Outcome
from gedump.diagnosis.crash.processes import Process
from gedump.diagnosis.waits import WaitGraph
from gedump.records.logs import LogEvent

_NO_PEER = ("local", "4294967295")


class Absent(NamedTuple):
    """A rank that only others' lines name."""

    rank: int | None = None
    """The global one."""
    description: str = ""
    server: str = ""
    device: int | None = None


Party: TypeAlias = Process | Absent


def collective_of(outcome: Outcome) -> str:
    fields = outcome.fields
    name = fields.get("collective") or re.split(r"[_\d]", fields.get("tag", ""))[0]
    return name.removeprefix("Hcom") or fields.get("kernel", "")


class Peers:
    def __init__(self, attempt: Attempt, outcomes: Sequence[Outcome]) -> None:
        self.attempt = attempt
        self.waiters = [outcome for outcome in outcomes if outcome.wait and not outcome.fault]
        self._by_rank = {process.rank: process for process in attempt.processes if process.rank is not None}
        self._ranks_without_logs = sorted(set(range(attempt.world_size or 0)) - set(self._by_rank))
        self._by_seat: dict[tuple[str, int | None], Process] = {}
        self._by_address = defaultdict(list)
        for process in attempt.processes:
            device = process.device if process.physical is None else process.physical
            if process.is_worker:
                self._by_seat.setdefault((process.server or process.where.root, device), process)
            for address in process.addresses:
                self._by_address[address].append(process)
        # With no sign of a communicator, and no rank that differs from its own, there may be just one.
        self.assumes_one_group = not attempt.groups and all(
            str(item.process.rank) == item.fields.get("rank") or item.process.rank is None
            for item in self.waiters
        )
        self.names_peers = False
        self.group_of = {outcome.process: self._group(outcome) for outcome in self.waiters}

    def _group(self, outcome: Outcome) -> str | None:
        """The communicator that it waits in."""
        own, fields = outcome.process.groups, outcome.fields
        text = fields.get("group") or fields.get("tag", "")
        # One name may be the beginning of another, and an algorithm's name may follow it.
        named = [group for group in own if re.search(re.escape(group.partition(" on ")[0]) + r"(?!\d)", text)]
        if named:
            return max(named, key=len)
        if "group_rank" in fields:
            fitting = [group for group, (rank, _) in own.items() if rank == int(fields["group_rank"][:9])]
            return fitting[0] if len(fitting) == 1 else None
        if outcome.wait and outcome.wait.signature.startswith("root-") and own:
            return list(own)[-1]
        if len({size for _, size in own.values()}) == 1 or "rank" in fields:
            fitting = [
                group for group, (rank, _) in own.items() if str(rank) == fields.get("rank", str(rank))
            ]
            return max(fitting, key=lambda group: own[group][1], default=None)
        return None

    def member(self, group: str | None, rank: int) -> Party:
        if process := self.attempt.groups.get(group or "", {}).get(rank):
            return process
        if group in self.attempt.world_groups or self.assumes_one_group:
            return self._by_rank.get(rank) or Absent(rank)
        if group and len(self._ranks_without_logs) == 1:
            return Absent(self._ranks_without_logs[0])
        return Absent(description=f"rank {rank} of {group or 'its group'}")

    def addressed(self, fields: dict[str, str], near: Process) -> Party | None:
        """The peer that a line names by its host and device, or by its device's address."""
        # The addresses inside a host repeat on every host.
        owners = self._by_address.get(fields.get("peer_ip", ""), [])
        owners = (
            owners
            if len(owners) == 1
            else [process for process in owners if process.where.root == near.where.root]
        )
        if len(owners) == 1:
            return owners[0]
        if (device := fields.get("peer_device")) is None:
            return None
        server = (fields.get("peer_server") or near.server or near.where.root).partition("%")[0]
        number = int(device[:9])
        return self._by_seat.get((server, number)) or Absent(
            None, f"device {number} of {server}", server, number
        )

    def noticed(self, event: LogEvent, witness: Process) -> Party | None:
        """The rank that a heartbeat or a probe names, unless it is of no rank of this job."""
        peer = self.addressed(event.fields, witness)
        if not isinstance(peer, Absent):
            return peer
        if self.attempt.world_size and len(self._by_rank) >= self.attempt.world_size:
            return None
        # A line about the link to it may have both its address and its rank.
        for outcome in self.waiters:
            for fields in (event.fields for event in outcome.events if "peer" in event.fields):
                if (fields.get("peer_server"), fields.get("peer_device")) == (peer.server, str(peer.device)):
                    return peer._replace(
                        rank=self.member(self.group_of[outcome.process], int(fields["peer"][:9])).rank
                    )
        return peer

    def _named_peers(self, outcome: Outcome) -> Iterator[Party]:
        group, process = self.group_of[outcome.process], outcome.process
        arrived = [
            int(rank)
            for event in outcome.events
            for rank in re.findall(r"\[(\d{1,18})\]", event.fields.get("arrived", ""))
        ]
        if arrived and group:
            yield from (
                self.member(group, rank) for rank in set(range(self.attempt.sizes[group])) - set(arrived)
            )
        for event in (event for event in outcome.events if event.role == "wait"):
            fields = event.fields
            yield from (
                self.member(group, int(rank)) for rank in re.findall(r"\d{1,9}", fields.get("absentees", ""))
            )
            peer = self.addressed(fields, process) if "peer_ip" in fields or "peer_device" in fields else None
            if not isinstance(peer, Process) and fields.get("peer", "local") not in _NO_PEER:
                ranked = self.member(group, int(fields["peer"][:9]))
                peer = ranked if peer is None or ranked.rank is not None else peer
            is_outside = int(fields.get("peer", "0").replace("local", "0")[:10]) >= self.attempt.sizes.get(
                group or "", 1 << 32
            )
            if peer is not None and peer is not process and not is_outside:
                yield peer

    def graph(self) -> WaitGraph[Party]:
        graph: WaitGraph[Party] = WaitGraph()
        by_peers: dict[tuple[object, ...], list[Outcome]] = defaultdict(list)
        named = {outcome: tuple(dict.fromkeys(self._named_peers(outcome))) for outcome in self.waiters}
        groups_with_names = {self.group_of[outcome.process] for outcome, peers in named.items() if peers}
        self.names_peers = bool(groups_with_names)
        for outcome, peers in named.items():
            by_peers[self.group_of[outcome.process], peers].append(outcome)
        for outcomes in by_peers.values():
            group, awaited = self.group_of[outcomes[0].process], named[outcomes[0]]
            if not awaited and group and group not in groups_with_names:
                awaited = tuple(self.not_waiting_in(group))
            place = " of ".join(filter(None, [collective_of(outcomes[0]), group]))
            graph.add_wait([outcome.process for outcome in outcomes], awaited, place)
        return graph

    def not_waiting_in(self, group: str) -> list[Party]:
        members = (self.member(group, rank) for rank in range(self.attempt.sizes[group]))
        return [
            member for member in members if isinstance(member, Absent) or self.group_of.get(member) != group
        ]

    def odd_ones(self) -> tuple[str, list[Outcome], str] | None:
        """Among those who wait in one group: the cause, the members that differ, and how they do."""
        by_group = defaultdict(list)
        for outcome in self.waiters:
            by_group[self.group_of[outcome.process]].append(outcome)
        for group, members in by_group.items():
            is_whole = group is not None and len(members) == self.attempt.sizes[group]
            if group and (found := _other_calls(members) or (_behind(members) if is_whole else None)):
                return found
        return None


def _indexes(members: list[Outcome]) -> list[int | None]:
    """Each one's count of calls in the group."""
    names = ("index", "sequence", "task_index")
    texts = (next((item.fields[name] for name in names if name in item.fields), None) for item in members)
    return [None if text is None else int(text[:18]) for text in texts]


def _are_pairs(members: list[Outcome]) -> bool:
    return any(re.search("send|rec", collective_of(outcome), re.I) for outcome in members)


def _behind(members: list[Outcome]) -> tuple[str, list[Outcome], str] | None:
    indexes = _indexes(members)
    if None in indexes or _are_pairs(members):
        return None
    lowest = min(index for index in indexes if index is not None)
    behind = [outcome for outcome, index in zip(members, indexes, strict=True) if index == lowest]
    if 2 * len(behind) >= len(members):
        return None
    return "hccl_timeout", behind, f"is still in call {lowest} of the group, and the others are further"


def _other_calls(members: list[Outcome]) -> tuple[str, list[Outcome], str] | None:
    if len(set(_indexes(members))) > 1 or _are_pairs(members):
        return None
    calls = [_call(outcome) for outcome in members]
    (usual, votes), *rest = Counter(calls).most_common()
    if not rest or not all(calls):
        return None
    odd = (
        [outcome for outcome, call in zip(members, calls, strict=True) if call != usual]
        if votes > rest[0][1]
        else []
    )
    return "hccl_mismatch", odd, f"called {rest[0][0]} where the others called {usual}"


def _call(outcome: Outcome) -> str:
    """Ranks may give different counts to the V forms and to AlltoAll."""
    name, fields = collective_of(outcome), outcome.fields
    count = None if re.search("v$|all_?to", name, re.I) else fields.get("count")
    return " ".join(filter(None, [name, count and f"of {count}", fields.get("dtype")])) if name else ""


def notices(attempt: Attempt) -> list[tuple[Process, LogEvent]]:
    """What ranks passed round of each other, the earliest first."""
    found = [
        (process, event)
        for process in attempt.processes
        for event in process.events
        if event.role == "notice"
    ]
    return sorted(found, key=lambda pair: pair[1].at.micros)
