"""Writes the steps of one process in msprobe's layout, and bounds what stays on disk."""

from __future__ import annotations

import json
import os
import shutil
import sys
import warnings
from collections import defaultdict, deque
from contextlib import suppress
from functools import cache
from types import FrameType
from typing import Any

import torch

from gedump.formats.folders import LIBRARY_FOLDERS
from gedump.formats.msprobe.entries import parse_entry_name
from gedump.formats.msprobe.tensors import described_tensors
from gedump.recording.pytorch.reducing import Described, add_statistics, stats_from_device
from gedump.values.bad_values import Taint, is_a_fault_by_itself
from gedump.values.operators import kind_of

_ENTRIES_PER_WRITE = 64


def _process_name() -> str:
    """Asked at each step, since a worker may join its group late."""
    is_distributed = torch.distributed.is_available() and torch.distributed.is_initialized()
    return f"rank{torch.distributed.get_rank()}" if is_distributed else f"proc{os.getpid()}"


@cache
def _is_users(path: str) -> bool:
    return not any(part in path for part in (*LIBRARY_FOLDERS, os.path.dirname(__file__)))


def _users_frame() -> tuple[str, int, str] | None:
    frame: FrameType | None = sys._getframe()
    while frame and not _is_users(frame.f_code.co_filename):
        frame = frame.f_back
    return (frame.f_code.co_filename, frame.f_lineno, frame.f_code.co_name) if frame else None


_TAINTS = {"nan": Taint.NAN, "pos_inf": Taint.POS_INF, "neg_inf": Taint.NEG_INF}


def _is_bad(name: str, entry: dict[str, Any]) -> bool:
    parsed = parse_entry_name(name)
    kind, is_module = kind_of(parsed.type), parsed.path is not None
    results = described_tensors(entry.get("output", entry))
    taints = (taint for described in results for key, taint in _TAINTS.items() if described.get(key))
    return any(is_a_fault_by_itself(taint, kind, is_module=is_module) for taint in taints)


class Journal:
    def __init__(self, root: str, head: dict[str, Any], keep: int) -> None:
        self.root, self.head, self.keep = root, head, keep
        self.step = 0
        self.entries: dict[str, dict[str, Any]] = {}
        self.parents: dict[str, str | None] = {}
        self.on_device: list[tuple[Described, int, torch.Tensor]] = []
        self.has_non_finite = False
        """Whether the entries that are not yet written may hold a bad value."""
        self._callers: dict[tuple[str, int, str], list[str]] = defaultdict(list)
        self._folder: str | None = None
        self._separator = ""
        self.has_unrecorded_code = self._may_scale_loss = False
        self._first_bad_step: int | None = None
        self._removable: deque[str] = deque()

    @property
    def folder(self) -> str:
        if self._folder is None:
            self._folder = os.path.join(self.root, f"step{self.step}", _process_name())
            os.makedirs(self._folder, exist_ok=True)
            self._write("dump.json", json.dumps(self.head)[:-1] + ', "data": {\n', "w")
            self._separator = ""
        return self._folder

    def _write(self, name: str, text: str, mode: str) -> None:
        with open(os.path.join(self.folder, name), mode, encoding="ascii") as file:
            file.write(text)

    def add(self, name: str, entry: dict[str, Any], parent: str | None) -> None:
        self.entries[name], self.parents[name] = entry, parent
        if "input_args" in entry and (caller := _users_frame()):
            self._callers[caller].append(name)
        # Fetching from a device would drain its queue, so those entries wait for the end of the step.
        if len(self.entries) >= _ENTRIES_PER_WRITE and not self.on_device:
            self._flush()

    def _fetch(self) -> None:
        for device in {figures.device for _, _, figures in self.on_device}:
            own = [item for item in self.on_device if item[2].device == device]
            for (described, count, _), figures in zip(
                own, torch.stack([item[2] for item in own]).tolist(), strict=True
            ):
                add_statistics(described, stats_from_device(count, figures))
            self.has_non_finite = True
        self.on_device.clear()

    def _flush(self) -> None:
        self._fetch()
        entries, self.entries = self.entries, {}
        if not entries:
            return
        _ = self.folder
        self._write("dump.json", self._separator + json.dumps(entries, check_circular=False)[1:-1], "a")
        self._separator = ",\n"
        if self.has_non_finite and self._first_bad_step is None:
            self._warn_of_first_bad(entries)
        self.has_non_finite = False

    def _first_bad(self, entries: dict[str, dict[str, Any]]) -> str | None:
        """Loss scaling overflows float16 gradients on purpose. If that does harm, a module shows it next."""
        for name, entry in entries.items():
            if not _is_bad(name, entry):
                continue
            parsed = parse_entry_name(name)
            tensors = list(described_tensors(entry))
            is_half = any(described["dtype"] == "torch.float16" for described in tensors)
            is_overflow = is_half or not any(described.get("nan") for described in tensors)
            self._may_scale_loss |= parsed.direction != "forward" and is_overflow
            if not self._may_scale_loss or (parsed.direction == "forward" and parsed.path is not None):
                return name
        return None

    def _warn_of_first_bad(self, entries: dict[str, dict[str, Any]]) -> None:
        if name := self._first_bad(entries):
            self._first_bad_step = self.step
            inside = f" in {self.parents[name]}" if name.startswith("Aten.") and self.parents[name] else ""
            message = (
                f"gedump: NaN or Inf in step {self.step}, first in {name}{inside}. "
                f"Run: gedump analyze {self.root}"
            )
            warnings.warn(message, RuntimeWarning, stacklevel=1)

    def end_step(self) -> None:
        self._flush()
        if self._folder or self.has_unrecorded_code:
            ending = ', "has_unrecorded_code": true' * self.has_unrecorded_code
            self._write("dump.json", f"\n}}{ending}}}\n", "a")
            self._write("construct.json", json.dumps(self.parents), "w")
            stacks = [
                [names, [f"File {path}, line {line}, in {function}, \n "]]
                for (path, line, function), names in self._callers.items()
            ]
            self._write("stack.json", json.dumps(dict(enumerate(stacks))), "w")
            self._removable.append(self.folder)
        self._callers.clear()
        self.has_unrecorded_code = False
        if self.step == self._first_bad_step:
            self._removable.clear()
        while len(self._removable) > self.keep:
            shutil.rmtree(old := self._removable.popleft(), ignore_errors=True)
            with suppress(OSError):  # Another rank still has its folder there.
                os.rmdir(os.path.dirname(old))
        self.step, self._folder, self.parents = self.step + 1, None, {}
