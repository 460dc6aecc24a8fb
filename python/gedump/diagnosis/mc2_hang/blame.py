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

from gedump.diagnosis.waits import WaitGraph, enough_files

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


class RankWaits:
    def __init__(self, states: Mapping[int, WaitState], world_size: int) -> None:
        self.states = states
        self.absent = set(range(world_size)) - states.keys()
        self.waiters: dict[WaitState, list[int]] = defaultdict(list)
        for rank, state in states.items():
            if state.is_waiting and not state.is_stuck:
                self.waiters[state].append(rank)
        self.reached: dict[int, Position] = {}
        """For an absent rank, the last place at which another rank has its signal."""
        for state in sorted(self.waiters, key=lambda state: state.position):
            if state.unheard is not None:
                self.reached.update(dict.fromkeys(self.absent - state.unheard, state.position))

    def _holders(self, state: WaitState) -> set[int]:
        """The ranks that may be holding up a rank with this state."""
        if state.awaited:
            return set(state.awaited)
        here = state.position
        possible = {rank for rank, other in self.states.items() if other.position <= here}
        possible |= {rank for rank in self.absent if self.reached.get(rank, here) <= here}
        return possible if state.unheard is None else possible & state.unheard

    def _graph(self) -> WaitGraph[int]:
        graph: WaitGraph[int] = WaitGraph()
        for state, ranks in self.waiters.items():
            holders = self._holders(state)
            if len(ranks) == 1:
                holders -= set(ranks)
            if holders:
                graph.add_wait(ranks, sorted(holders))
        for rank in (rank for rank, state in self.states.items() if state.is_stuck):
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
        rear = min((state.position for state in self.waiters), default=None)
        last = [state for state in self.waiters if state.position == rear]
        if exact := [state.awaited for state in last if state.awaited]:
            # A rank that also misses present peers proves nothing about absent ones.
            holders = set[int]().union(*(awaited for awaited in exact if awaited <= self.absent))
        elif enough_files(len(self.states), len(self.states) + len(self.absent)):
            holders = self.absent & set[int]().union(*map(self._holders, last))
        else:
            return []
        # One whose signal has reached some ranks here is more likely waiting than dead.
        silent = {rank for rank in holders if self.reached.get(rank) != rear}
        return sorted(silent or holders)
