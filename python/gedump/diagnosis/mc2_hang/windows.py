"""Dispatch and Combine, whose windows hold launch counts, slots and timeout tables."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection

from gedump.diagnosis.finding import Finding
from gedump.diagnosis.mc2_hang.blame import RankWaits, WaitState
from gedump.diagnosis.mc2_hang.groups import ExpertGroup
from gedump.diagnosis.mc2_hang.hang import (
    Mc2Hang,
    contested_ranks,
    no_culprit,
    rank_without_a_file,
    whereabouts,
)
from gedump.diagnosis.waits import minority
from gedump.records.facts import Fact, at_most
from gedump.records.where import Process


class WindowHang(Mc2Hang):
    def __init__(self, group: ExpertGroup, processes: dict[int, Process]) -> None:
        super().__init__(group, processes)
        self.ranks = {rank: item.window for rank, item in sorted(group.ranked.items()) if item.window}
        self.first = next(iter(self.ranks.values()))
        self.states = {rank: item.window_state for rank, item in group.ranked.items() if item.window_state}
        self.total = {rank: sum(window.launches) for rank, window in self.ranks.items()}
        self.waits = {rank: set(state.missing) for rank, state in self.states.items()}
        self.awaited_at: dict[int, set[int]] = defaultdict(set)
        for rank, missing in self.waits.items():
            self.awaited_at[self.total[rank]] |= missing
        self._unheard: dict[tuple[int, frozenset[int]], frozenset[int]] = {}
        self.blamed = RankWaits(
            {rank: self._wait_state(rank) for rank in self.ranks}, group.world_size
        ).blame()

    def _wait_state(self, rank: int) -> WaitState:
        state, total = self.states[rank], self.total[rank]
        if state.activity != "waiting":
            here = total, int(state.activity == "past its wait")
            return WaitState(here, is_stuck=bool(state.cores), is_waiting=False)
        missing = frozenset(state.missing)
        # A rank sends before it waits, so one whose peers miss it in this very launch is not waiting yet.
        if not missing and rank in self.awaited_at[total]:
            return WaitState((total, 0), is_waiting=False)
        if self.ranks[rank].operator.a2_form:
            return WaitState((total, 0), missing, missing or None)
        return WaitState(
            (total, 0), missing, self._may_be_unheard(total, missing) if state.slots_per_core > 1 else None
        )

    def _may_be_unheard(self, total: int, missing: frozenset[int]) -> frozenset[int]:
        """A core with two slots shows a missing peer, unless the peer beside it has not sent either."""
        if (total, missing) not in self._unheard:
            unsent = missing | {
                rank for rank in range(self.group.world_size) if self.total.get(rank, -1) < total
            }
            hidden = {
                rank
                for rank in unsent
                if (rank - 1) % self.group.world_size in unsent
                or (rank + 1) % self.group.world_size in unsent
            }
            # With no set flag at all, a rank that is behind is not proved, and still has not sent.
            behind = {rank for rank in unsent if rank in self.total}
            self._unheard[total, missing] = missing | hidden | behind
        return self._unheard[total, missing]

    def place(self, rank: int) -> Fact:
        window = self.ranks[rank]
        dispatches, combines = window.launches
        if window.stage is None:
            return Fact("mc2.at_counts", dispatches=dispatches, combines=combines)
        if self.states[rank].activity == "past its wait":
            return Fact("mc2.past_its_wait", stage=window.stage, launch=dispatches)
        return Fact("mc2.in_launch", stage=window.stage, launch=dispatches)

    def others(self, culprits: Collection[int]) -> list[Fact]:
        facts = whereabouts({rank: place for rank, place in self.places.items() if rank not in culprits}, 4)
        if not (proved := sorted(set(culprits) & set[int]().union(*self.awaited_at.values()))):
            return facts
        if self.first.operator.a2_form:
            return [*facts, Fact("mc2.tables_show", ranks=proved)]
        return [*facts, Fact("mc2.slots_show", ranks=proved)]

    def all_are(self, activity: str) -> bool:
        """Whether every rank is in the same launch, and does the same there."""
        is_level = len(set(self.total.values())) == 1 and not self.absent
        return is_level and all(state.activity == activity for state in self.states.values())


def wrong_rank_id(hang: WindowHang) -> Finding | None:
    """An operator that was given another rank's id writes into that rank's slots."""
    given = {
        rank: operator.rank
        for rank, window in hang.ranks.items()
        for operator in (window.dispatch, window.combine)
        if operator and operator.rank != operator.true_rank
    }
    if not given:
        return None
    facts = at_most(4, [Fact("mc2.wrong_rank_id", rank=rank, given=wrong) for rank, wrong in given.items()])
    stage = hang.ranks[min(given)].stage
    return hang.finding("parameter_mismatch", facts + hang.others(given), list(given), stage=stage)


def different_parameters(hang: WindowHang) -> Finding | None:
    """Ranks that disagree within one launch never finish it. The minority is wrong."""
    launches: dict[tuple[int, int], dict[int, tuple[Fact, ...]]] = defaultdict(dict)
    for rank, window in hang.ranks.items():
        for turn, operator in enumerate((window.dispatch, window.combine)):
            if operator:
                launches[turn, window.launches[turn]][rank] = (
                    Fact("mc2.experts", value=operator.experts),
                    Fact("mc2.world_size", value=operator.world_size),
                    Fact("mc2.global_batch", value=operator.global_batch),
                )
    given = next((given for _, given in sorted(launches.items()) if len(set(given.values())) > 1), None)
    if given is None:
        return None
    agreed = set.intersection(*map(set, given.values()))
    odd = {rank: [item for item in own if item not in agreed] for rank, own in given.items()}
    facts = whereabouts({rank: Fact("mc2.running_with", parameters=own) for rank, own in odd.items()}, 4)
    if not (culprits := minority(given)):
        return hang.finding("parameter_mismatch", [*facts, Fact("mc2.no_majority")])
    stage = hang.ranks[culprits[0]].stage
    return hang.finding("parameter_mismatch", facts + hang.others(culprits), culprits, stage=stage)


def counts_do_not_alternate(hang: WindowHang) -> Finding | None:
    """The counts show a rank's place only if each dispatch has its combine."""
    if all(window.stage for window in hang.ranks.values()):
        return None
    return hang.undecided(Fact("mc2.not_alternating"))


def stalled_rank(hang: WindowHang) -> Finding | None:
    """The waits end at a rank that left a file."""
    if not (culprits := hang.blamed.present):
        return None
    first = hang.ranks[culprits[0]]
    cores = {rank: hang.states[rank].cores for rank in culprits if hang.states[rank].cores}
    cause = "stuck_core" if cores else "stuck_rank"
    if first.launches[0] < max(window.launches[0] for window in hang.ranks.values()):
        cause = "execution_behind"
    facts = whereabouts({rank: hang.place(rank) for rank in culprits}, 3)
    facts += [Fact("mc2.cores_fell_behind", cores=own, rank=rank) for rank, own in cores.items()][:3]
    facts += hang.others(culprits) + hang.nothing_known()
    return hang.finding(cause, facts, culprits, cores=cores, stage=first.stage)


def all_past_their_wait(hang: WindowHang) -> Finding | None:
    """Only the A2 form of Combine records its end."""
    if not hang.all_are("past its wait"):
        return None
    if hang.first.operator.a2_form and hang.first.stage == "COMBINE":
        return hang.finding("healthy", [Fact("mc2.finished_combine", launch=hang.first.launches[1])])
    return hang.undecided(Fact("mc2.failed_in_last_stage"))


def all_wait_in_one_launch(hang: WindowHang) -> Finding | None:
    """No rank is behind. The layered form proves no wait."""
    if not hang.all_are("waiting") or hang.first.operator.layered:
        return None
    facts = [*hang.others(()), Fact("mc2.no_slot_shows")]
    return hang.finding("no_straggler", facts, stage=hang.first.stage, suspects=hang.blamed.suspects)


RULES = (
    contested_ranks,
    wrong_rank_id,
    different_parameters,
    counts_do_not_alternate,
    stalled_rank,
    rank_without_a_file,
    all_past_their_wait,
    all_wait_in_one_launch,
    no_culprit,
)
