"""`gedump.compare`: pair the tensors of two runs, measure each pair, and find the first that diverges."""

from __future__ import annotations

import os
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from typing import TYPE_CHECKING, Any, TypeAlias

from gedump.comparison.coverage import Coverage
from gedump.comparison.metrics import Measured, compared, compared_by_statistics, measure
from gedump.comparison.results import ComparedTensor, Comparison
from gedump.comparison.step_pairs import Side, contents, match_steps, surplus_runs
from gedump.comparison.tensor_pairs import Pair, Pairing, why_not_comparable
from gedump.comparison.verdict import Suspect, add_verdict, judge, judge_by_limits
from gedump.errors import ArgumentError
from gedump.formats.reader import Request
from gedump.job.loading import IN_MEMORY, Shape, job_of_arrays, load_job, make_request
from gedump.job.selection import Globs, Numbers, Selection
from gedump.records.base import Problem
from gedump.records.dtypes import dtype_named
from gedump.storage.batch import Progress, ReadError, batches
from gedump.storage.writing import AnyPath
from gedump.wording import abridged, counted, levels

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

Compared: TypeAlias = "AnyPath | ArrayLike | Mapping[str, ArrayLike]"

_MISFITS = ("shape", "dtype", "no_data")
_INEXACT = "integers that differ within the limits, which matters if they are indexes"
_NAN_ON_BOTH = "NaN in the same places on both sides, which gedump analyze can trace"
_PADDING = "no original shape, so the difference may be only in the padding"
_STATISTICS = "compared by statistics alone, so agreement is weak evidence"
_CHECKSUMS = "checksums differ, so the runs are not bit-identical"


class _Default(float):
    """A limit that the caller has not set."""


_MIN_COSINE, _MAX_DISTANCE = _Default(0.99), _Default(0.1)


def compare(
    mine: Compared,
    golden: Compared,
    *,
    min_cosine: float = _MIN_COSINE,
    max_distance: float = _MAX_DISTANCE,
    all_metrics: bool = False,
    progress: Progress | None = None,
    op: Globs = None,
    ignore: Globs = None,
    step: Numbers = None,
    rank: Numbers = None,
    dtype: object = None,
    shape: Shape = None,
) -> Comparison:
    """Finds the first difference between two runs. Each is a path, an array or a dict of arrays.

    The culprit is the first operator whose error jumps. If `min_cosine` or `max_distance` is given, it is
    the first that is past these limits, or that has NaN or Inf on one side only.
    """
    if not (-1 <= min_cosine <= 1 and 0 <= max_distance < float("inf")):
        raise ArgumentError(
            "the cosine limit must be from -1 to 1, and the distance limit finite and at least 0"
        )
    comparison = Comparison(min_cosine=float(min_cosine), max_distance=float(max_distance))
    has_limits = not (isinstance(min_cosine, _Default) and isinstance(max_distance, _Default))
    selection = Selection(op, ignore, step, rank)
    with ExitStack() as stack:
        sides = []
        for given in mine, golden:
            request = make_request(dtype, shape, statistics=False, operators_only=True)
            stack.callback(request.spool.close)
            sides.append(_side(given, request, selection))
            comparison.problems += sides[-1].job.problems
            comparison.notes += [note for note in sides[-1].job.notes if note not in comparison.notes]
        if all(side.job._steps for side in sides):
            _Comparer(comparison, *sides, all_metrics=all_metrics).run(progress, has_limits=has_limits)
    comparison.problems = sorted(set(comparison.problems))
    return comparison


def _side(given: Any, request: Request, selection: Selection) -> Side:
    if not isinstance(given, str | os.PathLike):
        arrays = given if isinstance(given, Mapping) else {"array": given}
        side = Side(IN_MEMORY, job_of_arrays(arrays, request, selection))
    else:
        side = Side(os.fspath(given), load_job(given, request, selection))
    if not side.job._steps and not side.job.problems:
        why = (
            f"nothing is left after {selection}" if selection else "it holds no operator dumps and no arrays"
        )
        side.job.problems.append(Problem(side.root, why))
    return side


def _how_far(suspect: Suspect) -> tuple[bool, int, int]:
    """Hosts' clocks differ, so devices are compared by how far they had come."""
    return suspect.cause == "drift", suspect.tensor.step or 0, suspect.tensor.position


class _Comparer:
    def __init__(self, comparison: Comparison, mine: Side, golden: Side, *, all_metrics: bool) -> None:
        self.comparison, self.mine, self.golden, self.all_metrics = comparison, mine, golden, all_metrics
        self.remarks: dict[str, list[ComparedTensor]] = defaultdict(list)
        self.coverage: dict[tuple[str, int | None], Coverage] = defaultdict(Coverage)

    def run(self, progress: Progress | None, *, has_limits: bool) -> None:
        comparison, sides = self.comparison, (self.mine, self.golden)
        comparison.problems += surplus_runs(*sides)
        are_single = all(len(side.job) == 1 and not os.path.isdir(side.root) for side in sides)
        done, total = 0, len(self.mine.job)
        suspect: Suspect | None = None
        for match in match_steps(*sides):
            pairing, first = Pairing(match, comparison.problems, any_name=are_single), len(comparison.tensors)
            for batch in batches(pairing.mine.executions):
                self._measure([pair for execution in batch for pair in pairing.pairs_of(execution)])
                done += len(batch)
                if progress:
                    progress(done, total)
            comparison.unmatched += pairing.leftovers()
            tensors = comparison.tensors[first:]
            found = (
                (judge_by_limits if has_limits else judge)(tensors, comparison, pairing) if tensors else None
            )
            suspect = min(filter(None, (suspect, found)), key=_how_far, default=None)
            if match.device:
                self.coverage[match.device].add(pairing, tensors)
        comparison.unmatched.sort(key=lambda item: (item.mine is None, item.step or 0, item.position))
        self.remarks[_PADDING] = [tensor for tensor in self.remarks[_PADDING] if tensor.diverges]
        self.remarks[_INEXACT] = [tensor for tensor in self.remarks[_INEXACT] if not tensor.diverges]
        comparison.notes = abridged(list(dict.fromkeys(comparison.notes)), 6) + [
            f"{remark}: {counted(len(tensors), 'tensor')}, first in {tensors[0].op_name}"
            for remark, tensors in self.remarks.items()
            if tensors
        ]
        if suspect:
            add_verdict(comparison, suspect)
        else:
            comparison.problems += [Problem(self.mine.root, gap) for gap in self._gaps()[:3]]

    def _measure(self, pairs: Sequence[Pair]) -> None:
        comparable = []
        for pair in pairs:
            if not pair.mine.size and not pair.golden.size:
                continue  # An optional input that is left out, or an empty tensor.
            if found := why_not_comparable(pair):
                self.comparison.unmatched.append(found)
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
            self.comparison.unmatched.append(pair.unmatched("no_data", "no statistics on one side"))
            return
        self.comparison.tensors.append(tensor)
        checksums = {pair.mine.checksum, pair.golden.checksum}
        if "" in checksums or pair.mine.dtype != pair.golden.dtype:
            self.remarks[_STATISTICS].append(tensor)
        elif len(checksums) > 1:
            self.remarks[_CHECKSUMS].append(tensor)

    def _add(self, pair: Pair, result: Measured | ReadError) -> None:
        comparison = self.comparison
        if isinstance(result, ReadError):
            message = f"cannot be compared with {pair.golden.path}: {result.message}"
            comparison.problems.append(Problem(pair.mine.path, message))
            return
        if not result.distance:
            comparison.unmatched.append(pair.unmatched("shape", result.mismatch or ""))
            return
        tensor = compared(pair, result.distance)
        comparison.tensors.append(tensor)
        if result.distance.nan_on_both:
            self.remarks[_NAN_ON_BOTH].append(tensor)
        if result.padding_unknown:
            self.remarks[_PADDING].append(tensor)
        if tensor.max_absolute_error and not dtype_named(pair.mine.dtype).is_float:
            self.remarks[_INEXACT].append(tensor)

    def _gaps(self) -> list[str]:
        """Why the lack of a divergence is no all-clear."""
        misfits = [item for item in self.comparison.unmatched if item.kind in _MISFITS]
        if not self.comparison.tensors:
            held = f"mine has {contents(self.mine)}; golden has {contents(self.golden)}"
            why = f"{misfits[0].op_name}: {misfits[0].reason}" if misfits else held
            return [f"nothing could be compared: {why}"]
        if self.comparison.problems:
            return []
        gaps = [
            f"{item.op_name} {item.role} {item.index} has {item.reason}"
            for item in misfits
            if item.kind == "shape"
        ]
        return gaps + [
            gap if len(self.coverage) == 1 else f"{levels(host=host or None, device=device)}: {gap}"
            for (host, device), coverage in self.coverage.items()
            if (gap := coverage.gap())
        ]
