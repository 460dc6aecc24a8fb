"""The recorded calls of one job at one moment, matched by group and number."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

from gedump.formats.collectives.recorder import listed_ranks
from gedump.records.collectives import Call, CallTrace
from gedump.records.facts import Fact

_WORLD = "default_pg"


@dataclass(eq=False)
class ProcessGroup:
    name: str
    description: str
    members: Sequence[int]
    """Global ranks, in the group's order."""
    calls: dict[int, dict[int, Call]] = field(default_factory=lambda: defaultdict(dict))
    """The collectives by number, then by rank."""
    issued: dict[int, int] = field(default_factory=dict)
    """Each rank's highest number. A rank with no call left in its buffer has none."""
    is_countable: bool = True

    def place(self, call: Call) -> Fact:
        name = self.name if len(self.name) <= 20 else f"{self.name[:8]}..."
        description = "" if self.description == "undefined" else self.description
        group = Fact("flight_recorder.group", name=name, description=description)
        if name.startswith("group"):
            group = Fact("flight_recorder.named_group", name=name, description=description)
        if call.is_p2p:
            return Fact("flight_recorder.send_or_receive", op=call.op, group=group)
        return Fact("flight_recorder.collective", op=call.op, number=call.number, group=group)


class Snapshot:
    def __init__(self, traces: dict[int, CallTrace]) -> None:
        self.traces = traces
        self.has_only_open = all(trace.has_only_open for trace in traces.values())
        self.is_of_status_files = all(trace.source == "status" for trace in traces.values())
        self.has_start_events = any(
            call.state == "started" for trace in traces.values() for call in trace.calls
        )
        # Groups that were split from one parent share a name, so their members tell them apart.
        users: dict[tuple[str, str], list[int]] = defaultdict(list)
        for rank, trace in traces.items():
            for name, config in trace.groups.items():
                users[name, config.ranks].append(rank)
        listed = (rank for _, text in users for rank in listed_ranks(text))
        stated = (trace.world_size or 0 for trace in traces.values())
        self.world_size = max(max([*traces, *listed]) + 1, *stated)
        self.groups: list[ProcessGroup] = []
        self._group_of: dict[tuple[int, str], ProcessGroup] = {}
        for (name, text), ranks in users.items():
            description = traces[ranks[0]].groups[name].description
            is_world = text == "all" or description == _WORLD
            members = listed_ranks(text) or (range(self.world_size) if is_world else sorted(ranks))
            self.groups.append(ProcessGroup(name, description, members))
            self._group_of.update({(rank, name): self.groups[-1] for rank in ranks})
        for rank, trace in traces.items():
            self._add_calls(rank, trace)

    def _add_calls(self, rank: int, trace: CallTrace) -> None:
        for call in trace.calls:
            group = self.group(rank, call.group)
            group.issued[rank] = max(call.number, group.issued.get(rank, -1))
            if not call.is_p2p:
                group.calls[call.number][rank] = call
            elif trace.has_batches and call.op == "batch_isend_irecv" and len(group.members) > 2:
                group.is_countable = False

    def group(self, rank: int, name: str) -> ProcessGroup:
        return self._group_of[rank, name]

    def has_issued(self, rank: int, group: ProcessGroup, number: int) -> bool:
        return group.issued.get(rank, -1) >= number

    def is_forgotten(self, rank: int, group: ProcessGroup) -> bool:
        """Whether its buffer may have lost all its calls in this group."""
        return rank not in group.issued and (self.has_only_open or self.traces[rank].is_wrapped)

    @property
    def missing(self) -> list[int]:
        return [rank for rank in range(self.world_size) if rank not in self.traces]
