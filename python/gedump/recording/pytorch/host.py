"""Reads tensors that lie in the host's memory."""

from __future__ import annotations

import ctypes
from typing import Any

import torch
from msgspec.structs import astuple

from gedump import _core
from gedump.recording.pytorch.described import names_of
from gedump.records.tensor import Stats


def is_dense(tensor: torch.Tensor) -> bool:
    """Whether its values fill one stretch of memory, in whatever order."""
    if tensor.is_contiguous():
        return True
    expected = 1
    for stride, size in sorted(zip(tensor.stride(), tensor.shape, strict=True)):
        if size > 1 and stride != expected:
            return False
        expected *= size
    return True


def unseen_by_modes() -> Any:
    """Hides our operators from the job's dispatch modes. Selective checkpointing counts and caches them."""
    return torch._C._DisableTorchDispatch()


def host_bytes(tensor: torch.Tensor) -> Any:
    """A view of a dense CPU tensor, which the caller must keep alive."""
    return (ctypes.c_ubyte * tensor.nbytes).from_address(tensor.data_ptr())


def stats_on_host(tensor: torch.Tensor) -> Stats:
    if is_dense(tensor) and not tensor.is_neg():
        return Stats(*_core.stats_at(tensor.data_ptr(), tensor.nbytes, names_of(tensor.dtype)[1]))
    # An expanded tensor may be far larger than its memory, so each value is read once.
    shape = [size if stride else 1 for size, stride in zip(tensor.shape, tensor.stride(), strict=True)]
    with unseen_by_modes():
        once = tensor.detach().as_strided(shape, tensor.stride()).resolve_neg().contiguous()
    count, low, high, *sums = astuple(stats_on_host(once))
    times = tensor.numel() // once.numel()
    return Stats(count * times, low, high, *(total * times for total in sums))
