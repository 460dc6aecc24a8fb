"""Has the core sum up pairs of tensors, and turns the sums into the vendor's metrics."""

from __future__ import annotations

import math
import sys
from collections.abc import Iterator, Sequence

import msgspec

from gedump import _core
from gedump.comparison.tensor_pairs import Pair
from gedump.comparison.tensors import ComparedTensor, Moments
from gedump.errors import FormatError
from gedump.records.statistics import finite
from gedump.records.tensor import Payload, Stats, scan_tensors
from gedump.storage.batch import ReadError, call_core

_MAX_BYTES_IN_MEMORY = 64 << 20


class _Extras(msgspec.Struct, gc=False):
    totals: tuple[float, float]
    errors: float
    relative_errors: float
    max_relative_error: float


class Distance(msgspec.Struct, gc=False):
    count: int
    products: float
    squares: tuple[float, float]
    squared_errors: float
    max_error: float
    extras: _Extras | None
    kl_divergence: float | None
    masked: int
    one_sided: int
    nan_on_both: int
    worst_block: tuple[float, float, int] = (0, 0, 0)
    """Its squared errors, golden's squares, and its size."""


class Measured(msgspec.Struct, gc=False):
    distance: Distance | None
    mismatch: str | None
    padding_unknown: bool


def measure(pairs: Sequence[Pair], all_metrics: bool) -> Iterator[Measured | ReadError]:
    """For each pair its sums, or why it could not be read."""
    queue: list[tuple[Payload, Payload]] = []
    held = 0
    for number, pair in enumerate(pairs, 1):
        failure = None
        try:
            queue.append((pair.mine.payload(), pair.golden.payload()))
            held += sum(len(payload.data) for payload in queue[-1])
        except (OSError, FormatError) as error:
            failure = ReadError.of(error)
        if failure or held > _MAX_BYTES_IN_MEMORY or number == len(pairs):
            yield from call_core(_core.measure_pairs, queue, Measured, all_metrics)
            queue, held = [], 0
        if failure:
            yield failure


def _located(pair: Pair, count: int, distance: float | None, max_error: float | None) -> ComparedTensor:
    own, record = pair.own.execution, pair.own.record
    return ComparedTensor(
        op_name=own.op_name,
        op_type=sys.intern(record.op_type) or None,
        host=own.host,
        device=record.where.device,
        step=record.where.step,
        position=own.position,
        execution=own.number,
        role=pair.mine.role,
        index=pair.mine.index,
        mine=pair.own.operand(pair.mine),
        golden=pair.other.operand(pair.golden),
        cosine_similarity=None,
        max_absolute_error=max_error,
        relative_euclidean_distance=distance,
        count=count,
        masked=0,
        one_sided=0,
    )


def _figures(stats: Stats) -> dict[str, float]:
    count = stats.count - stats.non_finite or math.nan
    figures = {
        "max": stats.max,
        "min": stats.min,
        "mean": stats.sum / count,
        "rms": math.sqrt(stats.squares / count),
    }
    if stats.neg_inf or stats.min <= _core.MILDEST_MASK:
        # A mask's value depends on the dtype, and swamps the sums.
        figures = {"max": stats.max} if stats.max > _core.MILDEST_MASK else {}
    return {name: value for name, value in figures.items() if math.isfinite(value)}


def compared_by_statistics(pair: Pair) -> ComparedTensor | None:
    """`None` if the sides have no figure in common."""
    scan_tensors(
        [tensor for tensor in (pair.mine, pair.golden) if tensor.state == "intact" and not tensor.stats]
    )
    mine, golden = pair.mine.stats, pair.golden.stats
    if not mine or not golden:
        return None
    own, other = _figures(mine), _figures(golden)
    errors = {name: abs(own[name] - other[name]) for name in own.keys() & other.keys()}
    is_one_sided = (bool(mine.nan), bool(mine.pos_inf)) != (bool(golden.nan), bool(golden.pos_inf)) or (
        bool(mine.neg_inf) != bool(golden.neg_inf) and max(mine.min, golden.min) > _core.MILDEST_MASK
    )
    # A mean may be near zero, so no figure is measured against itself.
    peak = max(map(abs, other.values()), default=0)
    scales = {name: other.get("rms", peak) if name in ("mean", "rms") else peak for name in errors}
    distance = max(
        (error and error / (scales[name] or math.nan) for name, error in errors.items()), default=0
    )
    tensor = _located(pair, mine.count, finite(distance), max(errors.values(), default=0))
    tensor.from_statistics, tensor.one_sided = True, int(is_one_sided)
    return tensor


def compared(pair: Pair, distance: Distance) -> ComparedTensor:
    own_norm, golden_norm = map(math.sqrt, distance.squares)
    cosine: float | None = 1.0
    relative: float | None = 0.0
    if distance.max_error:
        relative = math.sqrt(distance.squared_errors) / golden_norm if golden_norm else None
        # A single value has no direction.
        if math.prod(pair.mine.shape) > 1:
            norms = own_norm * golden_norm
            cosine = finite(distance.products / norms) if 0 < norms < math.inf else None
    tensor = _located(pair, distance.count, finite(relative), finite(distance.max_error))
    tensor.cosine_similarity = cosine and max(-1.0, min(1.0, cosine))
    tensor.masked, tensor.one_sided = distance.masked, distance.one_sided
    errors, squares, size = distance.worst_block
    # A stretch of values near zero is measured against the tensor's usual size.
    if size and (scale := max(squares, 0.01 * distance.squares[1] * size / distance.count)):
        tensor.local_distance = finite(math.sqrt(errors / scale))
    if (extras := distance.extras) and (count := distance.count):
        moments = []
        for total, squares in zip(extras.totals, distance.squares, strict=True):
            mean = total / count
            moments += [mean, math.sqrt(max(squares / count - mean * mean, 0))]
        tensor.standard_deviation = Moments(*map(finite, moments))
        tensor.accumulated_relative_error = finite(extras.relative_errors)
        tensor.kullback_leibler_divergence = finite(distance.kl_divergence)
        tensor.mean_absolute_error = finite(extras.errors / count)
        tensor.root_mean_square_error = finite(math.sqrt(distance.squared_errors / count))
        tensor.max_relative_error = finite(extras.max_relative_error)
        tensor.mean_relative_error = finite(extras.relative_errors / count)
    return tensor
