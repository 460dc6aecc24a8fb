"""A tensor in the words of a `dump.json`."""

from __future__ import annotations

import math
from functools import cache
from typing import Any, NamedTuple

import msgspec
import torch
from msgspec import UNSET, Raw

from gedump.formats.arrays.torch_file import dtype_of_torch
from gedump.records.tensor import Stats

_NAN, _INF, _NEG_INF = Raw(b"NaN"), Raw(b"Infinity"), Raw(b"-Infinity")
_EXACT_SUMS = 2.0**53
_MAX_WORD = 32
_ONLY_PLACES = (torch.device, torch.layout, torch.memory_format)
"""They say where values lie, and change none."""
_FIGURES = {"max": "Max", "min": "Min", "mean": "Mean", "norm": "Norm"}
_FINITE_FIGURES = {"finite_max": "Max_except_inf_nan", "finite_min": "Min_except_inf_nan"}


class Described(msgspec.Struct, gc=False, rename=_FIGURES | _FINITE_FIGURES):
    """msprobe's four figures cover all values. The keys after them are ours, and are left out if unset."""

    type: str
    dtype: str
    shape: tuple[int, ...]
    requires_grad: bool
    max: Any = None
    min: Any = None
    mean: Any = None
    norm: Any = None
    address: Any = UNSET
    nan: Any = UNSET
    """It is set if bad values were counted, which only the CPU does."""
    pos_inf: Any = UNSET
    neg_inf: Any = UNSET
    at_highest: Any = UNSET
    at_lowest: Any = UNSET
    finite_max: Any = UNSET
    finite_min: Any = UNSET
    parameter: Any = UNSET
    data_name: Any = UNSET
    strides: Any = UNSET
    writer: Any = UNSET
    placements: Any = UNSET
    groups: Any = UNSET
    shard: Any = UNSET
    """For a weight that was gathered from several ranks, this rank's own part."""
    is_pending: Any = UNSET
    """A collective has not yet delivered its values."""
    is_unwritten: Any = UNSET


class Place(NamedTuple):
    """Where a tensor stands in a step."""

    entry: str
    label: str
    """Such as "output.0"."""


@cache
def names_of(dtype: torch.dtype) -> tuple[str, str]:
    """In torch and in the core."""
    return str(dtype), dtype_of_torch(str(dtype))


def describe(tensor: torch.Tensor) -> Described:
    return Described("torch.Tensor", names_of(tensor.dtype)[0], tuple(tensor.shape), tensor.requires_grad)


def describe_other(value: object) -> dict[str, Any] | None:
    """An argument that is no tensor and holds none that we can reach."""
    if isinstance(value, float):
        return {"type": "float", "value": number(float(value))}
    if isinstance(value, int):
        return {"type": type(value).__name__, "value": value if isinstance(value, bool) else int(value)}
    if isinstance(value, torch.dtype):
        return {"type": "torch.dtype", "value": str(value)}
    # A word is a mode, such as "tanh". Longer text may be a user's prompt.
    if type(value) is str and len(value) <= _MAX_WORD and value.isascii() and value.isidentifier():
        return {"type": "str", "value": value}
    return None if value is None or isinstance(value, _ONLY_PLACES) else describe_unrecorded(value)


def describe_unrecorded(value: object, writer: str | None = None) -> dict[str, Any]:
    return {"type": type(value).__name__, "value": None, "is_unrecorded": True, "writer": writer}


def number(value: float) -> float | Raw:
    """msprobe writes these words, though JSON does not have them."""
    if math.isfinite(value):
        return value
    if math.isnan(value):
        return _NAN
    return _INF if value > 0 else _NEG_INF


def add_figures(described: Described, stats: Stats, *, is_float: bool) -> None:
    """A sum that is NaN or infinite while all values are finite is unknown, and stays null."""
    if stats.nan:
        described.max = described.min = described.mean = described.norm = _NAN
    elif stats.pos_inf or stats.neg_inf:
        infinities = [math.inf] * bool(stats.pos_inf) + [-math.inf] * bool(stats.neg_inf)
        finite = [stats.max, stats.min] if stats.min <= stats.max else []
        described.max, described.min = number(max(infinities + finite)), number(min(infinities + finite))
        described.mean, described.norm = number(sum(infinities)), _INF
    else:
        described.max, described.min = stats.max, stats.min
        # Figures of integers must be equal on all devices, so only exact ones are written.
        if is_float or stats.count * max(stats.max, -stats.min) < _EXACT_SUMS:
            described.mean = stats.sum / stats.count
        described.norm = math.sqrt(stats.squares) if is_float else None


def add_counts(described: Described, stats: Stats) -> None:
    described.nan = stats.nan
    if stats.at_highest or stats.at_lowest:
        described.at_highest, described.at_lowest = stats.at_highest, stats.at_lowest
    if stats.non_finite:
        described.pos_inf, described.neg_inf = stats.pos_inf, stats.neg_inf
        if stats.non_finite < stats.count:
            described.finite_max, described.finite_min = stats.max, stats.min
