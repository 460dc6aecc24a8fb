"""A tensor's statistics, as the core computes them."""

from __future__ import annotations

from typing import Any

import msgspec

from gedump import _core


class Stats(msgspec.Struct, gc=False, array_like=True):
    """Extremes and sums cover the finite values. They are NaN where a statistics file lacks them."""

    count: int
    min: float
    max: float
    sum: float
    squares: float
    nan: int
    pos_inf: int
    neg_inf: int
    at_highest: int
    at_lowest: int


def stats_of(data: Any, dtype: str) -> Stats:
    """`data` is a buffer of whole-byte elements."""
    return msgspec.msgpack.decode(_core.statistics(data, dtype), type=Stats)
