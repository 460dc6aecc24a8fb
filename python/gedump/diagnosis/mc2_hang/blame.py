"""Puts the ranks of one MC2 launch on the wait graph. It knows no kernel.

A file often shows that its rank may be waiting, and not for whom. Such a rank can be held only by
ranks that are no further on than itself. So a rank that is alone behind all others is a culprit, and
several that are behind together are suspects.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TypeAlias

from gedump.diagnosis.waits import WaitGraph

Position: TypeAlias = tuple[int, int]
"""The launch, and the step in it."""
_FEWEST_RANKS_OF_A_HOST = 4


@dataclass(frozen=True)
class WaitState:
    position: Position
    awaited: frozenset[int] = frozenset()
    """The peers that it certainly waits for."""
    unheard: frozenset[int] | None = None
    """All peers whose signal may not have come. `None` if any may be among them."""
    is_stuck: bool = False
    """Its own file shows that it has stopped."""
    is_waiting: bool = True
    """Whether it may be."""


@dataclass
class Blamed:
    present: list[int] = field(default_factory=list)
    absent: list[int] = field(default_factory=list)
    """Ranks without a file that hold up the others."""
    suspects: list[int] = field(default_factory=list)


class Launch:
    def __init__(self, stances: Mapping[int, WaitState], world_size: int) -> None:
        self.stances = stances
        self.absent = set(range(world_size)) - stances.keys()
        self.waiters: dict[WaitState, list[int]] = defaultdict(list)
        for rank, stance in stances.items():
            if stance.is_waiting and not stance.is_stuck:
                self.waiters[stance].append(rank)
        self.reached: dict[int, Position] = {}
        """For an absent rank, the last place at which another rank has its signal."""
        for stance in sorted(self.waiters, key=lambda stance: stance.position):
            if stance.unheard is not None:
                self.reached.update(dict.fromkeys(self.absent - stance.unheard, stance.position))

    def _holders(self, stance: WaitState) -> set[int]:
        """The ranks that may be holding up a rank with this stance."""
        if stance.awaited:
            return set(stance.awaited)
        here = stance.position
        possible = {rank for rank, other in self.stances.items() if other.position <= here}
        possible |= {rank for rank in self.absent if self.reached.get(rank, here) <= here}
        return possible if stance.unheard is None else possible & stance.unheard

    def _graph(self) -> WaitGraph[int]:
        graph: WaitGraph[int] = WaitGraph()
        for stance, ranks in self.waiters.items():
            holders = self._holders(stance)
            if len(ranks) == 1:
                holders -= set(ranks)
            if holders:
                graph.add_wait(ranks, sorted(holders))
        for rank in (rank for rank, stance in self.stances.items() if stance.is_stuck):
            graph.add_fault(rank)
        return graph

    def blame(self) -> Blamed:
        graph = self._graph()
        found = graph.blame()
        if present := sorted(set(found.culprits) - self.absent):
            return Blamed(present=present)
        if absent := self._absent_holders():
            # One rank that died while it sent can hold a few others, and their files may be lost too.
            is_a_host = len(absent) >= _FEWEST_RANKS_OF_A_HOST and absent[-1] - absent[0] == len(absent) - 1
            return Blamed(absent=absent) if len(absent) == 1 or is_a_host else Blamed(suspects=absent)
        return Blamed(suspects=sorted(rank for cycle in found.cycles for rank in cycle))

    def _absent_holders(self) -> list[int]:
        """Only the last waiters count, since those ahead may be waiting for victims."""
        rear = min((stance.position for stance in self.waiters), default=None)
        last = [stance for stance in self.waiters if stance.position == rear]
        if exact := [stance.awaited for stance in last if stance.awaited]:
            # A rank that also misses present peers proves nothing about absent ones.
            holders = set[int]().union(*(awaited for awaited in exact if awaited <= self.absent))
        elif len(self.absent) <= len(self.stances):
            holders = self.absent & set[int]().union(*map(self._holders, last))
        else:
            return []
        # One whose signal has reached some ranks here is more likely waiting than dead.
        silent = {rank for rank in holders if self.reached.get(rank) != rear}
        return sorted(silent or holders)
