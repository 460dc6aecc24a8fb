"""Has the core sum up pairs of tensors, and turns the sums into the vendor's metrics."""

from __future__ import annotations

import math
import sys
from collections.abc import Iterator, Sequence
from functools import cache

import msgspec

from gedump import _core
from gedump.comparison.pair import Pair
from gedump.comparison.tensors import ComparedTensor, Moments
from gedump.errors import FormatError
from gedump.records.dtypes import dtype_named
from gedump.records.statistics import finite
from gedump.records.tensor import Payload, Stats, scan_tensors
from gedump.storage.batch import ReadError, call_core
from gedump.values.tolerance import EXACT, FLOAT32_NOISE, QUANTIZED, Precision, precision_of

_MAX_BYTES_IN_MEMORY = 64 << 20
_QUANTIZED = ("INT8", "UINT8", "QINT8", "QUINT8", "INT4")
_STANDARD_ERRORS = 3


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
    size: float
    growth: float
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


class Reading(msgspec.Struct, gc=False):
    """A compared tensor, with the figures that only the verdict needs."""

    tensor: ComparedTensor
    precision: Precision
    """One rounding in each run."""
    distance: float
    scale: float
    """The root mean square that the distance is measured against."""
    is_identical: bool
    local: float = 0
    lean: float = 0
    """By this share, mine's values are larger on average. Squares would let a few huge values decide."""
    sure_lean: float = 0
    """Its size, less what chance explains."""
    errors: int = 1
    """How many errors of the largest size would make up the whole error."""
    is_in_doubt: bool = False
    """The runs' calls differ in their tensors, so this may be another quantity in each."""
    is_harmless: bool | None = None
    """For an overflow in one of the runs."""

    @property
    def is_exact(self) -> bool:
        """Indexes and flags. Quantized values may round either way."""
        return self.precision == EXACT

    @property
    def rounding(self) -> float:
        """Kernels widen 8 bits before they compute."""
        return self.precision.relative * (dtype_named(self.tensor.mine.dtype or "").bits > 8)


@cache
def _precision(*dtypes: str) -> Precision:
    mine, golden = (QUANTIZED if name in _QUANTIZED else precision_of(name) for name in dtypes)
    return Precision(mine.relative + golden.relative, mine.floor + golden.floor)


def _reading(pair: Pair, tensor: ComparedTensor, scale: float, *, is_identical: bool) -> Reading:
    """If golden is all zeros, mine gives the scale, and the distance is 1."""
    distance = 1.0 if tensor.relative_euclidean_distance is None else tensor.relative_euclidean_distance
    precision = _precision(pair.mine.dtype, pair.golden.dtype)
    scale = scale or tensor.max_absolute_error or sys.float_info.min
    reading = Reading(tensor, precision, distance, scale, is_identical and not tensor.one_sided)
    is_passed = pair.mine.role == "input" or pair.own.record.encloses
    is_regrouped = pair.own.execution.counts[pair.mine.role] != pair.other.execution.counts[pair.mine.role]
    reading.is_in_doubt = bool(is_regrouped and is_passed and not pair.mine.parameter)
    return reading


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


def compared_by_statistics(pair: Pair) -> Reading | None:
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
    either = own | other
    peak = max(map(abs, either.values()), default=0)
    scale = either.get("rms", peak)
    shares = (
        error / ((scale if name in ("mean", "rms") else peak) or math.nan)
        for name, error in errors.items()
        if error
    )
    tensor = _located(pair, mine.count, finite(max(shares, default=0)), max(errors.values(), default=0))
    tensor.from_statistics, tensor.one_sided = True, int(is_one_sided)
    # Devices add up the sums in different orders.
    extremes = errors.get("max", 0) + errors.get("min", 0)
    checksums = {pair.mine.checksum, pair.golden.checksum} - {""}
    is_identical = tensor.severity < FLOAT32_NOISE and not extremes and len(checksums) < 2
    reading = _reading(pair, tensor, scale, is_identical=is_identical)
    reading.lean = (own.get("rms", scale) - scale) / reading.scale
    reading.sure_lean = abs(reading.lean)
    return reading


def compared(pair: Pair, distance: Distance) -> Reading:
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
    scale = golden_norm / math.sqrt(max(1, distance.count))
    reading = _reading(pair, tensor, scale, is_identical=not distance.max_error)
    if tensor.relative_euclidean_distance:
        reading.local, reading.lean = tensor.local_distance or 0, distance.growth / distance.size
        chance = _STANDARD_ERRORS * math.sqrt(distance.squared_errors) / distance.size
        reading.sure_lean = max(0, abs(reading.lean) - chance)
        reading.errors = round(distance.squared_errors / distance.max_error / distance.max_error)
    return reading
