"""Checksums of weights, the norm of gradients and the memory in use, each with few launches and no wait."""

from __future__ import annotations

import mmap
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cache
from typing import Any

import numpy as np
import torch

from gedump.recording.pytorch.device import FLOATS, private_format
from gedump.recording.pytorch.host import host_bytes, is_dense
from gedump.recording.pytorch.observer import PLAIN_TYPES, has_values, is_distributed
from gedump.values.checksums import checksum

_WORDS = {1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64}
_MAX_LANES = 1024
_MAX_JOINED_BYTES = 32 << 20


def readable(tensor: Any) -> torch.Tensor | None:
    """This rank's values, if a kernel may be launched on them."""
    if is_distributed(tensor):
        tensor = tensor._local_tensor
    if type(tensor) not in PLAIN_TYPES or not has_values(tensor) or not tensor.numel() or tensor.is_quantized:
        return None
    own: torch.Tensor = tensor.detach()
    return own if own.is_cpu or private_format(own) is None else None


@cache
def _lanes(words: int) -> int:
    return next(lanes for lanes in range(min(words, _MAX_LANES), 0, -1) if words % lanes == 0)


def lane_sums(weight: torch.Tensor) -> torch.Tensor | None:
    """Sums of its bits as integers, which wrap. They are exact in any order, and take one launch."""
    if not is_dense(weight) or weight.is_complex():
        return None
    flat, size = weight.as_strided([weight.numel()], [1]), weight.itemsize
    # Devices have their best integer kernels for 32 bits.
    if size < 4 and flat.nbytes % 4 == flat.storage_offset() * size % 4 == 0:
        size = 4
    words = flat.view(_WORDS[size])
    return words.view(-1, _lanes(len(words))).sum(0, dtype=words.dtype)


def checksum_of(sums: torch.Tensor) -> str:
    return checksum(np.frombuffer(host_bytes(sums), f"i{sums.itemsize}"))


@cache
def _has_fused_norm(device_type: str) -> bool:
    key = torch._C._dispatch_key_for_device(device_type)
    return bool(torch._C._dispatch_has_kernel_for_dispatch_key("aten::_foreach_norm.Scalar", key))


def norms_of(gradients: Iterable[Any]) -> list[torch.Tensor]:
    """Tensors that together have the norm of all. Empty if that would take a launch for each gradient."""
    alike = defaultdict(list)
    for gradient in map(readable, gradients):
        if gradient is not None and gradient.dtype in FLOATS:
            alike[gradient.device, gradient.dtype].append(gradient)
    norms = []
    for (device, dtype), own in alike.items():
        wide = torch.float32 if dtype == torch.float16 else None  # A scaled norm is past 65504.
        if device.type == "cpu" or _has_fused_norm(device.type):
            norms.append(torch.stack(torch._foreach_norm(own, 2, dtype=wide)))
        elif sum(gradient.nbytes for gradient in own) <= _MAX_JOINED_BYTES:
            norms.append(torch.linalg.vector_norm(torch.cat(list(_flat(own))), dtype=wide))
        else:
            return []
    return norms


def _flat(tensors: Iterable[torch.Tensor]) -> Iterator[torch.Tensor]:
    for tensor in tensors:
        yield tensor.as_strided([tensor.numel()], [1]) if is_dense(tensor) else tensor.reshape(-1)


def host_memory() -> int | None:
    """The resident size of the process."""
    with suppress(OSError), open("/proc/self/statm", "rb", buffering=0) as file:
        return int(file.read(200).split()[1]) * mmap.PAGESIZE
    return None


def device_memory() -> int | None:
    """What the tensors on the current device take, by the allocator's own count."""
    for name in "npu", "cuda":
        backend = vars(torch).get(name)
        if backend and hasattr(backend, "memory_allocated") and backend.is_initialized():
            return int(backend.memory_allocated())
    return None
