"""Pairs the tensors of two runs, measures each pair, and finds the first that diverges."""

from __future__ import annotations

import os
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import NamedTuple

from gedump.comparison.coverage import Coverage
from gedump.comparison.difference import Difference, difference_of
from gedump.comparison.judge import Judge, Limits, Suspect
from gedump.comparison.metrics import Measured, by_statistics, by_values, measure
from gedump.comparison.notes import Notes
from gedump.comparison.operator_pairs import Placed
from gedump.comparison.pair import Pair, why_not_comparable
from gedump.comparison.readings import ComparedStep, Reading
from gedump.comparison.step_pairs import Device, Side, contents, match_steps, surplus_runs
from gedump.comparison.tensor_pairs import Pairing
from gedump.comparison.tensors import ComparedTensor, Order, Skipped
from gedump.job.shards import Shards
from gedump.records.facts import Fact, at_most
from gedump.storage.batch import Progress, ReadError, batches


class _Found(NamedTuple):
    suspect: Suspect
    step: ComparedStep

    def how_far(self) -> tuple[bool, Order]:
        """Hosts' clocks differ, so devices are compared by how far they had come."""
        return self.suspect.cause == "drift", (self.step.earlier, self.suspect.tensor.place)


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
        self.top1_shares: list[float] = []
        self.tensors: list[ComparedTensor] = []
        self.skipped: list[Skipped] = []
        self.difference: Difference | None = None
        self.problems = _problems_of(mine) + _problems_of(golden)
        self.notes = at_most(6, list(dict.fromkeys(mine.store.notes + golden.store.notes)))
        self._coverage: dict[Device, Coverage] = defaultdict(Coverage)
        self._notes = Notes()

    def run(self, step_offset: int, progress: Progress | None) -> None:
        if not (self.mine.store.steps and self.golden.store.steps):
            return
        self.problems += surplus_runs(self.mine, self.golden)
        found = min(self._suspects(step_offset, progress), key=_Found.how_far, default=None)
        self.skipped.sort(key=lambda one: (one.item.mine is None, one.item.step or 0, one.item.position))
        if found:
            self.difference = difference_of(*found)
            self.notes += self._notes.told(found.how_far()[1], self.difference.inputs.arguments)
        else:
            self.notes += self._notes.told(None, ())
            gaps = self._gaps(step_offset)[:3]
            self.problems += [Fact("files.message", file=self.mine.root, message=gap) for gap in gaps]

    def _suspects(self, step_offset: int, progress: Progress | None) -> Iterator[_Found]:
        steps = self._compared_steps(step_offset, progress)
        for _, of_one_device in groupby(steps, lambda step: step.readings[0].tensor.step_key[:2]):
            judge = Judge(self.limits, self._notes, self.top1_shares)
            for step in of_one_device:
                if suspect := judge.suspect_in(step):
                    yield _Found(suspect, step)
                self._notes.add_step(step)

    def _compared_steps(self, step_offset: int, progress: Progress | None) -> Iterator[ComparedStep]:
        sides = self.mine, self.golden
        are_single = all(side.store.executions == 1 and not os.path.isdir(side.root) for side in sides)
        shards = [Shards(side.store.steps) for side in sides]
        done, total = 0, self.mine.store.executions
        for match in match_steps(*sides, step_offset):
            pairing = Pairing(match, shards, self.problems, any_name=are_single)
            readings: list[Reading] = []
            first_skipped = len(self.skipped)
            for batch in batches(pairing.mine.executions):
                readings += self._measure(
                    [pair for item in batch for pair in self._comparable(pairing, item)]
                )
                done += len(batch)
                if progress:
                    progress(done, total)
            self.skipped += pairing.leftovers()
            tensors = [reading.tensor for reading in readings]
            self.tensors += tensors
            if match.device:
                self._coverage[match.device].add(pairing, tensors)
            if readings:
                skipped = [item for item, _ in self.skipped[first_skipped:] if item.mine]
                yield ComparedStep(pairing, readings, skipped, match.earlier)

    def _comparable(self, pairing: Pairing, execution: Placed) -> Iterator[Pair]:
        pairs = pairing.pairs_of(execution)
        for pair in pairs[:1]:
            self._notes.add_arguments(pair)
        # An optional input that is left out has no size, and neither has an empty tensor.
        for pair in (pair for pair in pairs if pair.mine.size + pair.golden.size):
            if found := why_not_comparable(pair):
                self.skipped.append(found)
            else:
                yield pair

    def _measure(self, pairs: Sequence[Pair]) -> list[Reading]:
        results = measure([pair for pair in pairs if pair.has_values], self.all_metrics)
        readings = (
            self._of_values(pair, next(results)) if pair.has_values else self._of_statistics(pair)
            for pair in pairs
        )
        return list(filter(None, readings))

    def _of_statistics(self, pair: Pair) -> Reading | None:
        if reading := by_statistics(pair):
            self._notes.add_remark(Fact("compare.statistics"), reading)
        else:
            self.skipped.append(pair.skipped("no_data", Fact("compare.no_statistics")))
        return reading

    def _of_values(self, pair: Pair, result: Measured | str | ReadError) -> Reading | None:
        if isinstance(result, ReadError):
            file, path = pair.mine.path, pair.golden.path
            self.problems.append(
                Fact("compare.unreadable_pair", file=file, path=path, message=result.message)
            )
            return None
        if isinstance(result, str):
            self.skipped.append(pair.skipped("shape", Fact("files.message", message=result)))
            return None
        reading = by_values(pair, result)
        if result.nan_on_both:
            self._notes.add_remark(Fact("compare.nan_on_both"), reading)
        reading.may_hold_padding = result.padding_unknown
        return reading

    def _gaps(self, step_offset: int) -> list[Fact]:
        """Why the lack of a divergence is no all-clear."""
        misfits = [one for one in self.skipped if one.item.kind in ("shape", "dtype", "no_data")]
        if not self.tensors and misfits:
            return [Fact("compare.nothing_fits", operator=misfits[0].item.op_name, reason=misfits[0].reason)]
        if not self.tensors:
            return [
                Fact(
                    "compare.nothing_paired",
                    mine=contents(self.mine),
                    golden=contents(self.golden),
                    offset=step_offset or None,
                )
            ]
        if self.problems:
            return []
        # A port may hand its modules other shapes. If that matters, their results differ.
        is_port = self.mine.store.steps[0][0].source == "module dump"
        gaps = [
            Fact("compare.misfit", operator=item.op_name, role=item.role, index=item.index, reason=reason)
            for item, reason in misfits
            if item.kind == "shape" and not is_port
        ]
        for (host, device), coverage in self._coverage.items():
            if gap := coverage.gap():
                is_alone = len(self._coverage) == 1
                gaps.append(gap if is_alone else Fact("compare.on_device", host=host, device=device, gap=gap))
        return gaps
