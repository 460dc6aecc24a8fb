"""A tensor's statistics as the reports give them."""

from __future__ import annotations

import math

import msgspec

from gedump.records.tensor import Tensor


class TensorStatistics(msgspec.Struct, kw_only=True, gc=False):
    """Extremes, mean and norm cover the finite values. What the file cannot tell is null."""

    role: str
    index: int
    dtype: str
    shape: list[int]
    count: int | None = None
    min: float | None = None
    max: float | None = None
    mean: float | None = None
    l2_norm: float | None = None
    nan: int | None = None
    pos_inf: int | None = None
    neg_inf: int | None = None
    at_limit: int | None = None


def finite(value: float | None) -> float | None:
    """JSON has no NaN and no infinity."""
    return value if value is not None and math.isfinite(value) else None


def tensor_statistics(tensor: Tensor) -> TensorStatistics:
    shape = list(tensor.model_shape)
    view = TensorStatistics(role=tensor.role, index=tensor.index, dtype=tensor.dtype, shape=shape)
    if stats := tensor.stats:
        view.count, view.at_limit = stats.count, stats.at_highest + stats.at_lowest
        view.nan, view.pos_inf, view.neg_inf = stats.nan, stats.pos_inf, stats.neg_inf
        if (count := stats.count - stats.non_finite) > 0:
            view.min, view.max = finite(stats.min), finite(stats.max)
            view.mean, view.l2_norm = finite(stats.sum / count), finite(math.sqrt(stats.squares))
    return view
