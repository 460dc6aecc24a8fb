"""Copies a call's tensors to the host with the memory around them, and sees what the call did to it."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch

from gedump.recording.checking.arguments import Arguments, Slot, as_array, bytes_of, slots_in, with_tensors
from gedump.recording.pytorch.device import private_format
from gedump.records.checks import Fault

_MARGIN_BYTES = 1 << 20
"""A storage may be a flat buffer of gigabytes."""
_CHUNK_BYTES = 1 << 20
_ALIGNMENT_BYTES = 512
_MAX_GAPS = 4
"""Views that lie further apart than this many times their size are copied one by one."""


def to_host(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.to("cpu", copy=True)


def _span(tensor: torch.Tensor) -> tuple[int, int]:
    """In bytes from the start of its storage."""
    last = sum((size - 1) * stride for size, stride in zip(tensor.shape, tensor.stride(), strict=True))
    return tensor.storage_offset() * tensor.itemsize, (tensor.storage_offset() + last + 1) * tensor.itemsize


def _are_equal(first: torch.Tensor, second: torch.Tensor) -> bool:
    pairs = zip(first.split(_CHUNK_BYTES), second.split(_CHUNK_BYTES), strict=True)
    return all(np.array_equal(as_array(mine), as_array(other)) for mine, other in pairs)


@dataclass
class _Region:
    """A stretch of one storage, or with `start=None` a single tensor without what lies around it."""

    tensors: dict[Slot, torch.Tensor]
    source: torch.Tensor
    start: int | None

    def __post_init__(self) -> None:
        self.before = to_host(self.source)

    def view(self, memory: torch.Tensor, tensor: torch.Tensor) -> torch.Tensor:
        """`tensor`, in a copy of the region."""
        if self.start is None:
            return memory
        if memory.dtype != tensor.dtype:
            whole = memory.nbytes // tensor.itemsize * tensor.itemsize
            memory = memory.view(torch.uint8)[:whole].view(tensor.dtype)
        offset = tensor.storage_offset() - self.start // tensor.itemsize
        return memory.as_strided(tensor.shape, tensor.stride(), offset)

    def _changed_in(self, changed: torch.Tensor, tensor: torch.Tensor) -> torch.Tensor:
        """The flags of the bytes of `tensor`."""
        if self.start is None:
            return changed
        strides = [stride * tensor.itemsize for stride in tensor.stride()]
        return changed.as_strided(
            [*tensor.shape, tensor.itemsize], [*strides, 1], _span(tensor)[0] - self.start
        )

    def side_effect(self, written: tuple[str, ...], shapes: dict[Slot, torch.Size]) -> Fault | None:
        # An `out` that was resized has another extent, and perhaps other memory.
        if any(tensor.shape != shapes[slot] for slot, tensor in self.tensors.items()):
            return None
        before, after = bytes_of(self.before), bytes_of(self.source.cpu())
        if _are_equal(before, after):
            return None
        changed = before != after
        outputs = [slot for slot in self.tensors if slot.argument in written]
        for slot in outputs:
            self._changed_in(changed, self.tensors[slot]).fill_(False)
        if not (count := int(changed.count_nonzero())):
            return None
        for slot, tensor in self.tensors.items():
            if self._changed_in(changed, tensor).any():
                return Fault(kind="changed_input", argument=slot.argument, index=list(slot.path), count=count)
        slot = next(iter(outputs or self.tensors))
        return Fault(kind="stray_write", argument=slot.argument, index=list(slot.path), count=count)


def _regions_of(tensors: dict[Slot, torch.Tensor]) -> Iterator[_Region]:
    """They share one storage."""
    finest = min(tensors.values(), key=lambda tensor: tensor.itemsize)
    starts, ends = zip(*map(_span, tensors.values()), strict=True)
    own_bytes = sum(tensor.nbytes for tensor in tensors.values())
    is_dense = max(ends) - min(starts) <= _MAX_GAPS * own_bytes + _MARGIN_BYTES
    if not is_dense or private_format(finest) is not None:
        yield from (_Region({slot: tensor}, tensor, None) for slot, tensor in tensors.items())
        return
    start = max(0, min(starts) - _MARGIN_BYTES) // _ALIGNMENT_BYTES * _ALIGNMENT_BYTES
    end = min(finest.untyped_storage().nbytes(), max(ends) + _MARGIN_BYTES)
    source = finest.as_strided([(end - start) // finest.itemsize], [1], start // finest.itemsize)
    yield _Region(tensors, source, start)


class Regions:
    def __init__(self, given: Arguments) -> None:
        storages: dict[int, dict[Slot, torch.Tensor]] = defaultdict(dict)
        for name, value in given.items():
            for slot, item in slots_in(value, Slot(name)):
                if isinstance(item, torch.Tensor) and item.numel():
                    storages[item.untyped_storage()._cdata][slot] = item
        self._regions = [region for tensors in storages.values() for region in _regions_of(tensors)]
        owned = [(region, *item) for region in self._regions for item in region.tensors.items()]
        self._shapes = {slot: tensor.shape for _, slot, tensor in owned}
        copies = {id(tensor): region.view(region.before, tensor) for region, _, tensor in owned}
        self.arguments: Arguments = with_tensors(
            given, lambda tensor: copies[id(tensor)] if tensor.numel() else to_host(tensor)
        )

    def side_effect(self, written: tuple[str, ...]) -> Fault | None:
        """A change to anything but the `written` arguments."""
        for region in self._regions:
            # A copy of one tensor alone cannot tell its own change from that of a tensor which overlaps it.
            storage = region.source.untyped_storage()._cdata
            if region.start is None and storage in self._storages_of(written):
                continue
            if fault := region.side_effect(written, self._shapes):
                return fault
        return None

    def _storages_of(self, names: tuple[str, ...]) -> set[int]:
        regions = (item for item in self._regions if any(slot.argument in names for slot in item.tensors))
        return {region.source.untyped_storage()._cdata for region in regions}
