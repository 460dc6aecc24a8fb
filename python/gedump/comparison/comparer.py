"""Pairs the tensors of two runs, measures each pair, and finds the first that diverges."""

from __future__ import annotations

import os
from collections import defaultdict
from collections.abc import Iterator, Sequence

from gedump.comparison.coverage import Coverage
from gedump.comparison.difference import Difference, difference_of
from gedump.comparison.judge import Judge, Limits, Suspect
from gedump.comparison.metrics import Measured, compared, compared_by_statistics, measure
from gedump.comparison.step_pairs import Side, contents, match_steps, surplus_runs
from gedump.comparison.tensor_pairs import Pair, Pairing, why_not_comparable
from gedump.comparison.tensors import ComparedTensor, Skipped
from gedump.records.dtypes import dtype_named
from gedump.records.facts import Fact, at_most
from gedump.storage.batch import Progress, ReadError, batches

_INEXACT, _NAN_ON_BOTH, _PADDING = (
    Fact("compare.inexact"),
    Fact("compare.nan_on_both"),
    Fact("compare.padding"),
)
_STATISTICS, _CHECKSUMS = Fact("compare.statistics"), Fact("compare.checksums")


def _how_far(suspect: Suspect) -> tuple[bool, int, int]:
    """Hosts' clocks differ, so devices are compared by how far they had come."""
    return suspect.cause == "drift", suspect.tensor.step or 0, suspect.tensor.position


def _problems_of(side: Side) -> list[Fact]:
    store = side.store
    if store.steps or store.problems:
        return store.problems
    if store.selection:
        return [Fact("files.nothing_left", file=side.root, selection=str(store.selection))]
    return [Fact("compare.no_operators", file=side.root)]


class Comparer:
    def __init__(self, mine: Side, golden: Side, *, limits: Limits, all_metrics: bool) -> None:
        self.mine, self.golden, self.limits, self.all_metrics = mine, golden, limits, all_metrics
        self.judge = Judge(limits)
        self.tensors: list[ComparedTensor] = []
        self.skipped: list[Skipped] = []
        self.difference: Difference | None = None
        self.problems = _problems_of(mine) + _problems_of(golden)
        self._remarks: dict[Fact, list[ComparedTensor]] = defaultdict(list)
        self._coverage: dict[tuple[str, int | None], Coverage] = defaultdict(Coverage)

    def run(self, progress: Progress | None) -> None:
        if not (self.mine.store.steps and self.golden.store.steps):
            return
        self.problems += surplus_runs(self.mine, self.golden)
        suspect = min(self._suspects(progress), key=_how_far, default=None)
        self.skipped.sort(key=lambda one: (one.item.mine is None, one.item.step or 0, one.item.position))
        if suspect is None:
            self.problems += [
                Fact("files.message", file=self.mine.root, message=gap) for gap in self._gaps()[:3]
            ]
            return
        key = suspect.tensor.step_key
        in_step = [tensor for tensor in self.tensors if tensor.step_key == key]
        skipped = [item for item, _ in self.skipped if item.mine and item.step_key == key]
        self.difference = difference_of(suspect, in_step, skipped, self.limits)

    @property
    def notes(self) -> list[Fact]:
        notes = at_most(
            6, list(dict.fromkeys(self.mine.store.notes + self.golden.store.notes + self.judge.notes))
        )
        for remark, tensors in self._remarks.items():
            if remark in (_PADDING, _INEXACT):
                tensors = [tensor for tensor in tensors if tensor.diverges == (remark is _PADDING)]
            if tensors:
                notes.append(
                    Fact("compare.remark", remark=remark, count=len(tensors), operator=tensors[0].op_name)
                )
        return notes

    def _suspects(self, progress: Progress | None) -> Iterator[Suspect]:
        sides = self.mine, self.golden
        are_single = all(side.store.executions == 1 and not os.path.isdir(side.root) for side in sides)
        done, total = 0, self.mine.store.executions
        for match in match_steps(*sides):
            pairing, first = Pairing(match, self.problems, any_name=are_single), len(self.tensors)
            for batch in batches(pairing.mine.executions):
                self._measure([pair for execution in batch for pair in pairing.pairs_of(execution)])
                done += len(batch)
                if progress:
                    progress(done, total)
            self.skipped += pairing.leftovers()
            tensors = self.tensors[first:]
            if match.device:
                self._coverage[match.device].add(pairing, tensors)
            if tensors and (suspect := self.judge.suspect_in(tensors, pairing)):
                yield suspect

    def _measure(self, pairs: Sequence[Pair]) -> None:
        comparable = []
        for pair in pairs:
            if not pair.mine.size and not pair.golden.size:
                continue  # An optional input that is left out, or an empty tensor.
            if found := why_not_comparable(pair):
                self.skipped.append(found)
            else:
                comparable.append(pair)
        results = measure([pair for pair in comparable if pair.has_values], self.all_metrics)
        for pair in comparable:
            if pair.has_values:
                self._add(pair, next(results))
            else:
                self._add_statistics(pair)

    def _add_statistics(self, pair: Pair) -> None:
        tensor = compared_by_statistics(pair)
        if tensor is None:
            self.skipped.append(pair.skipped("no_data", Fact("compare.no_statistics")))
            return
        self.tensors.append(tensor)
        checksums = {pair.mine.checksum, pair.golden.checksum}
        if "" in checksums or pair.mine.dtype != pair.golden.dtype:
            self._remarks[_STATISTICS].append(tensor)
        elif len(checksums) > 1:
            self._remarks[_CHECKSUMS].append(tensor)

    def _add(self, pair: Pair, result: Measured | ReadError) -> None:
        if isinstance(result, ReadError):
            file, path = pair.mine.path, pair.golden.path
            self.problems.append(
                Fact("compare.unreadable_pair", file=file, path=path, message=result.message)
            )
            return
        if not result.distance:
            self.skipped.append(pair.skipped("shape", Fact("files.message", message=result.mismatch or "")))
            return
        tensor = compared(pair, result.distance)
        self.tensors.append(tensor)
        if result.distance.nan_on_both:
            self._remarks[_NAN_ON_BOTH].append(tensor)
        if result.padding_unknown:
            self._remarks[_PADDING].append(tensor)
        if tensor.max_absolute_error and not dtype_named(pair.mine.dtype).is_float:
            self._remarks[_INEXACT].append(tensor)

    def _gaps(self) -> list[Fact]:
        """Why the lack of a divergence is no all-clear."""
        misfits = [one for one in self.skipped if one.item.kind in ("shape", "dtype", "no_data")]
        if not self.tensors and misfits:
            return [Fact("compare.nothing_fits", operator=misfits[0].item.op_name, reason=misfits[0].reason)]
        if not self.tensors:
            return [Fact("compare.nothing_paired", mine=contents(self.mine), golden=contents(self.golden))]
        if self.problems:
            return []
        gaps = [
            Fact("compare.misfit", operator=item.op_name, role=item.role, index=item.index, reason=reason)
            for item, reason in misfits
            if item.kind == "shape"
        ]
        for (host, device), coverage in self._coverage.items():
            if gap := coverage.gap():
                is_alone = len(self._coverage) == 1
                gaps.append(gap if is_alone else Fact("compare.on_device", host=host, device=device, gap=gap))
        return gaps
