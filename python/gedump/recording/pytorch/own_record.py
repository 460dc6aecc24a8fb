"""The record of one start of one process: its folders, which of its steps stay, and how it ended."""

from __future__ import annotations

import os
import shutil
import socket
import time
from collections import deque
from contextlib import suppress
from itertools import count
from pathlib import Path
from typing import NamedTuple

import torch

from gedump.formats import history_file
from gedump.formats.record_file import (
    ENDING,
    FOLDERS_OF_RECORDS,
    HISTORY_ENDING,
    SETUP_ENDING,
    RecordWriter,
    attempt_folder,
)
from gedump.recording.launcher.startup._gedump_in_job.setups import write_setup
from gedump.recording.pytorch.guard import one_line
from gedump.records.recordings import Ending, RecordState, Tool

QUIET_SECONDS = 2
"""How often the record shows a sign of life while no step is written."""


class Identity(NamedTuple):
    rank: int | None = None
    world_size: int | None = None

    @property
    def name(self) -> str:
        return f"proc{os.getpid()}" if self.rank is None else f"rank{self.rank}"


def is_in_a_group() -> bool:
    return bool(torch.distributed.is_available() and torch.distributed.is_initialized())


def identity_in_group() -> Identity | None:
    if not is_in_a_group():
        return None
    return Identity(torch.distributed.get_rank(), torch.distributed.get_world_size())


def ending_by(error: BaseException | None) -> tuple[Ending, str]:
    """How a block has ended, and why."""
    if (
        error is None
        or isinstance(error, GeneratorExit)
        or (isinstance(error, SystemExit) and not error.code)
    ):
        return "finished", ""
    return "raised", one_line(error)


def claim_record(root: str, tool: Tool, identity: Identity, began: float) -> RecordWriter:
    """Takes the first folder in which no earlier start has its name."""
    state = RecordState(tool=tool, host=socket.gethostname(), pid=os.getpid(), began=began, updated=began)
    state.rank, state.world_size = identity
    for state.attempt in count(1):
        folder = Path(attempt_folder(root, state.attempt))
        path = folder / FOLDERS_OF_RECORDS[tool] / (identity.name + ENDING)
        if path.exists() or (tool == "watch" and any(folder.glob(f"step*/{identity.name}"))):
            continue
        path.parent.mkdir(parents=True, exist_ok=True)
        with suppress(FileExistsError):
            return RecordWriter(str(path), state)
    raise AssertionError


class OwnRecord:
    def __init__(self, root: str, identity: Identity, began: float, keep: int | None) -> None:
        """With `keep=None`, all steps stay."""
        self.identity, self._name = identity, identity.name
        self._writer = claim_record(root, "watch", identity, began)
        self._state = self._writer.state
        self._folder = attempt_folder(root, self._state.attempt)
        self._keep, self._written = keep, 0
        self._removable: deque[int] = deque()
        self._stem = self._writer.path.removesuffix(ENDING)
        self.history = history_file.HistoryWriter(self._stem + HISTORY_ENDING, *identity)

    def write_setup(self, optimizer_settings: dict[str, object]) -> None:
        write_setup(self._stem + SETUP_ENDING, torch, self.identity.rank, optimizer_settings)

    def _folder_of(self, step: int) -> str:
        return os.path.join(self._folder, f"step{step}", self._name)

    def make_step_folder(self, step: int) -> str:
        os.stat(self._writer.path)  # Steps without their record would pass for a whole one.
        try:
            os.makedirs(folder := self._folder_of(step), exist_ok=True)
        except FileNotFoundError:  # A rank that is further on has just removed the empty step.
            os.makedirs(folder, exist_ok=True)
        return folder

    def end_step(self, step: int, *, is_written: bool, has_new_fault: bool) -> None:
        """The first steps stay, the latest, and each one with a new kind of fault with those before it."""
        self._state.steps, self._state.ending = step + 1, None
        self._written += is_written
        if has_new_fault:
            self._removable.clear()
        elif is_written and self._keep and self._written > self._keep:
            self._removable.append(step)
            if len(self._removable) > self._keep:
                self._remove(self._removable.popleft())
        if is_written or time.time() > self._state.updated + QUIET_SECONDS:
            self._writer.save()

    def _remove(self, step: int) -> None:
        removed = self._state.removed
        is_next = bool(removed) and removed[-1][1] + 1 == step
        removed.append((removed.pop()[0] if is_next else step, step))
        shutil.rmtree(folder := self._folder_of(step), ignore_errors=True)
        with suppress(OSError):  # Another rank still has its folder there.
            os.rmdir(os.path.dirname(folder))

    def mark(self, ending: Ending | None, reason: str = "") -> None:
        self._state.ending, self._state.reason = ending, reason
        self._writer.save()
