"""The calls of one rank in its Flight Recorder dumps."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from gedump.formats.collectives.recorder import listed_ranks
from gedump.records.collectives import TIMED_ROW, CallTrace
from gedump.values.intervals import Array

_LOOK_INTERVALS = {"gloo": 0, "nccl": 10**8, "hccl": 10**9}


class Group(NamedTuple):
    backend: str
    name: str
    ranks: str
    """Groups that were split from one parent share a name."""

    @property
    def look_interval(self) -> int:
        """gloo notes the end of a call at once. The others have a watchdog, which looks only now and then."""
        return _LOOK_INTERVALS[self.backend]


class Kind(NamedTuple):
    group: Group
    op: str
    is_p2p: bool
    peer: int | None
    """Its global rank."""


def _kinds_in(trace: CallTrace) -> list[Kind]:
    kinds = []
    for kind in trace.timed_kinds:
        ranks = trace.groups[kind.group].ranks if kind.group in trace.groups else ""
        members, peer = listed_ranks(ranks), kind.peer
        peer = members[peer] if peer is not None and peer < len(members) else None
        kinds.append(Kind(Group(trace.backend, kind.group, ranks), kind.op, kind.is_p2p, peer))
    return kinds


class HostCalls:
    """Those of all backends in one sequence, since a wait in one would look like work to another."""

    def __init__(self, traces: Sequence[CallTrace]) -> None:
        self.kinds: list[Kind] = []
        pieces, begin = [], 1
        for trace in traces:
            rows = np.frombuffer(trace.timed, TIMED_ROW).copy()
            rows["kind"] += len(self.kinds)
            self.kinds += _kinds_in(trace)
            pieces.append(rows)
            if trace.is_wrapped or trace.total > len(rows):
                begin = max(begin, int(rows["start"][0]))
        rows = np.concatenate(pieces)
        rows = np.take(rows, np.argsort(rows["start"], kind="stable"))
        self.rows = rows[rows["start"] >= begin]
        # A group that is destroyed and made again counts from 1 again.
        for places in self.collectives().values():
            restarts = places[1:][np.diff(self.rows["number"][places]) < 0]
            begin = max(begin, self.rows["start"][restarts].max(initial=0))
        self.rows = rows[rows["start"] >= begin]
        self.is_whole = begin == 1
        """Whether it has every call since the job began."""

    def collectives(self) -> dict[Group, Array]:
        """Where each group's are."""
        groups: dict[Group, int] = {}
        codes = [-1 if kind.is_p2p else groups.setdefault(kind.group, len(groups)) for kind in self.kinds]
        places = places_of(np.take(codes, self.rows["kind"]))
        return {group: places[code] for group, code in groups.items() if code in places}


def places_of(codes: Array, at_least: int = 1) -> dict[int, Array]:
    """Where each code stands, if it does so `at_least` times."""
    order = np.argsort(codes, kind="stable")
    values, firsts, counts = np.unique(codes[order], return_index=True, return_counts=True)
    frequent = np.stack([values, firsts, counts], axis=1)[counts >= at_least].tolist()
    return {value: order[first : first + count] for value, first, count in frequent}
