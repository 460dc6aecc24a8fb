"""Turns the values that pass through a model into the parts of entries."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Mapping
from typing import Any

import torch
from msgspec import UNSET

from gedump.recording.pytorch.described import (
    Described,
    Place,
    add_counts,
    add_figures,
    describe,
    describe_other,
    describe_unrecorded,
    names_of,
)
from gedump.recording.pytorch.device import DeviceReader, can_read
from gedump.recording.pytorch.host import stats_on_host
from gedump.recording.pytorch.placements import groups_of, placements_of
from gedump.recording.pytorch.saving import Saver
from gedump.recording.pytorch.weights import Weight, Weights
from gedump.records.dtypes import dtype_named
from gedump.records.tensor import Stats, Tensor

_MAX_DEPTH = 4
PLAIN_TYPES = (torch.Tensor, torch.nn.Parameter)
_INDEXES = (torch.int32, torch.int64)
_DISPATCHED_IN_PYTHON = torch._C.DispatchKey.Python
Owner = tuple[torch.nn.Module, str]
"""A module, and its name for a weight."""


def is_cache(name: object) -> bool:
    return isinstance(name, str) and ("cache" in name or "past" in name)


def tensors_in(value: Any, depth: int = 0) -> list[torch.Tensor]:
    if isinstance(value, torch.Tensor):
        return [value]
    if isinstance(value, Mapping):
        value = [item for key, item in value.items() if not is_cache(key)]
    is_sequence = isinstance(value, list | tuple) and depth < _MAX_DEPTH
    return [tensor for item in value for tensor in tensors_in(item, depth + 1)] if is_sequence else []


def is_distributed(tensor: object) -> bool:
    """Whether it is a DTensor, without the slow import of that class."""
    return type(tensor) not in PLAIN_TYPES and hasattr(tensor, "_local_tensor")


def has_values(tensor: torch.Tensor) -> bool:
    """Not those of `vmap` and `grad`, of the meta device, or whose storage was freed."""
    if not torch._C._has_storage(tensor) or torch._C._functorch.is_functorch_wrapped_tensor(tensor):
        return False
    if tensor.is_nested or tensor.is_meta:
        return False
    return bool(tensor.data_ptr() and tensor.untyped_storage().nbytes()) or not tensor.numel()


class Observer:
    def __init__(self, saver: Saver | None, on_bad: Callable[[Place, Tensor], None]) -> None:
        self.weights, self.device = Weights(), DeviceReader()
        self.bad_tensors = 0
        self._saver, self._on_bad = saver, on_bad
        self._writers: weakref.WeakKeyDictionary[torch.UntypedStorage, str] = weakref.WeakKeyDictionary()

    def values(self, value: Any, entry: str, label: str, depth: int = 0, *, in_cache: bool = False) -> Any:
        """`value` with each tensor described. A cache is large and partly stale, so only its indexes are."""
        if isinstance(value, torch.Tensor):
            if in_cache and value.dtype not in _INDEXES:
                return self.unrecorded(value)
            return self.tensor(value, entry, label)
        if isinstance(value, (list, tuple)) and depth < _MAX_DEPTH:
            return [
                self.values(item, entry, f"{label}.{at}", depth + 1, in_cache=in_cache)
                for at, item in enumerate(value)
            ]
        if isinstance(value, dict) and depth < _MAX_DEPTH:
            return {
                ascii(key).strip("'"): self.values(
                    item, entry, f"{label}.{key}", depth + 1, in_cache=in_cache or is_cache(key)
                )
                for key, item in value.items()
            }
        return describe_other(value)

    def unrecorded(self, tensor: torch.Tensor) -> dict[str, Any]:
        return describe_unrecorded(tensor, self._writer_of(tensor))

    def note_writer(self, written: Any, name: str) -> None:
        """All views of a buffer get the writer, since a kernel may write past its own."""
        for tensor in tensors_in(written):
            if type(tensor) in PLAIN_TYPES and torch._C._has_storage(tensor):
                self._writers[tensor.untyped_storage()] = name

    def _writer_of(self, tensor: torch.Tensor) -> str | None:
        if self._writers and type(tensor) in PLAIN_TYPES and torch._C._has_storage(tensor):
            return self._writers.get(tensor.untyped_storage())
        return None

    def tensor(
        self, tensor: torch.Tensor, entry: str, label: str, owner: Owner | None = None
    ) -> Described | None:
        """`None` if it has no values. If it has some that cannot be read, its figures are null."""
        if type(tensor) not in PLAIN_TYPES:
            with torch._C.DisableTorchFunctionSubclass():
                return self._of_subclass(tensor, entry, label, owner)
        return self._of_storage(tensor, entry, label, owner)

    def _of_subclass(self, tensor: Any, entry: str, label: str, owner: Owner | None) -> Described | None:
        if is_distributed(tensor):
            if described := self.tensor(tensor._local_tensor, entry, label, owner):
                described.placements = placements_of(tensor)
                described.groups = groups_of(tensor.device_mesh)
                described.requires_grad = tensor.requires_grad
            return described
        if hasattr(tensor, "trigger_wait"):
            # Only the job may wait for a collective. Whatever reads the result next shows its values.
            if tensor.completed:
                return self.tensor(tensor.elem, entry, label, owner)
            described = describe(tensor)
            described.is_pending = True
            return None if label.startswith("output") else described
        if not torch._C._dispatch_keys(tensor).has(_DISPATCHED_IN_PYTHON):
            return self._of_storage(tensor, entry, label, owner)
        return None if tensor.is_nested or hasattr(tensor, "fake_mode") else describe(tensor)

    def _of_storage(
        self, tensor: torch.Tensor, entry: str, label: str, owner: Owner | None
    ) -> Described | None:
        if not has_values(tensor):
            return None
        if not tensor.numel():
            return describe(tensor)
        weight = self.weights.named(*owner, tensor) if owner else self.weights.at(tensor.data_ptr())
        return self._of_weight(weight, tensor, entry, label) if weight else self._read(tensor, entry, label)

    def _of_weight(self, weight: Weight, tensor: torch.Tensor, entry: str, label: str) -> Described:
        view = tensor.shape, tensor.stride(), tensor.dtype
        if (described := weight.views.get(view)) is None:
            described = weight.views[view] = self._read(tensor, entry, label)
            described.parameter, described.shard = weight.name, weight.shard or UNSET
        return described

    def _read(self, tensor: torch.Tensor, entry: str, label: str) -> Described:
        described, stats = describe(tensor), None
        is_known_type = dtype_named(names_of(tensor.dtype)[1]).bits >= 8
        if not is_known_type or not (tensor.is_cpu or can_read(tensor)):
            return described
        described.address, described.writer = tensor.data_ptr(), self._writer_of(tensor) or UNSET
        if not tensor.is_contiguous():
            described.strides = tensor.stride()
        if tensor.is_cpu:
            stats = stats_on_host(tensor)
            add_counts(described, stats)
            self._add(described, stats, tensor.dtype, entry, label)
        else:
            self.device.add(tensor, described, Place(entry, label))
        if self._saver:
            described.data_name = self._saver.save(tensor, stats, f"{entry}.{label}")
        return described

    def _add(self, described: Described, stats: Stats, dtype: torch.dtype, entry: str, label: str) -> None:
        is_float = dtype.is_floating_point or dtype.is_complex
        add_figures(described, stats, is_float=is_float)
        if is_float and (stats.non_finite or stats.at_highest or stats.at_lowest):
            self.bad_tensors += 1
            self._on_bad(Place(entry, label), Tensor(dtype=names_of(dtype)[1], stats=stats))

    def fetch(self) -> None:
        """Waits for the device, and completes the descriptions of its tensors."""
        for reading, stats in self.device.fetch():
            self._add(reading.described, stats, reading.dtype, *reading.place)

    def end_step(self) -> None:
        self.weights.end_step()
        if self._saver:
            self._saver.end_step()
            # A weight's file is in the folder of the step that read it.
            for described in self.weights.descriptions():
                described.data_name = UNSET
