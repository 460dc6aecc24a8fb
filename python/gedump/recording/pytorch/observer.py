"""Turns the values that pass through a model into entries."""

from __future__ import annotations

import warnings
import weakref
from collections.abc import Mapping
from typing import Any

import torch

from gedump.recording.pytorch.journal import Journal
from gedump.recording.pytorch.reducing import (
    Described,
    add_statistics,
    describe,
    reduce_on_device,
    reduce_on_host,
    version_of,
)
from gedump.recording.pytorch.saving import Saver

_MAX_DEPTH = 4
_PLAIN = (torch.Tensor, torch.nn.Parameter)
REDUCES_ON_HOST = {"cpu"}


def is_cache(name: object) -> bool:
    return isinstance(name, str) and ("cache" in name or "past" in name)


def tensors_in(value: Any, depth: int = 0) -> list[torch.Tensor]:
    if isinstance(value, torch.Tensor):
        return [value]
    if isinstance(value, Mapping):
        value = [item for key, item in value.items() if not is_cache(key)]
    is_sequence = isinstance(value, list | tuple) and depth < _MAX_DEPTH
    return [tensor for item in value for tensor in tensors_in(item, depth + 1)] if is_sequence else []


class Observer:
    def __init__(self, journal: Journal, *, saves_tensors: bool) -> None:
        self.journal, self._saver = journal, Saver() if saves_tensors else None
        self.is_busy = False
        """While it is, operators are our own."""
        self._parameters: dict[int, tuple[weakref.ref[torch.Tensor], str]] = {}
        """By address, each with its name."""
        self.weights: dict[tuple[object, ...], tuple[int, Described]] = {}
        """What was read of each, and at which version."""
        self._unreadable: set[torch.dtype] = set()

    def note_weights(self, module: torch.nn.Module) -> None:
        for name, item in module._parameters.items():
            if type(item) is torch.nn.Parameter:
                self._parameters[item.data_ptr()] = weakref.ref(item), name

    def values(self, value: Any, name: str, depth: int = 0) -> Any:
        """`value` with each tensor described. `name` is for its file."""
        if isinstance(value, torch.Tensor):
            return self.tensor(value, name)
        if isinstance(value, int | float):
            return {"type": type(value).__name__, "value": value}
        if isinstance(value, list | tuple) and depth < _MAX_DEPTH:
            return [self.values(item, f"{name}.{at}", depth + 1) for at, item in enumerate(value)]
        if isinstance(value, dict) and depth < _MAX_DEPTH:
            return {
                str(key): self.values(item, f"{name}.{key}", depth + 1)
                for key, item in value.items()
                if not is_cache(key)
            }
        return None

    def tensor(self, tensor: torch.Tensor, name: str) -> Described | None:
        self.is_busy = True
        try:
            return self._read_unless_known(getattr(tensor, "_local_tensor", tensor), name)
        except Exception as error:  # Whatever a backend raises, the job must go on.
            if tensor.dtype not in self._unreadable:
                self._unreadable.add(tensor.dtype)
                warnings.warn(f"gedump: skipped a tensor of {tensor.dtype} in {name}: {error}", stacklevel=1)
            return None
        finally:
            self.is_busy = False

    def _read_unless_known(self, tensor: torch.Tensor, name: str) -> Described:
        if tensor.is_nested:
            raise ValueError("it is a nested tensor")
        if (
            type(tensor) not in _PLAIN
            or tensor.is_meta
            or tensor.layout != torch.strided
            or not tensor.numel()
        ):
            return describe(tensor)
        reference, parameter_name = self._parameters.get(address := tensor.data_ptr(), (None, ""))
        parameter = reference() if reference else None
        # A sharded model frees its weights, and their memory is then used for others.
        if parameter is None or parameter.data_ptr() != address:
            return self._read(tensor, name)
        key = (id(parameter), address, tensor.shape, tensor.stride(), tensor.dtype)
        version = version_of(tensor)
        if self.weights.get(key, (None,))[0] != version:
            self.weights[key] = version, self._read(tensor, name)
            self.weights[key][1]["parameter"] = parameter_name
            return self.weights[key][1]
        known = self.weights[key][1]
        # Its file is in the folder of the step that read it.
        return (
            {field: value for field, value in known.items() if field != "data_name"}
            if "data_name" in known
            else known
        )

    def _read(self, tensor: torch.Tensor, name: str) -> Described:
        described, stats = describe(tensor), None
        described["address"] = tensor.data_ptr()
        if tensor.device.type in REDUCES_ON_HOST:
            stats = reduce_on_host(tensor)
            self.journal.has_non_finite |= stats.non_finite > 0
            add_statistics(described, stats)
        else:
            self.journal.on_device.append((described, tensor.numel(), reduce_on_device(tensor)))
        if self._saver:
            described["data_name"] = self._saver.save(tensor, stats, self.journal.folder, name)
        return described
