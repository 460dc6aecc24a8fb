"""How far apart the statistics of two tensors are."""

from __future__ import annotations

import math
from typing import NamedTuple

from gedump import _core
from gedump.records.tensor import Stats
from gedump.values.tolerance import FLOAT32_NOISE


class StatisticsDistance(NamedTuple):
    largest: float
    """The largest difference of a figure."""
    distance: float
    """The same, scaled by the size of the values."""
    scale: float
    lean: float
    """By this share, mine's root mean square is larger."""
    is_one_sided: bool
    may_be_identical: bool


def distance_between(mine: Stats, golden: Stats) -> StatisticsDistance:
    own, other = _figures(mine), _figures(golden)
    errors = {name: abs(own[name] - other[name]) for name in own.keys() & other.keys()}
    # A mean may be near zero, so no figure is measured against itself.
    either = own | other
    peak = max(map(abs, either.values()), default=0)
    scale = either.get("rms", peak)
    of_extremes = _share(max(errors.get("max", 0), errors.get("min", 0)), peak)
    of_sums = _share(max(errors.get("mean", 0), errors.get("rms", 0)), scale)
    is_one_sided = _is_one_sided(mine, golden)
    # Devices add up the sums in different orders.
    may_be_identical = not is_one_sided and not of_extremes and of_sums < FLOAT32_NOISE
    lean = (own.get("rms", scale) - scale) / (scale or math.inf)
    largest = max(errors.values(), default=0)
    return StatisticsDistance(largest, max(of_extremes, of_sums), scale, lean, is_one_sided, may_be_identical)


def _share(error: float, size: float) -> float:
    if not error:
        return 0
    return error / size if size else math.inf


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


def _is_one_sided(mine: Stats, golden: Stats) -> bool:
    if (bool(mine.nan), bool(mine.pos_inf)) != (bool(golden.nan), bool(golden.pos_inf)):
        return True
    return bool(mine.neg_inf) != bool(golden.neg_inf) and max(mine.min, golden.min) > _core.MILDEST_MASK
