"""The tensors of one entry, from their statistics."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any

from gedump.formats.arrays.torch_file import dtype_of_torch
from gedump.records.dtypes import dtype_named
from gedump.records.tensor import FLOAT16_MAX, Layout, Role, Stats, Tensor, check_shape

COUNTS = ("nan", "pos_inf", "neg_inf", "at_highest", "at_lowest")
"""The keys that `gedump.watch` adds to msprobe's, which also tell tensors apart."""


def described_tensors(value: Any) -> Iterator[dict[str, Any]]:
    """A user's dict may have any keys, so a tensor is known by a dtype and a shape together."""
    stack = [value]
    while stack:
        item = stack.pop()
        if (
            isinstance(item, dict)
            and isinstance(item.get("dtype"), str)
            and isinstance(item.get("shape"), list)
        ):
            yield item
        elif isinstance(item, dict | list):
            stack += reversed(item.values() if isinstance(item, dict) else item)


def _number(described: dict[str, Any], key: str) -> float:
    value = described.get(key)
    return float(value) if isinstance(value, int | float) else math.nan


def _stats(described: dict[str, Any], dtype: str, count: int) -> Stats | None:
    """Mean and Norm are kept in the tensor's dtype and may overflow, so only Max and Min show bad values."""
    if not count or not isinstance(described.get("Max"), int | float):
        return None
    high, low, mean, norm = (_number(described, key) for key in ("Max", "Min", "Mean", "Norm"))
    is_half = dtype == "FLOAT16"
    shown = (
        math.isnan(high),
        high == math.inf,
        low == -math.inf,
        is_half and high == FLOAT16_MAX,
        is_half and low == -FLOAT16_MAX,
    )
    nan, pos_inf, neg_inf, at_highest, at_lowest = (
        min(max(int(described.get(key, sign)), 0), count) for key, sign in zip(COUNTS, shown, strict=True)
    )
    if nan or pos_inf or neg_inf:
        high = high if math.isfinite(high) else _number(described, "Max_except_inf_nan")
        low = low if math.isfinite(low) else _number(described, "Min_except_inf_nan")
    total, squares = (value if math.isfinite(value) else math.nan for value in (mean * count, norm * norm))
    return Stats(count, low, high, total, squares, nan, pos_inf, neg_inf, at_highest, at_lowest)


class Links:
    """Gives one number to the descriptions of one tensor, in the order of the entries.

    Equal statistics suggest one tensor. `gedump.watch` adds the address, which tells such tensors apart.
    """

    def __init__(self) -> None:
        self._numbers: dict[tuple[str, str], int] = {}
        self._latest: dict[str, int] = {}

    def number(self, statistics: str, address: object, role: Role) -> int:
        key = statistics, str(address)
        if role == "input" and key not in self._numbers and statistics in self._latest:
            return self._latest[statistics]  # A copy that no entry made.
        self._latest[statistics] = self._numbers.setdefault(key, len(self._numbers) + 1)
        return self._latest[statistics]


def tensor_of(described: dict[str, Any], role: Role, index: int, links: Links) -> Tensor:
    shape = tuple(map(int, described["shape"]))
    check_shape(shape)
    dtype, count = dtype_of_torch(described["dtype"]), min(math.prod(shape), 1 << 56)
    stats = _stats(described, dtype, count)
    identity = repr([dtype, count, *map(described.get, ("Max", "Min", "Mean", "Norm", *COUNTS))])
    return Tensor(
        role=role,
        index=index,
        dtype=dtype,
        layout=Layout("ND", shape),
        size=count * max(dtype_named(dtype).bits, 8) // 8,
        address=links.number(identity, described.get("address"), role) if stats else 0,
        state="statistics",
        stats=stats,
        is_mask=bool(stats and stats.neg_inf + stats.at_lowest and stats.max == 0),
        checksum=str(described.get("md5", "")),
        has_counts="nan" in described,
    )
