"""`gedump.compare`: pair the tensors of two runs, measure each pair, and find the first that diverges."""

from __future__ import annotations

import os

from gedump.analysis.comparison.lanes import contents, pair_lanes
from gedump.analysis.comparison.metrics import compared, measure
from gedump.analysis.comparison.pairing import Pair, obstacle, pair_tensors
from gedump.analysis.comparison.results import Comparison, Unmatched
from gedump.analysis.comparison.sides import Side, read_side
from gedump.analysis.comparison.verdict import add_verdict, reasons
from gedump.analysis.wording import counted
from gedump.errors import ArgumentError
from gedump.formats.dtypes import dtype_named
from gedump.formats.files import AnyPath
from gedump.formats.tree import Problem, Progress, batches

_MISFITS = ("shape", "dtype", "no_data")


def compare(
    mine: AnyPath,
    golden: AnyPath,
    *,
    min_cosine: float = 0.99,
    max_distance: float = 0.1,
    all_metrics: bool = False,
    progress: Progress | None = None,
) -> Comparison:
    """Says where two runs part. Each is a dump tree or a folder of `.npy` files.

    A tensor diverges if its cosine similarity is below `min_cosine`, its relative Euclidean distance is
    above `max_distance`, or it has NaN or Inf on one side only.
    """
    if not (-1 <= min_cosine <= 1 and 0 <= max_distance < float("inf")):
        raise ArgumentError(
            "the cosine limit must be from -1 to 1, and the distance limit finite and at least 0"
        )
    comparison = Comparison(min_cosine=min_cosine, max_distance=max_distance)
    own, other = (read_side(os.fspath(root), comparison.problems) for root in (mine, golden))
    comparison.notes += own.notes + other.notes
    if own.executions and other.executions:
        _measure(comparison, _pair(comparison, own, other), all_metrics, progress)
        add_verdict(comparison)
        if not comparison.tensors:
            why = next(
                (f"{item.op_name}: {item.reason}" for item in comparison.unmatched if item.kind in _MISFITS),
                f"mine has {contents(own)}; golden has {contents(other)}",
            )
            comparison.problems.append(Problem(own.root, f"nothing could be compared: {why}"))
    comparison.problems = sorted(set(comparison.problems))
    return comparison


def _pair(comparison: Comparison, mine: Side, golden: Side) -> list[Pair]:
    are_files = os.path.isfile(mine.root) and os.path.isfile(golden.root)
    comparable = []
    for lane in pair_lanes(mine, golden, comparison.problems):
        pairs, unmatched = pair_tensors(lane, any_name=are_files)
        for pair in pairs:
            if not pair.mine.size and not pair.golden.size:
                continue  # An optional input that is left out, or an empty tensor.
            if found := obstacle(pair):
                comparison.unmatched.append(found)
            else:
                comparable.append(pair)
        comparison.unmatched += unmatched
    return comparable


def _measure(comparison: Comparison, pairs: list[Pair], all_metrics: bool, progress: Progress | None) -> None:
    with_nan, with_padding, inexact = [], [], []
    for batch in batches(pairs, progress):
        for pair, result in zip(batch, measure(batch, all_metrics), strict=True):
            if isinstance(result, str):
                message = f"cannot be compared with {pair.golden.path}: {result}"
                comparison.problems.append(Problem(pair.mine.path, message))
            elif not result.distance:
                comparison.unmatched.append(
                    Unmatched(kind="shape", reason=result.mismatch or "", **pair.described())
                )
            else:
                tensor = compared(pair, result.distance)
                tensor.diverges = bool(reasons(tensor, comparison.min_cosine, comparison.max_distance))
                comparison.tensors.append(tensor)
                with_nan += [tensor] if result.distance.nan_on_both else []
                with_padding += [tensor] if result.padding_unknown and tensor.diverges else []
                is_integer = not dtype_named(pair.mine.dtype).is_float
                inexact += (
                    [tensor] if is_integer and tensor.max_absolute_error and not tensor.diverges else []
                )
    for tensors, remark in (
        (inexact, "integers that differ within the limits, which matters if they are indexes"),
        (with_nan, "NaN in the same places on both sides, which gedump analyze can trace"),
        (with_padding, "no original shape, so what differs may be only padding"),
    ):
        if tensors:
            comparison.notes.append(
                f"{remark}: {counted(len(tensors), 'tensor')}, first in {tensors[0].op_name}"
            )
    comparison.unmatched.sort(key=lambda item: (item.mine is None, item.step or 0, item.position))
