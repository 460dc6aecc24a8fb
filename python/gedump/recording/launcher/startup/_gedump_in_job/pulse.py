"""Shows `gedump run` that this process makes steps, and gives its stack when asked, even with the GIL held.

Each process has a local file. Its head is mapped, so a step costs no system call, and a stack is appended.
"""

from __future__ import annotations

import faulthandler
import mmap
import os
import signal
import struct
import sys
import threading
import traceback
from contextlib import suppress
from typing import Any

from .setups import installed_versions, settings_of, write_setup

ASKING_SIGNAL = signal.SIGURG
"""A process without our handler ignores it."""
HEAD = struct.Struct("<3q")
"""The file's descriptor in the process, its count of steps, and its rank."""
PREFIX = "process-"
ASKED = ".asked"
"""A file with this ending beside its own asks a process for its stack."""
UNKNOWN = -1
_pulses: list[Pulse] = []


class Pulse:
    def __init__(self, torch: Any, *, wants_setup: bool) -> None:
        self.are_steps_hidden = False
        """In compiled code and in a graph, no hook counts them."""
        self._torch, self._wants_setup = torch, wants_setup
        self._inherited: list[mmap.mmap | None] = []
        self._head: mmap.mmap | None = None
        self.begin()
        _pulses.append(self)
        if wants_setup:
            installed_versions(torch)  # Here, since another thread must import nothing while the job forks.
        if hasattr(getattr(torch, "compiler", None), "is_compiling"):
            sys.modules["torch.optim.optimizer"].register_optimizer_step_post_hook(self._after_optimizer)

    def begin(self) -> None:
        """A child closes nothing of its parent's, since the job may have reused those descriptors."""
        self._inherited.append(self._head)
        self._head, self._steps, self._rank, self._has_setup = None, 0, UNKNOWN, False
        self._path = os.path.join(os.environ.get("GEDUMP_RUN_LOCAL", os.devnull), f"{PREFIX}{os.getpid()}")
        with suppress(Exception):
            with suppress(FileNotFoundError):
                os.remove(self._path)  # The process has called exec.
            self._descriptor = os.open(self._path, os.O_RDWR | os.O_CREAT | os.O_EXCL | os.O_APPEND, 0o600)
            # Another thread's frames may change while they are read, and that would crash the job.
            faulthandler.register(ASKING_SIGNAL, self._descriptor, all_threads=False, chain=True)
            os.write(self._descriptor, HEAD.pack(self._descriptor, 0, UNKNOWN))
            self._head = mmap.mmap(self._descriptor, HEAD.size)

    def _after_optimizer(self, optimizer: Any, *_: object) -> None:
        if self._torch.compiler.is_compiling():
            _hide_steps()
            return
        self._steps += 1
        if self._steps == 1:
            self.introduce(optimizer)
        with suppress(AttributeError, RuntimeError):
            self.are_steps_hidden |= _is_capturing(self._torch)
        self.beat()

    def beat(self) -> None:
        if self._head:
            steps = UNKNOWN if self.are_steps_hidden else self._steps
            HEAD.pack_into(self._head, 0, self._descriptor, steps, self._rank)

    def answer(self) -> None:
        """Called by another thread. The signal would interrupt a native call of the main thread."""
        with suppress(OSError, KeyError):
            os.remove(self._path + ASKED)
            frames = traceback.walk_stack(sys._current_frames()[threading.main_thread().ident or 0])
            lines = (
                f'  File "{at.f_code.co_filename}", line {line} in {at.f_code.co_name}\n'
                for at, line in frames
            )
            with open(self._path, "ab") as file:
                file.write("".join(lines).encode("ascii", "backslashreplace"))

    def introduce(self, optimizer: Any = None) -> None:
        """Notes its rank and its set-up."""
        distributed = self._torch.distributed
        with suppress(Exception):
            if distributed.is_available() and distributed.is_initialized():
                self._rank = distributed.get_rank()
            self.beat()
            if self._wants_setup and (optimizer is not None or not self._has_setup):
                self._has_setup = True
                self._write_setup({} if optimizer is None else settings_of(optimizer))

    def _write_setup(self, optimizer_settings: dict[str, object]) -> None:
        folder = os.path.join(os.environ["GEDUMP_RUN_FOLDER"], "setups")
        with suppress(FileExistsError):
            os.mkdir(folder)
        rank = None if self._rank == UNKNOWN else self._rank
        write_setup(
            os.path.join(folder, f"proc{os.getpid()}.setup.json"), self._torch, rank, optimizer_settings
        )


def _hide_steps() -> bool:
    """The compiler calls this while it traces, and keeps only the result."""
    for pulse in _pulses:
        pulse.are_steps_hidden = True
        pulse.beat()
    return True


vars(_hide_steps)["_dynamo_marked_constant"] = True


def _is_capturing(torch: Any) -> bool:
    backends = filter(None, map(vars(torch).get, ("npu", "cuda")))
    return any(backend.is_initialized() and backend.is_current_stream_capturing() for backend in backends)
