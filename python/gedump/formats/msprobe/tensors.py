"""The tensors of one entry, from their statistics."""

from __future__ import annotations

import math
from collections.abc import Iterator
from itertools import zip_longest
from typing import Any

import msgspec

from gedump.formats.arrays.torch_file import dtype_of_torch
from gedump.records.dtypes import dtype_named
from gedump.records.splits import Group, Split, groups_in
from gedump.records.tensor import FLOAT16_MAX, MAX_AXES, Layout, Role, Stats, Tensor, check_shape

COUNTS = ("nan", "pos_inf", "neg_inf", "at_highest", "at_lowest")
"""The keys that `gedump.watch` adds to msprobe's, which also tell tensors apart."""
_IDENTITY = ("Max", "Min", "Mean", "Norm", *COUNTS)
_MAX_LABEL = 200
_MAX_MESH_AXES = 8
_WORDS = ("nan", "inf", "infinity")


def is_tensor(item: Any) -> bool:
    """A user's dict may have any keys, so a tensor is known by a dtype and a shape together."""
    return (
        isinstance(item, dict) and isinstance(item.get("dtype"), str) and isinstance(item.get("shape"), list)
    )


def leaves(value: Any) -> Iterator[tuple[str, Any]]:
    """The tensors and the other values in nested lists and dicts, each with the keys that lead to it."""
    stack: list[tuple[str, Any]] = [("", value)]
    while stack:
        label, item = stack.pop()
        if isinstance(item, list):
            item = dict(enumerate(item))
        elif not isinstance(item, dict) or is_tensor(item) or isinstance(item.get("type"), str):
            yield label[1:], item
            continue
        stack += [(f"{label[-_MAX_LABEL:]}.{key}", inner) for key, inner in reversed(item.items())]


def _number(described: dict[str, Any], key: str) -> float:
    value = described.get(key)
    if type(value) is float:
        return value
    return float(described[key]) if _is_number(value) else math.nan


def _is_number(value: object) -> bool:
    """Tools that write strict JSON turn NaN and Inf into words."""
    return isinstance(value, (float, int)) or (
        isinstance(value, str) and value.lower().lstrip("+-") in _WORDS
    )


def _stats(described: dict[str, Any], dtype: str, count: int) -> Stats | None:
    """Mean and Norm are kept in the tensor's dtype and may overflow, so only Max and Min show bad values."""
    if not count or not _is_number(described.get("Max")) or not _is_number(described.get("Min")):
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
    counts = [described.get(key, sign) for key, sign in zip(COUNTS, shown, strict=True)]
    if not any(counts) and math.isfinite(total := mean * count) and math.isfinite(squares := norm * norm):
        return Stats(count, low, high, total, squares)
    nan, pos_inf, neg_inf, at_highest, at_lowest = (min(max(int(found), 0), count) for found in counts)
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
        # The keys are hashes, since the texts would take more memory than the file.
        self._numbers: dict[int, int] = {}
        self._latest: dict[int, int] = {}

    def number(self, statistics: str, address: object, role: Role) -> int:
        figures, key = hash(statistics), hash(f"{statistics}{address}")
        if role == "input" and key not in self._numbers and figures in self._latest:
            return self._latest[figures]  # A copy that no entry made.
        number = self._numbers.setdefault(key, len(self._numbers) + 1)
        if address is not None:
            self._latest[figures] = number
        return number


def _is_received(described: dict[str, Any], stats: Stats | None, dtype: str) -> bool:
    """A gathered weight has its bad values from other ranks if this rank's shard has none."""
    if not stats or not isinstance(shard := described.get("shard"), dict):
        return bool(described.get("is_pending"))
    own = _stats(shard, dtype, stats.count)
    return bool(stats.non_finite) and not (own and own.non_finite)


def splits_of(described: dict[str, Any], rank: int | None) -> tuple[Split, ...]:
    """`watch` writes `groups`, and msprobe `device_mesh`."""
    if not (placements := described.get("placements")):
        return ()
    if len(placements) > _MAX_MESH_AXES:
        return (Split("unknown"),)
    groups = described.get("groups") or groups_in(described.get("device_mesh", []), rank)
    groups = msgspec.convert(groups, list[Group | None])
    splits = []
    for placement, group in zip_longest(placements, groups[: len(placements)]):
        if group and len(range(*group)) == 1:
            continue
        if shard := placement.get("Shard"):
            axis = range(len(described["shape"]))[shard["dim"]]
            splits.append(Split("scattered" if shard.get("is_strided") else "shard", axis, group))
        elif "Partial" in placement:
            operation = placement["Partial"].get("reduce_op")
            splits.append(Split(operation if operation in ("sum", "avg") else "unknown", 0, group))
    return tuple(splits)


def tensor_of(described: dict[str, Any], role: Role, index: int, links: Links) -> Tensor:
    shape = tuple(map(int, described["shape"]))
    check_shape(shape)
    dtype, count = dtype_of_torch(described["dtype"]), min(math.prod(shape), 1 << 56)
    stats = _stats(described, dtype, count)
    identity = repr([dtype, count, *map(described.get, _IDENTITY)])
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
        needs_gradient=described.get("requires_grad") is True,
        is_received=_is_received(described, stats, dtype),
        is_partial="Partial" in str(described.get("placements", "")),
        is_unwritten=bool(described.get("is_unwritten")),
        strides=tuple(map(int, described.get("strides", ())))[:MAX_AXES],
        writer=str(described.get("writer", "")),
    )
