"""Reads tensors on a device, with three launches for each and one wait for all.

Counting bad values would take a pass and a mask for each kind, so a count of 1 stands for any number.
"""

from __future__ import annotations

import math
import sys
from collections import defaultdict
from collections.abc import Iterator
from contextlib import nullcontext
from typing import Any, NamedTuple

import torch

from gedump.recording.pytorch.described import Described, Place
from gedump.recording.pytorch.host import unseen_by_modes
from gedump.records.tensor import FLOAT16_MAX, Stats

_SLICE_BYTES = 64 << 20
"""A kernel may first copy its input, and widen it to the dtype of the sum."""
_LOOSE_FIGURES = 4096
"""The allocator gives each 512 bytes, so this many are put into one tensor."""
_MAX_AXES = 8
FLOATS = (torch.float16, torch.bfloat16, torch.float32, torch.float64)
_INTEGERS = (torch.bool, torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64)
_PLAIN_NPU_FORMATS = (-1, 0, 1, 2, 30)
"""Undefined, NCHW, NHWC, ND and NCDHW."""
_SAFE_TO_SQUARE = 1e-15, 1e15


class Reading(NamedTuple):
    described: Described
    place: Place
    dtype: torch.dtype
    slices: int


def is_capturing() -> bool:
    """Whether launches go into a graph. Ours would be replayed with it, and a wait would end the capture."""
    for name in "npu", "cuda":
        backend = vars(torch).get(name)
        if backend and backend.is_initialized() and backend.is_current_stream_capturing():
            return True
    return False


def can_read(tensor: torch.Tensor) -> bool:
    """Decided before any launch, since torch_npu's queue fails later, on its own thread and for good."""
    if tensor.dtype not in FLOATS + _INTEGERS and tensor.dtype != torch.complex64:
        return False
    if tensor.dim() + tensor.is_complex() > _MAX_AXES and not tensor.is_contiguous():
        return False
    return private_format(tensor) is None


def private_format(tensor: torch.Tensor) -> int | None:
    """The number of its tiled layout on an NPU, in which strides do not say where a value is."""
    format_of = getattr(sys.modules.get("torch_npu"), "get_npu_format", None)
    if not format_of or tensor.device.type != "npu":
        return None
    with unseen_by_modes():
        number = int(format_of(tensor))
    return None if number in _PLAIN_NPU_FORMATS else number


def _sum_dtype(dtype: torch.dtype) -> torch.dtype:
    if dtype in _INTEGERS:
        return torch.int64
    return torch.float64 if dtype == torch.float64 else torch.float32


def _as_numbers(tensor: torch.Tensor) -> torch.Tensor:
    tensor = tensor.detach()
    if tensor.dim() >= _MAX_AXES and tensor.is_contiguous():
        tensor = tensor.view(-1)
    if tensor.is_complex():
        return torch.view_as_real(tensor.conj() if tensor.is_conj() else tensor)
    return tensor.view(torch.uint8) if tensor.dtype == torch.bool else tensor


def _slices(tensor: torch.Tensor, limit: int) -> Iterator[torch.Tensor]:
    """Views of at most `limit` values."""
    if tensor.numel() <= limit:
        yield tensor
    elif tensor.is_contiguous():
        yield from tensor.view(-1).split(limit)
    else:
        axis = max((axis for axis, size in enumerate(tensor.shape) if size > 1), key=tensor.stride)
        for part in tensor.split(max(limit * tensor.shape[axis] // tensor.numel(), 1), axis):
            yield from _slices(part, limit)


class _Queue:
    """The figures that one stream has been asked for."""

    def __init__(self) -> None:
        self.readings: list[Reading] = []
        self._loose: dict[torch.dtype, list[torch.Tensor]] = defaultdict(list)
        self._packed: dict[torch.dtype, list[torch.Tensor]] = defaultdict(list)

    def add(self, tensor: torch.Tensor, described: Described, place: Place) -> None:
        values = _as_numbers(tensor)
        dtype, wide = values.dtype, _sum_dtype(values.dtype)
        needs_copy = wide != dtype or not values.is_contiguous()
        parts = list(_slices(values, _SLICE_BYTES // wide.itemsize)) if needs_copy else [values]
        figures = []
        for part in parts:
            figures += [*torch.aminmax(part), part.sum(dtype=wide)]
            if dtype in FLOATS:
                figures.append(torch.linalg.vector_norm(part, dtype=wide))
        for figure in figures:
            self._loose[figure.dtype].append(figure)
        self.readings.append(Reading(described, place, dtype, len(parts)))
        if len(self._loose[wide]) >= _LOOSE_FIGURES:
            self._pack()

    def _pack(self) -> None:
        for dtype, figures in self._loose.items():
            self._packed[dtype].append(torch.stack(figures).view(torch.uint8))
        self._loose.clear()

    def fetch(self) -> Iterator[tuple[Reading, Stats]]:
        """The figures of all dtypes travel as bytes, in one copy."""
        self._pack()
        sizes = [sum(map(len, packed)) for packed in self._packed.values()]
        fetched = torch.cat([part for packed in self._packed.values() for part in packed]).cpu().split(sizes)
        figures = {
            dtype: iter(data.clone().view(dtype).tolist())
            for dtype, data in zip(self._packed, fetched, strict=True)
        }
        return ((reading, _stats(reading, figures)) for reading in self.readings)


def _stats(reading: Reading, figures: dict[torch.dtype, Iterator[float]]) -> Stats:
    extremes, sums = figures[reading.dtype], figures[_sum_dtype(reading.dtype)]
    low, high, total, squares, has_nan = math.inf, -math.inf, 0.0, 0.0, False
    for _ in range(reading.slices):
        own_low, own_high = next(extremes), next(extremes)
        low, high, total = min(low, own_low), max(high, own_high), total + next(sums)
        norm = next(sums) if reading.dtype in FLOATS else 0
        squares += norm * norm
        has_nan |= math.isnan(own_high) or math.isnan(norm)
    peak = max(high, -low)
    if peak and not _SAFE_TO_SQUARE[0] < peak < _SAFE_TO_SQUARE[1]:
        squares = math.nan
    is_half = reading.dtype == torch.float16
    shown = (
        has_nan,
        high == math.inf,
        low == -math.inf,
        high == FLOAT16_MAX and is_half,
        low == -FLOAT16_MAX and is_half,
    )
    count = math.prod(reading.described.shape) * (2 if "complex" in reading.described.dtype else 1)
    return Stats(count, float(low), float(high), total, squares, *map(int, shown))


class DeviceReader:
    def __init__(self) -> None:
        self.waiting = 0
        """How many tensors wait for `fetch`."""
        self._queues: dict[tuple[torch.device, Any], _Queue] = defaultdict(_Queue)

    def add(self, tensor: torch.Tensor, described: Described, place: Place) -> None:
        device = tensor.device
        current_stream = getattr(vars(torch).get(device.type), "current_stream", None)
        with unseen_by_modes():
            self._queues[device, current_stream and current_stream(device)].add(tensor, described, place)
        self.waiting += 1

    def fetch(self) -> Iterator[tuple[Reading, Stats]]:
        """Each stream copies its own figures, since no other is known to have waited for them."""
        queues, self._queues, self.waiting = self._queues, defaultdict(_Queue), 0
        for (device, stream), queue in queues.items():
            with unseen_by_modes(), vars(torch)[device.type].stream(stream) if stream else nullcontext():
                fetched = queue.fetch() if queue.readings else ()
            yield from fetched
