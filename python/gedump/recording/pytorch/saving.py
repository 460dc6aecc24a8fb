"""Saves the values of tensors as `.pt` files."""

from __future__ import annotations

import os
import weakref
from typing import NamedTuple

import torch

from gedump import _core
from gedump.recording.pytorch.reducing import host_bytes, version_of
from gedump.records.tensor import Stats


class _Saved(NamedTuple):
    tensor: weakref.ref[torch.Tensor]
    state: tuple[int, Stats | None]
    file_name: str


class Saver:
    def __init__(self) -> None:
        self._step_folder = ""
        self._saved: dict[int, _Saved] = {}

    def save(self, tensor: torch.Tensor, stats: Stats | None, step_folder: str, name: str) -> str:
        """Returns the file's name. One module's output is the next one's input, and is written once."""
        folder = os.path.join(step_folder, "dump_tensor_data")
        if step_folder != self._step_folder:
            os.makedirs(folder, exist_ok=True)
            self._step_folder, self._saved = step_folder, {}
        # A custom kernel may write a tensor without a new version, so the statistics must agree too.
        state, known = (version_of(tensor), stats), self._saved.get(id(tensor))
        if stats and known and known.tensor() is tensor and known.state == state:
            return known.file_name
        file_name = f"{name.replace(os.sep, '_')[-240:]}.pt"
        values = tensor.cpu() if tensor.is_contiguous() else tensor.detach().cpu().contiguous()
        values = values.resolve_conj().resolve_neg()
        dtype = str(values.dtype).removeprefix("torch.")
        _core.save_tensor(os.path.join(folder, file_name), dtype, values.shape, host_bytes(values))
        self._saved[id(tensor)] = _Saved(weakref.ref(tensor), state, file_name)
        return file_name
