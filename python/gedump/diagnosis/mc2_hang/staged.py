"""Diagnoses a staged kernel such as MegaMoe by following who waits for whom."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Mapping

from gedump.diagnosis.findings import IncidentKind
from gedump.diagnosis.mc2_hang.blame import Launch, WaitState
from gedump.diagnosis.mc2_hang.verdict import (
    FAILED_IN_LAST_STAGE,
    Verdict,
    blame_absent,
    nothing_known,
    undecided,
)
from gedump.records.mc2 import RankState, StageState
from gedump.wording import abridged, listed

_PAST_ALL_STAGES = 1 << 16


def _first_of_each_core(progress: StageState, missing: list[int]) -> list[int]:
    """A core that waits for one peer has not signalled the later ones, which therefore cannot answer."""
    cores = progress.serial_cores
    return list({rank % cores: rank for rank in reversed(missing)}.values()) if cores else missing


class StagedDiagnosis:
    def __init__(self, states: Mapping[int, RankState], world_size: int, unreadable: Collection[int]) -> None:
        self.ranks = {rank: item.progress for rank, item in sorted(states.items()) if item.progress}
        self.execution = {rank: states[rank].execution for rank in self.ranks}
        self.latest = max(self.execution.values())
        self.absent = set(range(world_size)) - self.ranks.keys()
        self.position = {rank: self._position(rank) for rank in self.ranks}
        blank = {rank for rank in self._having("unknown") if self.execution[rank] == self.latest}
        self.unreadable = {*unreadable, *blank}
        # A rank with only masked tokens sends a row of zeros, even to itself.
        self.idle = {rank for rank, item in self.ranks.items() if rank in (item.waits_for or ())}
        stances = {rank: self._stance(rank) for rank in self.ranks if rank not in blank}
        self.launch = Launch(stances, world_size)
        self.waits = {
            rank: self._shown_waits(stance) for rank, stance in stances.items() if stance.is_waiting
        }

    def _having(self, *activities: str) -> list[int]:
        return [rank for rank, progress in self.ranks.items() if progress.activity in activities]

    def _position(self, rank: int) -> tuple[int, int]:
        progress = self.ranks[rank]
        if progress.activity in ("finished", "unknown") or not progress.has_table:
            return self.execution[rank], _PAST_ALL_STAGES
        return self.execution[rank], progress.stage

    def _stance(self, rank: int) -> WaitState:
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

    def _shown_waits(self, stance: WaitState) -> set[int]:
        return set(stance.awaited or self.absent & (stance.unheard or set()))

    def places(self) -> dict[int, str]:
        return {rank: self._place(rank) for rank in self.ranks}

    def _place(self, rank: int) -> str:
        progress = self.ranks[rank]
        stage = "an unknown stage" if progress.activity == "unknown" else progress.stage_name
        return f"in {stage} of execution {self.execution[rank]}"

    def verdict(self) -> Verdict:
        if len(self._having("finished")) == len(self.ranks):
            return self._all_finished()
        blamed = self.launch.blame()
        # One that seems to wait is blamed by its number alone, which a rank at work puts in doubt.
        at_work = set(self._having("working")) - set(blamed.present)
        if at_work and set(blamed.present) & set(self._having("waiting")):
            why = f"{listed('rank', at_work, 'seems', 'seem')} stalled, but others wait for another rank"
            return undecided(why, self.places(), self.absent, [])
        if blamed.present:
            return self._blame(blamed.present)
        if blamed.absent:
            evidence = self._waiters(set(blamed.absent)) + nothing_known(self.absent - set(blamed.absent))
            return blame_absent(blamed.absent, self.unreadable, evidence)
        if len(self.ranks) == 1 and not self.absent and self._having("working"):
            return self._blame(list(self.ranks))
        first = next(iter(self.ranks.values()))
        all_wait = first.has_table and len(self._having("waiting", "working or waiting")) == len(self.ranks)
        if self.absent or not all_wait or len(set(self.position.values())) > 1:
            return undecided("the files show no culprit", self.places(), self.absent, blamed.suspects)
        evidence = self._waiters(set())
        if any(self.waits.values()):
            evidence.append("the ranks wait for each other, so writes between ranks may have been lost")
        return Verdict("no_straggler", evidence, stage=first.stage_name, suspects=blamed.suspects)

    def _all_finished(self) -> Verdict:
        if len(set(self.execution.values())) > 1:
            why = "no rank waits, yet their launch counts differ"
        elif self.absent:
            why = "every rank that left a file has finished"
        elif all(progress.stage_name == "COMPLETE" for progress in self.ranks.values()):
            return Verdict("healthy", [f"every rank finished execution {self.latest}"])
        else:
            why = FAILED_IN_LAST_STAGE
        return undecided(why, self.places(), self.absent, [])

    def _blame(self, culprits: list[int]) -> Verdict:
        culprits = sorted(culprits)
        earliest = min(culprits, key=self.position.__getitem__)
        cores = {rank: self.ranks[rank].cores for rank in culprits if self.ranks[rank].cores}
        kind: IncidentKind = "stuck_core" if cores else "stuck_rank"
        evidence = []
        if self.execution[earliest] < self.latest:
            kind = "execution_behind"
            behind = [rank for rank in culprits if self.execution[rank] < self.latest]
            evidence.append(f"{listed('rank', behind, 'has', 'have')} not begun execution {self.latest}")
        reasons = [self._reason(rank, named=len(culprits) > 1) for rank in culprits]
        evidence += abridged(reasons, 4) + self._waiters(set(culprits))
        evidence += nothing_known(self.absent)
        if not self.ranks[earliest].has_table:
            evidence.append("this operator's stages are not known, so the verdict is only a hint")
        stage = None if self.ranks[earliest].activity == "unknown" else self.ranks[earliest].stage_name
        return Verdict(kind, evidence, culprits, cores, stage)

    def _reason(self, rank: int, named: bool) -> str:
        progress = self.ranks[rank]
        if progress.reason:
            return f"on rank {rank}, {progress.reason}" if named else progress.reason
        if progress.activity == "waiting" and progress.waits_for is not None:
            return f"rank {rank} is {self._place(rank)}, although all its peers have arrived there"
        return f"rank {rank} is {self._place(rank)}, and its file does not show which core is stuck"

    def _waiters(self, culprits: set[int]) -> list[str]:
        groups = defaultdict(list)
        for rank in self.ranks.keys() - culprits:
            groups[self.execution[rank], self.ranks[rank].stage, self.ranks[rank].activity].append(rank)
        lines = []
        for (execution, _, activity), ranks in sorted(groups.items()):
            if activity != "waiting":
                lines.append(f"{listed('rank', ranks, 'is', 'are')} {self._place(ranks[0])}")
                continue
            line = f"{listed('rank', ranks, 'waits', 'wait')} in {self.ranks[ranks[0]].stage_name}"
            if len(set(self.execution.values())) > 1:
                line += f" of execution {execution}"
            targets = set().union(*(self.waits.get(rank, ()) for rank in ranks))
            if targets and culprits:
                line += f", and {listed('rank', targets, 'has', 'have')} not arrived"
            lines.append(line)
        return abridged(lines, 4)
