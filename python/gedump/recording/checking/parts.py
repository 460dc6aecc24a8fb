"""Chooses a part of a call that is too large to check whole. The part is a valid call by itself."""

from __future__ import annotations

import math
from collections.abc import Callable
from random import Random
from typing import Any, NamedTuple, TypeAlias

import torch

from gedump.recording.checking.arguments import Arguments, count_values, tensors_in, with_tensors
from gedump.recording.checking.axes import axes_of, cut, labelled, sizes_of
from gedump.recording.checking.limits import MAX_MULTIPLICATIONS, MAX_VALUES, NotChecked
from gedump.recording.checking.operators import Operator
from gedump.recording.checking.regions import to_host
from gedump.recording.pytorch.device import private_format

Reader: TypeAlias = Callable[[str, Any], Any]
"""Copies the part of an argument to the host. The name of the result is empty."""
_SHARE_OF_LIMITS = 4
"""A part need not be as large as a whole call may be."""


class _Lookup(NamedTuple):
    """An operator that touches only the rows of its tables that an argument names."""

    indices: str
    tables: tuple[str, ...]
    names_slots: bool = False
    """Whether the index counts the tokens of a paged cache, and not its blocks."""


_LOOKUPS = {
    "embedding": _Lookup("indices", ("weight",)),
    "npu_fused_infer_attention_score": _Lookup("block_table", ("key", "value", "key_rope")),
    "_npu_paged_attention": _Lookup("block_table", ("key_cache", "value_cache")),
    "npu_scatter_pa_kv_cache": _Lookup("slot_mapping", ("key_cache", "value_cache"), names_slots=True),
}


def part_of(operator: Operator, given: Arguments, choose: Random | None) -> Reader | None:
    """`None` if the call fits. Without `choose`, the part is at the end, where a tail would be wrong."""
    axes = axes_of(operator, given)
    sizes = sizes_of(axes, given) if axes else {}
    if axes and not _fits(axes, given, sizes, 1):
        return _window(axes, given, sizes, choose)
    if _multiplications(operator, given) > MAX_MULTIPLICATIONS:
        raise NotChecked("too_large")
    if count_values(given) <= MAX_VALUES:
        return None
    if operator.base.startswith("_foreach_"):
        return _some_tensors(given, choose)
    if (lookup := _LOOKUPS.get(operator.base)) and given.get(lookup.indices) is not None:
        return _used_rows(lookup, given)
    raise NotChecked("too_large")


def _multiplications(operator: Operator, given: Arguments) -> float:
    """Roughly, for the other kernels whose time grows faster than their tensors."""
    if operator.reference:
        return 0
    if "attention" in operator.base and "key" in given:
        return float(2 * given["query"].numel() * given["key"].shape[-2])
    if "conv" in operator.base and "weight" in given and "input" in given:
        places = (
            given["input"].numel() / max(1, given["input"].shape[1]) / math.prod(given.get("stride", [1]))
        )
        return float(places * given["weight"].numel())
    return 0


def _fits(axes: dict[str, str], given: Arguments, sizes: dict[str, int], share: int) -> bool:
    values = math.prod(sizes.get(label, 1) for label in axes[""])
    for name in axes:
        for tensor in tensors_in(given.get(name)):
            values += math.prod(sizes[label] for _, label, _ in labelled(tensor, axes[name]))
    return values * share <= MAX_VALUES and math.prod(sizes.values()) * share <= MAX_MULTIPLICATIONS


def _window(axes: dict[str, str], given: Arguments, whole: dict[str, int], choose: Random | None) -> Reader:
    if any(private_format(tensor) is not None for tensor in tensors_in(given)):
        raise NotChecked("too_large")  # A slice of it would first be converted whole, on the device.
    sizes, free = dict(whole), [label for label in whole if label != "k"]
    while not _fits(axes, given, sizes, _SHARE_OF_LIMITS):
        longest = max(free, key=lambda label: sizes[label], default=None)
        if longest is None or sizes[longest] == 1:
            raise NotChecked("too_large")
        sizes[longest] //= 2
    room = {label: whole[label] - sizes[label] for label in whole}
    starts = {label: choose.randint(0, size) if choose else size for label, size in room.items()}
    ranges = {label: slice(start, start + sizes[label]) for label, start in starts.items()}
    return lambda name, value: with_tensors(cut(value, axes.get(name, ""), ranges), to_host)


def _some_tensors(given: Arguments, choose: Random | None) -> Reader:
    lists = [value for value in given.values() if isinstance(value, list | tuple)]
    order = list(reversed(range(len(lists[0]))))
    if choose:
        choose.shuffle(order)
    chosen, room = [], MAX_VALUES // _SHARE_OF_LIMITS
    for at in order:
        if (size := count_values([items[at] for items in lists])) <= room:
            chosen.append(at)
            room -= size
    if not chosen:
        raise NotChecked("too_large")

    def read(name: str, value: Any) -> Any:
        if isinstance(value, list | tuple):
            value = [value[at] for at in chosen]
        elif name == "scalars":
            value = value.cpu()[chosen]
        return with_tensors(value, to_host)

    return read


def _used_rows(lookup: _Lookup, given: Arguments) -> Reader:
    tables = [given[name] for name in lookup.tables if given.get(name) is not None]
    index, per_row = to_host(given[lookup.indices]), 1
    if lookup.names_slots:
        per_row = tables[0][0].numel() // given["key"][0].numel()
    is_used = (index >= 0) & (index < len(tables[0]) * per_row)
    rows, places = (index[is_used] // per_row).unique(return_inverse=True)
    index[is_used] = (places * per_row + index[is_used] % per_row).to(index.dtype)
    values = count_values(given) + sum((len(rows) - len(table)) * table[0].numel() for table in tables)
    if values > MAX_VALUES or not len(rows) or any(private_format(table) is not None for table in tables):
        raise NotChecked("too_large")

    def read(name: str, value: Any) -> Any:
        if name in lookup.tables and value is not None:
            return torch.stack([to_host(value[row]) for row in rows.tolist()])
        return index if name == lookup.indices else with_tensors(value, to_host)

    return read
