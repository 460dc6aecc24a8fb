"""Copies of one weight that differ between the ranks which hold them."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from gedump.diagnosis.finding import Finding, Level, all_clear, note
from gedump.job.runs import Run
from gedump.records.facts import Fact
from gedump.records.history import CHECKSUM_ROW, PARTS, History
from gedump.records.setups import Setup, differing_names
from gedump.records.where import Process

if TYPE_CHECKING:
    from numpy.typing import NDArray

_MAX_SETTINGS = 3
_IDLE_ROUNDS = 2
"""The first updates may change nothing, since a warm-up begins at a rate of 0."""


@dataclass(kw_only=True)
class _Drift:
    """One weight in one group, at the first check at which its copies differ."""

    name: str
    size: int
    sums: dict[Process, int]
    file: str
    step: int
    equal_step: int | None
    was_ever_updated_alike: bool
    is_lasting: bool
    is_at_the_end: bool

    @property
    def odd_ranks(self) -> list[Process]:
        """Empty without a majority."""
        ((usual, count),) = Counter(self.sums.values()).most_common(1)
        return [who for who, own in self.sums.items() if own != usual] if 2 * count > len(self.sums) else []

    @property
    def is_one_value(self) -> bool:
        """Equal gradients leave the other values equal. A lone value that was never in step says nothing."""
        sums = set(self.sums.values())
        parts = [{(own >> 16 * part) & 0xFFFF for own in sums} for part in range(PARTS)]
        is_telling = self.size >= PARTS or self.was_ever_updated_alike
        return is_telling and len(sums) == 2 and sum(len(part) > 1 for part in parts) == 1

    @property
    def is_a_fault(self) -> bool:
        """After training, one rank may load a checkpoint. Some jobs average weights only now and then."""
        return self.is_one_value or (self.is_lasting and not self.is_at_the_end)


class _Group:
    """The checksums of the weights that some ranks all hold. A key is a round and a weight."""

    def __init__(self, ranks: tuple[int, ...], histories: Sequence[History], run: Run) -> None:
        self._ranks, self._histories, self._selection = ranks, histories, run.store.selection
        self._numbers: dict[str, int] = {}
        self._sizes: dict[str, int] = {}
        self._known: dict[int, NDArray[Any]] = {}
        self.compared: set[str] = set()

    def _numbers_in(self, history: History) -> NDArray[Any]:
        """For each of its weights and one more, the number in this group, or -1."""
        import numpy as np

        if id(weights := history.weights) not in self._known:
            numbers = [-1] * (len(weights.names) + 1)
            for at, name in enumerate(weights.names):
                if weights.holders[at] is self._ranks or weights.holders[at] == self._ranks:
                    numbers[at] = self._numbers.setdefault(name, len(self._numbers))
                    self._sizes[name] = weights.sizes[at]
            self._known[id(weights)] = np.array(numbers)
        return self._known[id(weights)]

    def _rows(self, history: History) -> tuple[NDArray[Any], NDArray[Any]]:
        """The keys in order, and their rows."""
        import numpy as np

        rows, known = np.frombuffer(history.checksums, CHECKSUM_ROW), self._numbers_in(history)
        numbers = known[np.minimum(rows["weight"], len(known) - 1)]
        is_wanted = numbers >= 0
        if self._selection:
            is_wanted &= np.array([self._selection.has_step(step) for step in rows["step"].tolist()], bool)
        keys = rows["round"].astype(np.uint64) << np.uint64(32) | numbers.astype(np.uint32)
        keys, first = np.unique(keys[is_wanted], return_index=True)
        return keys, rows[is_wanted][first]

    def drifts(self) -> list[_Drift]:
        """Each rank is held to one, whose history is neither cut early nor thinned more than the rest."""
        import numpy as np

        reference = sorted(self._histories, key=lambda history: history.steps)[len(self._histories) // 2]
        keys, rows = self._rows(reference)
        is_compared, differs = np.zeros(len(keys), bool), np.zeros(len(keys), bool)
        lasting: set[int] = set()
        for history in (history for history in self._histories if history is not reference):
            own_keys, own = self._rows(history)
            _, at, own_at = np.intersect1d(keys, own_keys, assume_unique=True, return_indices=True)
            is_compared[at] = True
            differs[at] |= (own_differs := rows["sum"][at] != own["sum"][own_at])
            if own_differs.any():  # Each rank's own last check counts, since it may have fewer.
                latest = dict(zip(keys[at].astype(np.uint32).tolist(), own_differs.tolist(), strict=True))
                lasting.update(number for number, is_odd in latest.items() if is_odd)
        names, numbers = list(self._numbers), keys.astype(np.uint32)
        self.compared = {names[number] for number in np.unique(numbers[is_compared]).tolist()}
        found = {}
        for number in np.unique(numbers[differs]).tolist():
            checks = np.flatnonzero(is_compared & (numbers == number))
            first = int(differs[checks].argmax())
            row, equal = rows[checks[first]], rows[checks[first - 1]] if first else None
            found[int(keys[checks[first]])] = _Drift(
                name=names[number],
                size=self._sizes[names[number]],
                sums={},
                file=reference.file.path,
                step=int(row["step"]),
                equal_step=None if equal is None else int(equal["step"]),
                was_ever_updated_alike=_was_updated(rows[checks[:first]]),
                is_lasting=number in lasting,
                is_at_the_end=any(history.final_round == row["round"] for history in self._histories),
            )
        self._add_sums(found)
        return [drift for _, drift in sorted(found.items())]

    def _add_sums(self, drifts: dict[int, _Drift]) -> None:
        import numpy as np

        for history in self._histories if drifts else ():
            keys, rows = self._rows(history)
            is_wanted, who = np.isin(keys, np.array(list(drifts), np.uint64)), history.process
            for key, own in zip(keys[is_wanted].tolist(), rows["sum"][is_wanted].tolist(), strict=True):
                drifts[key].sums[who] = own


def _was_updated(equal: NDArray[Any]) -> bool:
    """Whether a weight had an update before the last of these checks."""
    return len(equal) > 0 and bool(equal["round"][-1] > _IDLE_ROUNDS or equal["sum"][0] != equal["sum"][-1])


def _holders(histories: Sequence[History]) -> dict[tuple[int, ...], list[History]]:
    groups = defaultdict(list)
    for history in histories:
        for ranks in {id(ranks): ranks for ranks in history.weights.holders}.values():
            if history.where.rank in ranks:
                groups[ranks].append(history)
    return {ranks: own for ranks, own in groups.items() if len(own) > 1}


def replica_drift(run: Run) -> Iterator[Finding]:
    histories = [
        history for history in run.of(History) if history.checksums and history.where.rank is not None
    ]
    drifts: list[_Drift] = []
    compared: set[str] = set()
    for ranks, holders in _holders(histories).items():
        group = _Group(ranks, holders, run)
        drifts += group.drifts()
        compared |= group.compared
    if faults := [drift for drift in drifts if drift.is_a_fault]:
        yield _finding(min(faults, key=lambda drift: drift.step), faults, len(compared), run)
    elif drifts:
        first = min(drifts, key=lambda drift: drift.step)
        if first.is_at_the_end:
            yield note(Fact("replicas.at_the_end", name=first.name, who=first.odd_ranks or list(first.sums)))
        else:
            yield note(Fact("replicas.passing", name=first.name, step=first.step))
    elif compared:
        yield all_clear(Fact("replicas.equal", count=len(compared)))
    elif len(histories) > 1:
        yield note(Fact("replicas.none_known"))


def _finding(drift: _Drift, faults: Sequence[_Drift], compared: int, run: Run) -> Finding:
    odd, holders = drift.odd_ranks, list(drift.sums)
    now = (
        Fact("replicas.after_the_last_step")
        if drift.is_at_the_end
        else Fact("replicas.step", step=drift.step)
    )
    if drift.equal_step is None:
        when = Fact("replicas.from_the_start", now=now)
    else:
        when = Fact("replicas.between", step=drift.equal_step, now=now)
    facts = [Fact("replicas.differ", when=when), *_sides(odd, holders), *_kind(drift)]
    if len(names := {item.name for item in faults}) > 1:
        facts.append(Fact("replicas.extent", count=len(names), total=compared))
    if not drift.is_lasting:
        facts.append(Fact("replicas.equal_again"))
    finding = Finding(
        cause="replica_drift",
        level=Level.BAD_VALUE,
        headline=Fact("replicas.replica_drift", name=drift.name, who=odd, now=now),
        certainty="shown" if odd else "unknown",
        facts=[*facts, *_settings(holders, run)],
        culprits=odd,
        file=drift.file,
        step=drift.equal_step + 1 if odd and drift.equal_step is not None else drift.step,
    )
    if len(holders) == 2 or (drift.is_one_value and not odd):
        finding.suspects = holders
    if not (odd or drift.is_one_value or (finding.suspects and drift.was_ever_updated_alike)):
        finding.answer = Fact("replicas.no_rank")
    return finding


def _sides(odd: list[Process], holders: list[Process]) -> Iterator[Fact]:
    if odd:
        yield Fact("replicas.majority", who=[who for who in holders if who not in odd], odd=odd)
    else:
        yield Fact("replicas.no_majority", who=holders)


def _kind(drift: _Drift) -> list[Fact]:
    if drift.is_one_value:
        return [Fact("replicas.one_value"), Fact("replicas.test_the_device")]
    if drift.was_ever_updated_alike:
        return [Fact("replicas.many_values"), Fact("replicas.find_the_step")]
    return [Fact("replicas.never_synchronised"), Fact("replicas.check_the_reduction")]


def _settings(holders: Sequence[Process], run: Run) -> Iterator[Fact]:
    """Seeds differ by design. Another learning rate makes copies differ."""
    ranks = {who.rank for who in holders}
    states = sorted((setup.state for setup in run.of(Setup)), key=lambda state: state.written)
    latest = {
        state.rank: state.training
        for state in states
        if state.rank in ranks and "optimizer" in state.training
    }
    if not run.age and (names := [name for name in differing_names(latest.values()) if name != "seed"]):
        yield Fact("replicas.settings_differ", names=names[:_MAX_SETTINGS])
