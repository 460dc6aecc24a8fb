"""Diagnoses Dispatch and Combine from launch counts, slots and timeout tables."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Collection, Mapping

from gedump.diagnosis.findings import IncidentKind
from gedump.diagnosis.mc2_hang.blame import Launch, WaitState
from gedump.diagnosis.mc2_hang.verdict import (
    FAILED_IN_LAST_STAGE,
    Verdict,
    blame_absent,
    nothing_known,
    undecided,
    whereabouts,
)
from gedump.records.mc2 import RankState
from gedump.wording import abridged, listed

_PARAMETERS = {"experts": "expert count", "world_size": "world size", "global_batch": "global batch"}


class WindowDiagnosis:
    def __init__(self, states: Mapping[int, RankState], world_size: int, unreadable: Collection[int]) -> None:
        self.ranks = {rank: item.window for rank, item in sorted(states.items()) if item.window}
        self.states = {rank: item.window_state for rank, item in states.items() if item.window_state}
        self.world_size, self.unreadable = world_size, unreadable
        self.absent = set(range(world_size)) - self.ranks.keys()
        self.total = {rank: sum(window.launches) for rank, window in self.ranks.items()}
        self.waits = {rank: set(state.missing) for rank, state in self.states.items()}
        self.awaited_at: dict[int, set[int]] = defaultdict(set)
        for rank, missing in self.waits.items():
            self.awaited_at[self.total[rank]] |= missing
        self._unheard: dict[tuple[int, frozenset[int]], frozenset[int]] = {}

    def _stance(self, rank: int) -> WaitState:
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
            unsent = missing | {rank for rank in range(self.world_size) if self.total.get(rank, -1) < total}
            hidden = {
                rank
                for rank in unsent
                if (rank - 1) % self.world_size in unsent or (rank + 1) % self.world_size in unsent
            }
            # With no set flag at all, a rank that is behind is not proved, and still has not sent.
            behind = {rank for rank in unsent if rank in self.total}
            self._unheard[total, missing] = missing | hidden | behind
        return self._unheard[total, missing]

    def places(self) -> dict[int, str]:
        return {rank: self._place(rank) for rank in self.ranks}

    def _place(self, rank: int) -> str:
        window = self.ranks[rank]
        dispatches, combines = window.launches
        if window.stage is None:
            return f"at {dispatches} dispatches and {combines} combines"
        is_over = self.states[rank].activity == "past its wait"
        return f"in {window.stage} {dispatches}" + (", past its wait" if is_over else "")

    def verdict(self) -> Verdict:
        if mismatch := self._blame_rank_ids() or self._blame_parameters():
            return mismatch
        if any(window.stage is None for window in self.ranks.values()):
            why = "dispatch and combine do not alternate, so launch counts do not show where ranks are"
            return undecided(why, self.places(), self.absent, [])
        blamed = Launch({rank: self._stance(rank) for rank in self.ranks}, self.world_size).blame()
        if blamed.present:
            return self._blame(blamed.present)
        if blamed.absent:
            return blame_absent(blamed.absent, self.unreadable, self._others(blamed.absent))
        return self._blame_nobody(blamed.suspects)

    def _blame_nobody(self, suspects: list[int]) -> Verdict:
        first = next(iter(self.ranks.values()))
        activities = {state.activity for state in self.states.values()}
        is_level = len(set(self.total.values())) == 1 and not self.absent
        why = "the files show no culprit"
        if is_level and activities == {"past its wait"}:
            if first.operator.a2_form and first.stage == "COMBINE":
                return Verdict("healthy", [f"every rank finished combine {first.launches[1]}"])
            why = FAILED_IN_LAST_STAGE
        elif is_level and activities == {"waiting"} and not first.operator.layered:
            why = "no slot or timeout table shows a culprit: a link failed, or a rank stopped while sending"
            return Verdict("no_straggler", [*self._others([]), why], stage=first.stage, suspects=suspects)
        return undecided(why, self.places(), self.absent, suspects)

    def _others(self, culprits: Collection[int]) -> list[str]:
        lines = whereabouts({rank: place for rank, place in self.places().items() if rank not in culprits}, 4)
        if proved := set(culprits) & set[int]().union(*self.awaited_at.values()):
            a2_form = next(iter(self.ranks.values())).operator.a2_form
            proof = "timeout tables" if a2_form else "dispatch slots"
            lines.append(f"their {proof} show that {listed('rank', proved, 'has', 'have')} not arrived")
        return lines

    def _blame_rank_ids(self) -> Verdict | None:
        given = {
            rank: operator.rank
            for rank, window in self.ranks.items()
            for operator in (window.dispatch, window.combine)
            if operator and operator.rank != operator.true_rank
        }
        if not given:
            return None
        lines = [f"rank {rank} was given ep_rank_id {wrong}" for rank, wrong in given.items()]
        stage = self.ranks[min(given)].stage
        return Verdict(
            "parameter_mismatch", abridged(lines, 4) + self._others(given), list(given), stage=stage
        )

    def _blame_parameters(self) -> Verdict | None:
        launches: dict[tuple[int, int], dict[int, tuple[int, ...]]] = defaultdict(dict)
        for rank, window in self.ranks.items():
            for turn, operator in enumerate((window.dispatch, window.combine)):
                if operator:
                    parameters = tuple(getattr(operator, field) for field in _PARAMETERS)
                    launches[turn, window.launches[turn]][rank] = parameters
        given = next((given for _, given in sorted(launches.items()) if len(set(given.values())) > 1), None)
        if given is None:
            return None
        (usual, votes), (_, runner_up), *_ = Counter(given.values()).most_common()
        evidence = whereabouts(_differences(given), 4)
        if runner_up == votes:
            return Verdict("parameter_mismatch", [*evidence, "no majority tells which is right"])
        culprits = [rank for rank, values in given.items() if values != usual]
        stage = self.ranks[culprits[0]].stage
        return Verdict("parameter_mismatch", evidence + self._others(culprits), culprits, stage=stage)

    def _blame(self, culprits: list[int]) -> Verdict:
        first = self.ranks[culprits[0]]
        cores = {rank: self.states[rank].cores for rank in culprits if self.states[rank].cores}
        kind: IncidentKind = "stuck_core" if cores else "stuck_rank"
        if first.launches[0] < max(window.launches[0] for window in self.ranks.values()):
            kind = "execution_behind"
        evidence = whereabouts({rank: self._place(rank) for rank in culprits}, 3)
        evidence += [
            f"{listed('core', lagging)} of rank {rank} fell behind the other cores"
            for rank, lagging in cores.items()
        ][:3]
        evidence += self._others(culprits) + nothing_known(self.absent)
        return Verdict(kind, evidence, culprits, cores, first.stage)


def _differences(given: Mapping[int, tuple[int, ...]]) -> dict[int, str]:
    """For each rank, its values of the parameters on which the ranks disagree."""
    odd = [
        (at, name)
        for at, name in enumerate(_PARAMETERS.values())
        if len({values[at] for values in given.values()}) > 1
    ]
    return {
        rank: "running with " + ", ".join(f"{name} {values[at]}" for at, name in odd)
        for rank, values in given.items()
    }
