"""`gedump.compare`."""

from __future__ import annotations

import os
from collections.abc import Mapping
from contextlib import ExitStack
from typing import TYPE_CHECKING, Any, TypeAlias

from gedump.comparison.comparer import Comparer
from gedump.comparison.judge import Limits
from gedump.comparison.step_pairs import Side
from gedump.errors import ArgumentError
from gedump.formats.reader import Request
from gedump.job.loading import IN_MEMORY, Shape, make_request, store_of_arrays
from gedump.job.selection import Globs, Numbers, Selection
from gedump.job.sources import load_store
from gedump.records.facts import Fact
from gedump.report.comparison.results import Comparison, comparison_of
from gedump.storage.batch import Progress
from gedump.storage.writing import AnyPath
from gedump.translation import tr

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

Compared: TypeAlias = "AnyPath | ArrayLike | Mapping[str, ArrayLike]"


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
    step_offset: int = 0,
    progress: Progress | None = None,
    op: Globs = None,
    ignore: Globs = None,
    step: Numbers = None,
    rank: Numbers = None,
    dtype: object = None,
    shape: Shape = None,
) -> Comparison:
    """Finds the first difference between two runs. Each is a path, an array or a dict of arrays.

    The culprit is the first operator whose error is more than its inputs and its dtypes explain. If
    `min_cosine` or `max_distance` is given, it is the first that is past these limits, or that has NaN or Inf
    on one side only. Step n of mine stands against step n + `step_offset` of golden.
    """
    limits = limits_of(min_cosine, max_distance)
    filters: dict[str, Any] = {"op": op, "ignore": ignore, "step": step, "rank": rank}
    options: dict[str, Any] = {
        "all_metrics": all_metrics,
        "step_offset": step_offset,
        "dtype": dtype,
        "shape": shape,
    }
    return comparison_of(measure(mine, golden, limits, progress, **options, **filters))


def limits_of(min_cosine: float = _MIN_COSINE, max_distance: float = _MAX_DISTANCE) -> Limits:
    if not (-1 <= min_cosine <= 1 and 0 <= max_distance < float("inf")):
        raise ArgumentError(
            tr("the cosine limit must be from -1 to 1, and the distance limit finite and at least 0")
        )
    are_given = not (isinstance(min_cosine, _Default) and isinstance(max_distance, _Default))
    return Limits(float(min_cosine), float(max_distance), are_given)


def measure(
    mine: Compared,
    golden: Compared,
    limits: Limits,
    progress: Progress | None,
    *,
    all_metrics: bool,
    step_offset: int,
    dtype: object,
    shape: Shape,
    **filters: Any,
) -> Comparer:
    """Reads the files once. `comparison_of` then tells the result, in the language of that moment."""
    selection = Selection(**filters)
    with ExitStack() as stack:
        sides = []
        for given, chosen in (mine, selection), (golden, selection.shifted(step_offset)):
            request = make_request(dtype, shape, statistics=False, operators_only=True)
            stack.callback(request.spool.close)
            sides.append(_side(given, request, chosen))
        comparer = Comparer(*sides, limits=limits, all_metrics=all_metrics)
        comparer.run(step_offset, progress)
    return comparer


def _side(given: Any, request: Request, selection: Selection) -> Side:
    if isinstance(given, str | os.PathLike):
        side = Side(os.fspath(given), load_store(given, request, selection))
        if side.store.keep_latest_starts():
            side.store.notes.append(Fact("record.latest_only", root=side.root))
        return side
    arrays = given if isinstance(given, Mapping) else {"array": given}
    return Side(IN_MEMORY, store_of_arrays(arrays, request, selection))
