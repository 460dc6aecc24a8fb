"""Saves the values of tensors as `.pt` files."""

from __future__ import annotations

import os
import weakref
from collections.abc import Callable
from typing import NamedTuple

import torch

from gedump import _core
from gedump.recording.pytorch.host import host_bytes, unseen_by_modes
from gedump.recording.pytorch.weights import version_of
from gedump.records.tensor import Stats


class _Saved(NamedTuple):
    storage: weakref.ref[torch.UntypedStorage]
    state: tuple[object, ...]
    file_name: str


class Saver:
    def __init__(self, step_folder: Callable[[], str]) -> None:
        self._step_folder = step_folder
        self._folder: str | None = None
        self._saved: dict[int, _Saved] = {}
        """By address."""

    def end_step(self) -> None:
        self._folder, self._saved = None, {}

    def save(self, tensor: torch.Tensor, stats: Stats | None, name: str) -> str:
        """Returns the file's name. One module's output is the next one's input, and is written once."""
        if self._folder is None:
            self._folder = os.path.join(self._step_folder(), "dump_tensor_data")
            os.mkdir(self._folder)
        # A custom kernel may write a tensor without a new version, so the statistics must agree too.
        state = version_of(tensor), tensor.shape, tensor.stride(), tensor.dtype, stats
        storage, known = tensor.untyped_storage(), self._saved.get(tensor.data_ptr())
        if stats and known and known.storage() is storage and known.state == state:
            return known.file_name
        file_name = f"{name.replace(os.sep, '_')[-240:]}.pt"
        with unseen_by_modes():
            values = tensor.detach().cpu().contiguous().resolve_conj().resolve_neg()
        dtype = str(values.dtype).removeprefix("torch.")
        _core.save_tensor(os.path.join(self._folder, file_name), dtype, values.shape, host_bytes(values))
        self._saved[tensor.data_ptr()] = _Saved(weakref.ref(storage), state, file_name)
        return file_name
