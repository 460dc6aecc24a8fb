"""A tensor's statistics, in the words of a `dump.json`."""

from __future__ import annotations

import ctypes
import math
from contextlib import suppress
from functools import cache
from typing import Any, TypeAlias

import torch

from gedump.formats.arrays.torch_file import dtype_of_torch
from gedump.records.tensor import Stats, stats_of

Described: TypeAlias = dict[str, Any]


@cache
def _names(dtype: torch.dtype) -> tuple[str, str]:
    return str(dtype), dtype_of_torch(str(dtype))


def describe(tensor: torch.Tensor) -> Described:
    return {
        "type": "torch.Tensor",
        "dtype": _names(tensor.dtype)[0],
        "shape": list(tensor.shape),
        "requires_grad": tensor.requires_grad,
    }


def _is_dense(tensor: torch.Tensor) -> bool:
    """Whether its values fill one stretch of memory, in whatever order."""
    expected = 1
    for stride, size in sorted(zip(tensor.stride(), tensor.shape, strict=True)):
        if size > 1 and stride != expected:
            return False
        expected *= size
    return True


def has_non_finite(tensor: torch.Tensor) -> bool:
    with suppress(Exception):  # Whatever a backend raises, the job must go on.
        return not getattr(tensor, "_local_tensor", tensor).isfinite().all()
    return False


def version_of(tensor: torch.Tensor) -> int:
    return 0 if tensor.is_inference() else tensor._version


def host_bytes(tensor: torch.Tensor) -> Any:
    """A view of a dense CPU tensor, which the caller must keep alive."""
    if not (address := tensor.data_ptr()):
        raise ValueError("it has no storage")
    return (ctypes.c_ubyte * tensor.nbytes).from_address(address)


def reduce_on_host(tensor: torch.Tensor) -> Stats:
    if not (tensor.is_contiguous() or _is_dense(tensor)) or tensor.is_neg():
        tensor = tensor.detach().resolve_neg().contiguous()
    return stats_of(host_bytes(tensor), _names(tensor.dtype)[1])


def reduce_on_device(tensor: torch.Tensor) -> torch.Tensor:
    """The figures for `stats_from_device`. Only ordinary operators run, so any layout works."""
    values = tensor.detach().float()
    is_finite = values.isfinite()
    finite = values.where(is_finite, 0)
    # Scaled first, since float32 cannot hold the squares of its own large values.
    peak = finite.abs().max().clamp(min=1e-30)
    limit = torch.finfo(tensor.dtype).max if tensor.dtype == torch.float16 else math.nan
    marks = [values.isnan(), values == math.inf, values == -math.inf, values == limit, values == -limit]
    figures = [values.where(is_finite, math.inf).min(), values.where(is_finite, -math.inf).max(), peak]
    scaled = finite / peak
    return torch.stack(
        [*figures, scaled.sum(), scaled.square().sum(), *(mark.sum().float() for mark in marks)]
    )


def stats_from_device(count: int, figures: list[float]) -> Stats:
    low, high, peak, total, squares, *counts = figures
    return Stats(count, low, high, total * peak, squares * peak * peak, *map(int, counts))


def add_statistics(described: Described, stats: Stats) -> None:
    """msprobe's four figures cover all values. The keys after them are ours."""
    mean, norm = stats.sum / stats.count, math.sqrt(stats.squares)
    described.update(Max=stats.max, Min=stats.min, Mean=mean, Norm=norm, nan=stats.nan)
    if stats.at_highest or stats.at_lowest:
        described.update(at_highest=stats.at_highest, at_lowest=stats.at_lowest)
    if not stats.non_finite:
        return
    described.update(pos_inf=stats.pos_inf, neg_inf=stats.neg_inf)
    if stats.non_finite < stats.count:
        described.update(Max_except_inf_nan=stats.max, Min_except_inf_nan=stats.min)
    extremes = [math.inf] * bool(stats.pos_inf) + [-math.inf] * bool(stats.neg_inf)
    described.update(
        Max=max(stats.max, *extremes, -math.inf),
        Min=min(stats.min, *extremes, math.inf),
        Mean=sum(extremes),
        Norm=math.inf,
    )
    if stats.nan:
        described.update(dict.fromkeys(("Max", "Min", "Mean", "Norm"), math.nan))
