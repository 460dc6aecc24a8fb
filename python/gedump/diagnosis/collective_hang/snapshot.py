"""The recorded calls of one job at one moment, matched by group and number."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import lru_cache

from gedump.formats.collectives.recorder import MAX_RANK
from gedump.records.collectives import Call, CallTrace
from gedump.records.where import CLOCK_SKEW_SECONDS

_WORLD = "default_pg"


@dataclass(eq=False)
class Group:
    name: str
    description: str
    members: Sequence[int]
    """Global ranks, in the group's order."""
    calls: dict[int, dict[int, Call]] = field(default_factory=lambda: defaultdict(dict))
    """The collectives by number, then by rank."""
    issued: dict[int, int] = field(default_factory=dict)
    """Each rank's highest number. A rank with no call left in its buffer has none."""
    is_countable: bool = True

    @property
    def label(self) -> str:
        name = self.name if len(self.name) <= 20 else f"{self.name[:8]}..."
        name = name if name.startswith("group") else f"group {name}"
        is_described = self.description not in ("", "undefined")
        return f"{name} ({self.description})" if is_described else name


@lru_cache(maxsize=256)
def _listed_ranks(text: str) -> tuple[int, ...]:
    return tuple(rank for rank in map(int, re.findall(r"\d{1,9}", text)) if rank < MAX_RANK)


class Snapshot:
    def __init__(self, traces: dict[int, CallTrace]) -> None:
        self.traces = traces
        self.has_only_open = all(trace.has_only_open for trace in traces.values())
        self.has_start_events = any(
            call.state == "started" for trace in traces.values() for call in trace.calls
        )
        # Groups that were split from one parent share a name, so their members tell them apart.
        users: dict[tuple[str, str], list[int]] = defaultdict(list)
        for rank, trace in traces.items():
            for name, config in trace.groups.items():
                users[name, config.ranks].append(rank)
        listed = (rank for _, text in users for rank in _listed_ranks(text))
        stated = (trace.world_size or 0 for trace in traces.values())
        self.world_size = max(max([*traces, *listed]) + 1, *stated)
        self.groups: list[Group] = []
        self._group_of: dict[tuple[int, str], Group] = {}
        for (name, text), ranks in users.items():
            description = traces[ranks[0]].groups[name].description
            is_world = text == "all" or description == _WORLD
            members = _listed_ranks(text) or (range(self.world_size) if is_world else sorted(ranks))
            self.groups.append(Group(name, description, members))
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

    def group(self, rank: int, name: str) -> Group:
        return self._group_of[rank, name]

    def has_issued(self, rank: int, group: Group, number: int) -> bool:
        return group.issued.get(rank, -1) >= number

    def is_forgotten(self, rank: int, group: Group) -> bool:
        """Whether its buffer may have lost all its calls in this group."""
        return rank not in group.issued and (self.has_only_open or self.traces[rank].is_wrapped)

    @property
    def missing(self) -> list[int]:
        return [rank for rank in range(self.world_size) if rank not in self.traces]


def split_into_dumps(traces: Iterable[CallTrace]) -> list[dict[int, CallTrace]]:
    """Each has at most one file for a rank. Folders with different ranks are the hosts of one job."""
    piles: dict[tuple[str, str, bool], list[dict[int, CallTrace]]] = defaultdict(list)
    for trace in sorted(traces, key=lambda trace: (trace.source == "json", -trace.at.micros)):
        rank = trace.where.rank or 0
        layers = piles[trace.where.root, trace.series, trace.source == "status"]
        if trace.source == "json" and layers and rank in layers[0] and layers[0][rank].source == "pickle":
            continue
        if not (layer := next((layer for layer in layers if rank not in layer), {})):
            layers.append(layer)
        layer[rank] = trace
    dumps: list[dict[int, CallTrace]] = []
    for layer in sorted((layer for layers in piles.values() for layer in layers), key=_newest, reverse=True):
        if home := next((dump for dump in dumps if _belong_together(dump, layer)), None):
            home.update(layer)
        else:
            dumps.append(layer)
    return dumps


def _newest(dump: dict[int, CallTrace]) -> int:
    return max(trace.at.micros for trace in dump.values())


def _belong_together(some: dict[int, CallTrace], others: dict[int, CallTrace]) -> bool:
    one, other = next(iter(some.values())), next(iter(others.values()))
    # The names may differ, since a prefix can hold the name of the host.
    is_same_kind = (one.source == "status") == (other.source == "status")
    is_near = not (one.at and other.at) or abs(one.at.seconds - other.at.seconds) <= CLOCK_SKEW_SECONDS
    return is_same_kind and is_near and some.keys().isdisjoint(others)
