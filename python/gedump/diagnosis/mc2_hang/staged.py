"""Staged kernels such as MegaMoe, whose cores record the stage that they enter."""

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
from gedump.records.facts import Fact, at_most
from gedump.records.mc2 import StageState
from gedump.records.where import Process

_PAST_ALL_STAGES = 1 << 16


def _first_of_each_core(progress: StageState, missing: list[int]) -> list[int]:
    """A core that waits for one peer has not signalled the later ones, which therefore cannot answer."""
    cores = progress.serial_cores
    return list({rank % cores: rank for rank in reversed(missing)}.values()) if cores else missing


class StagedHang(Mc2Hang):
    def __init__(self, group: ExpertGroup, processes: dict[int, Process]) -> None:
        super().__init__(group, processes)
        self.ranks = {rank: item.progress for rank, item in sorted(group.ranked.items()) if item.progress}
        self.execution = {rank: group.ranked[rank].execution for rank in self.ranks}
        self.latest = max(self.execution.values())
        self.position = {rank: self._position(rank) for rank in self.ranks}
        blank = {rank for rank in self.having("unknown") if self.execution[rank] == self.latest}
        self.unreadable |= blank
        # A rank with only masked tokens sends a row of zeros, even to itself.
        self.idle = {rank for rank, item in self.ranks.items() if rank in (item.waits_for or ())}
        states = {rank: self._wait_state(rank) for rank in self.ranks if rank not in blank}
        self.blamed = RankWaits(states, group.world_size).blame()
        self.waits = {rank: self._shown_waits(state) for rank, state in states.items() if state.is_waiting}

    def having(self, *activities: str) -> list[int]:
        return [rank for rank, progress in self.ranks.items() if progress.activity in activities]

    def _position(self, rank: int) -> tuple[int, int]:
        progress = self.ranks[rank]
        if progress.activity in ("finished", "unknown") or not progress.has_table:
            return self.execution[rank], _PAST_ALL_STAGES
        return self.execution[rank], progress.stage

    def _wait_state(self, rank: int) -> WaitState:
        progress, here = self.ranks[rank], self.position[rank]
        if progress.activity in ("working", "finished"):
            is_stuck = bool(progress.cores) and self.execution[rank] == self.latest
            return WaitState(here, is_stuck=is_stuck, is_waiting=False)
        if not progress.has_table and progress.cores:
            # Without the stages' meaning, cores that lag may as well be waiting.
            return WaitState(here, is_stuck=sum(bool(item.cores) for item in self.ranks.values()) == 1)
        if progress.waits_for is None:
            return WaitState(here)
        missing = [peer for peer in progress.waits_for if peer != rank]
        if progress.waits_for_tokens:
            senders = [peer for peer in missing if peer in self.ranks and peer not in self.idle]
            awaited = [peer for peer in senders if self.position[peer] <= here]
        else:
            awaited = [peer for peer in _first_of_each_core(progress, progress.waits_for) if peer != rank]
        return WaitState(here, frozenset(awaited), frozenset(missing))

    def _shown_waits(self, state: WaitState) -> set[int]:
        return set(state.awaited or self.absent & (state.unheard or set()))

    def stage(self, rank: int) -> str | None:
        progress = self.ranks[rank]
        return None if progress.activity == "unknown" else progress.stage_name

    def place(self, rank: int) -> Fact:
        return Fact("mc2.in_stage", stage=self.stage(rank), execution=self.execution[rank])

    def others(self, culprits: Collection[int]) -> list[Fact]:
        groups = defaultdict(list)
        for rank in sorted(self.ranks.keys() - set(culprits)):
            groups[self.execution[rank], self.ranks[rank].stage, self.ranks[rank].activity].append(rank)
        has_executions = len(set(self.execution.values())) > 1
        facts = []
        for (execution, _, activity), ranks in sorted(groups.items()):
            if activity != "waiting":
                facts.append(Fact("mc2.ranks_are", ranks=ranks, place=self.place(ranks[0])))
                continue
            awaited = {peer for rank in ranks for peer in self.waits.get(rank, ())}
            late = Fact("mc2.not_arrived", ranks=sorted(awaited)) if awaited and culprits else None
            shown = execution if has_executions else None
            facts.append(
                Fact("mc2.ranks_wait", ranks=ranks, stage=self.stage(ranks[0]), execution=shown, late=late)
            )
        return at_most(4, facts)


def all_finished(hang: StagedHang) -> Finding | None:
    """Only an end that every rank has recorded is an all-clear."""
    if len(hang.having("finished")) < len(hang.ranks):
        return None
    if len(set(hang.execution.values())) > 1:
        return hang.undecided(Fact("mc2.counts_differ"))
    if hang.absent:
        return hang.undecided(Fact("mc2.present_ranks_finished"))
    if any(progress.stage_name != "COMPLETE" for progress in hang.ranks.values()):
        return hang.undecided(Fact("mc2.failed_in_last_stage"))
    return hang.finding("healthy", [Fact("mc2.finished_execution", execution=hang.latest)])


def another_rank_at_work(hang: StagedHang) -> Finding | None:
    """A rank that seems to wait is blamed by its number alone, which a rank at work puts in doubt."""
    culprits = set(hang.blamed.present)
    at_work = sorted(set(hang.having("working")) - culprits)
    if not at_work or culprits.isdisjoint(hang.having("waiting")):
        return None
    return hang.undecided(Fact("mc2.seems_stalled", ranks=at_work))


def shifted_ranks(hang: StagedHang) -> Finding | None:
    """A rank that is itself in a wait is singled out by its number alone, so that number must be right."""
    culprits = hang.blamed.present
    if hang.waits.keys().isdisjoint(culprits) or not (hang.group.may_be_shifted or _hosts_disagree(hang)):
        return None
    return hang.finding("undecided", [Fact("mc2.shifted", ranks=culprits), *whereabouts(hang.places)])


def _hosts_disagree(hang: StagedHang) -> bool:
    """Hosts that wait for different ranks may belong to different groups, if their ranks are only assumed."""
    awaited: dict[str, set[int]] = defaultdict(set)
    for rank, peers in hang.waits.items():
        awaited[hang.group.ranked[rank].where.root].update(peers)
    differing = [peers for peers in awaited.values() if peers]
    return hang.group.rank_source == "assumed" and bool(differing) and not set.intersection(*differing)


def stalled_rank(hang: StagedHang) -> Finding | None:
    """The waits end at a rank that left a file, or the group has one rank and that is at work."""
    culprits = hang.blamed.present or (hang.having("working") if hang.group.world_size == 1 else [])
    if not culprits:
        return None
    cores = {rank: hang.ranks[rank].cores for rank in culprits if hang.ranks[rank].cores}
    cause, facts = "stuck_core" if cores else "stuck_rank", []
    if behind := [rank for rank in culprits if hang.execution[rank] < hang.latest]:
        cause, facts = "execution_behind", [Fact("mc2.not_begun", ranks=behind, execution=hang.latest)]
    facts += at_most(4, [_reason(hang, rank, is_named=len(culprits) > 1) for rank in culprits])
    facts += hang.others(culprits) + hang.nothing_known()
    earliest = min(culprits, key=hang.position.__getitem__)
    if not hang.ranks[earliest].has_table:
        facts.append(Fact("mc2.unknown_stages"))
    return hang.finding(cause, facts, culprits, cores=cores, stage=hang.stage(earliest))


def _reason(hang: StagedHang, rank: int, *, is_named: bool) -> Fact:
    progress = hang.ranks[rank]
    if progress.reason:
        return Fact("mc2.on_rank", rank=rank, reason=progress.reason) if is_named else progress.reason
    if progress.activity == "waiting" and progress.waits_for is not None:
        return Fact("mc2.peers_have_arrived", rank=rank, place=hang.place(rank))
    return Fact("mc2.core_not_shown", rank=rank, place=hang.place(rank))


def all_wait_in_one_stage(hang: StagedHang) -> Finding | None:
    """No rank is behind, so a link has failed."""
    first = next(iter(hang.ranks.values()))
    all_wait = first.has_table and len(hang.having("waiting", "working or waiting")) == hang.group.world_size
    if not all_wait or len(set(hang.position.values())) > 1:
        return None
    facts = hang.others(()) + ([Fact("mc2.writes_lost")] if any(hang.waits.values()) else [])
    return hang.finding("no_straggler", facts, stage=first.stage_name, suspects=hang.blamed.suspects)


RULES = (
    contested_ranks,
    all_finished,
    another_rank_at_work,
    shifted_ranks,
    stalled_rank,
    rank_without_a_file,
    all_wait_in_one_stage,
    no_culprit,
)
