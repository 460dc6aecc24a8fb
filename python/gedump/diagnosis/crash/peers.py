"""Turns the timeouts and heartbeats of one attempt into a wait graph."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import TypeAlias

from msgspec.structs import replace

from gedump.diagnosis.crash.error_log import ErrorLog
from gedump.diagnosis.waits import WaitGraph
from gedump.job import clocks
from gedump.job.attempts import Attempt
from gedump.job.processes import ProcessLog
from gedump.records.facts import Fact
from gedump.records.logs import Fields, LogEvent
from gedump.records.where import Process

_NO_PEER = 4294967295


Party: TypeAlias = ProcessLog | Process
"""A `Process` is one that only others' lines name."""


def identity_of(party: Party) -> Process:
    return party.identity if isinstance(party, ProcessLog) else party


def with_and_without_logs(parties: Sequence[Party]) -> tuple[list[Party], list[Party]]:
    kinds: dict[type, list[Party]] = {ProcessLog: [], Process: []}
    for party in parties:
        kinds[type(party)].append(party)
    return kinds[ProcessLog], kinds[Process]


def collective_of(log: ErrorLog) -> str:
    fields = log.fields
    name = fields.get("collective") or re.split(r"[_\d]", fields.get("tag", ""))[0]
    return name.removeprefix("Hcom") or fields.get("kernel", "")


class Peers:
    def __init__(self, attempt: Attempt, waiters: list[ErrorLog]) -> None:
        self.attempt, self.waiters = attempt, waiters
        self._by_rank = {process.rank: process for process in attempt.processes if process.rank is not None}
        self._ranks_without_logs = sorted(set(range(attempt.world_size)) - set(self._by_rank))
        self._by_device: dict[tuple[str, int | None], ProcessLog] = {}
        self._by_address = defaultdict(list)
        for process in attempt.workers:
            self._by_device.setdefault((process.host_name, process.physical_device), process)
        for process in attempt.processes:
            for address in process.addresses:
                self._by_address[address].append(process)
        # With no sign of a communicator, and no rank that differs from its own, there may be just one.
        self.assumes_one_group = not attempt.groups and all(
            str(item.process.rank) == item.fields.get("rank") or item.process.rank is None
            for item in self.waiters
        )
        self.names_peers = False
        self.group_of = {log.process: self._group(log) for log in self.waiters}
        self.notices = sorted(self._notices(), key=lambda pair: clocks.order(pair[0].at))
        """What ranks passed round of each other, the earliest first."""

    def _notices(self) -> Iterator[tuple[LogEvent, Party]]:
        for process in self.attempt.processes:
            for event in process.of("notice"):
                if peer := self._noticed(event, process):
                    yield event, peer

    def _group(self, log: ErrorLog) -> str | None:
        """The communicator that it waits in."""
        own, fields = log.process.groups, log.fields
        text = fields.get("group") or fields.get("tag", "")
        # One name may be the beginning of another, and an algorithm's name may follow it.
        named = [group for group in own if re.search(re.escape(group.partition(" on ")[0]) + r"(?!\d)", text)]
        if named:
            return max(named, key=len)
        if "group_rank" in fields:
            fitting = [group for group, (rank, _) in own.items() if rank == fields.number("group_rank")]
            return fitting[0] if len(fitting) == 1 else None
        if log.root.signature.startswith("root-") and own:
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
            return self._by_rank.get(rank) or Process(rank=rank)
        if group and len(self._ranks_without_logs) == 1:
            return Process(rank=self._ranks_without_logs[0])
        return Process(group=group or "", group_rank=rank)

    def addressed(self, fields: Fields, near: ProcessLog) -> Party | None:
        """The peer that a line names by its host and device, or by its device's address."""
        # The addresses inside a host repeat on every host.
        owners = self._by_address.get(fields.get("peer_ip", ""), [])
        if len(owners) > 1:
            owners = [process for process in owners if process.where.root == near.where.root]
        if len(owners) == 1:
            return owners[0]
        if (device := fields.number("peer_device")) is None:
            return None
        server = (fields.get("peer_server") or near.host_name).partition("%")[0]
        return self._by_device.get((server, device)) or Process(host=server, server=server, device=device)

    def _noticed(self, event: LogEvent, witness: ProcessLog) -> Party | None:
        """The rank that a heartbeat or a probe names, unless it is of no rank of this job."""
        peer = self.addressed(event.fields, witness)
        if not isinstance(peer, Process):
            return peer
        if 0 < self.attempt.world_size <= len(self._by_rank):
            return None
        # A line about the link to it may have both its address and its rank.
        for log in self.waiters:
            for fields in (event.fields for event in log.events):
                address = fields.get("peer_server"), fields.number("peer_device")
                rank = fields.number("peer")
                if rank is not None and address == (peer.server, peer.device):
                    return replace(peer, rank=self.member(self.group_of[log.process], rank).rank)
        return peer

    def _named_peers(self, log: ErrorLog) -> Iterator[Party]:
        group = self.group_of[log.process]
        lists = (event.fields.get("arrived", "") for event in log.events)
        arrived = {int(rank) for text in lists for rank in re.findall(r"\[(\d{1,18})\]", text)}
        if arrived and group:
            yield from (self.member(group, rank) for rank in set(range(self.attempt.sizes[group])) - arrived)
        for fields in (event.fields for event in log.events if event.role == "wait"):
            yield from (
                self.member(group, int(rank)) for rank in re.findall(r"\d{1,9}", fields.get("absentees", ""))
            )
            peer = self._peer_in(fields, group, log.process)
            if peer is not None and peer is not log.process:
                yield peer

    def _peer_in(self, fields: Fields, group: str | None, waiter: ProcessLog) -> Party | None:
        """By its address if that is known, and else by its rank in the group."""
        peer, rank = self.addressed(fields, waiter), fields.number("peer")
        if rank is not None and rank >= self.attempt.sizes.get(group or "", _NO_PEER + 1):
            return None
        if isinstance(peer, ProcessLog) or rank is None or rank == _NO_PEER:
            return peer
        ranked = self.member(group, rank)
        return ranked if peer is None or ranked.rank is not None else peer

    def graph(self) -> WaitGraph[Party]:
        graph: WaitGraph[Party] = WaitGraph()
        by_peers: dict[tuple[object, ...], list[ErrorLog]] = defaultdict(list)
        named = {log: tuple(dict.fromkeys(self._named_peers(log))) for log in self.waiters}
        groups_with_names = {self.group_of[log.process] for log, peers in named.items() if peers}
        self.names_peers = bool(groups_with_names)
        for log, peers in named.items():
            by_peers[self.group_of[log.process], peers].append(log)
        for logs in by_peers.values():
            group, awaited = self.group_of[logs[0].process], named[logs[0]]
            if not awaited and group and group not in groups_with_names:
                awaited = tuple(self.not_waiting_in(group))
            collective = collective_of(logs[0])
            place = Fact("logs.group", group=group)
            if collective:
                place = Fact("logs.collective", collective=collective, group=place if group else None)
            graph.add_wait([log.process for log in logs], awaited, place)
        return graph

    def not_waiting_in(self, group: str) -> list[Party]:
        members = (self.member(group, rank) for rank in range(self.attempt.sizes[group]))
        return [
            member for member in members if isinstance(member, Process) or self.group_of.get(member) != group
        ]
