"""Notices that the processes of this host have stopped making steps, and saves their stacks."""

from __future__ import annotations

import glob
import math
import os
import re
import time
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

import msgspec

from gedump.formats.record_file import STACKS_FILE
from gedump.recording.launcher.startup._gedump_in_job.pulse import ASKED, ASKING_SIGNAL, HEAD, PREFIX, UNKNOWN
from gedump.recording.launcher.status_files import read_local
from gedump.records.standstills import Frame, Stack, StandstillState
from gedump.storage.writing import write_file

_ANSWER_SECONDS = 1.5
_LONGEST_LOOK_SECONDS = 2
"""A longer gap between two looks means that the whole job was suspended, and we with it."""
_MAX_STACK_SIZE = 1 << 17
_FRAME = re.compile(r'^  File "(.*)", line (\d{1,9}) in (.*)$', re.MULTILINE)


class _Pulse(NamedTuple):
    path: str
    pid: int
    steps: int
    rank: int | None
    size: int
    is_alive: bool
    """Whether its process still has the file open. So no stack can land in a file of the job's."""


def _pulse_at(path: str) -> _Pulse | None:
    """That of a process which has ended is read for the last time."""
    if len(head := read_local(path, 0, HEAD.size)) < HEAD.size:
        return None
    pid, (descriptor, steps, rank) = int(path.rpartition(PREFIX)[2]), HEAD.unpack(head)
    size, is_alive = os.path.getsize(path), False
    with suppress(OSError):
        is_alive = os.path.samefile(f"/proc/{pid}/fd/{descriptor}", path)
    if not is_alive:
        os.remove(path)
    return _Pulse(path, pid, steps, None if rank == UNKNOWN else rank, size, is_alive)


def _ancestors(pid: int) -> Iterator[int]:
    with suppress(OSError):
        while pid > 1:
            with open(f"/proc/{pid}/stat", "rb") as file:
                pid = int(file.read().rpartition(b")")[2].split()[1])
            yield pid


def _frames_of(pulse: _Pulse) -> list[Frame]:
    with suppress(OSError):
        text = read_local(pulse.path, pulse.size, _MAX_STACK_SIZE).decode("ascii", "replace")
        return [Frame(_spelled(path), int(line), _spelled(name)) for path, line, name in _FRAME.findall(text)]
    return []


def _spelled(text: str) -> str:
    """faulthandler escapes all that is not ASCII."""
    return text.encode().decode("unicode_escape", "replace").encode(errors="replace").decode()


class Standstills:
    def __init__(self, local_folder: str, host_folder: str, limit: float) -> None:
        self.is_saved = False
        self._local, self._path, self._limit = local_folder, os.path.join(host_folder, STACKS_FILE), limit
        self._steps: dict[int, int] = {}
        self._idle, self._looked = 0.0, time.monotonic()

    def _pulses(self) -> Iterator[_Pulse]:
        for path in glob.glob(os.path.join(glob.escape(self._local), f"{PREFIX}*[0-9]")):
            with suppress(OSError, ValueError):
                if pulse := _pulse_at(path):
                    yield pulse

    def look(self) -> None:
        pulses, now = list(self._pulses()), time.monotonic()
        steps = {pulse.pid: pulse.steps for pulse in pulses if pulse.steps}
        self._idle += min(now - self._looked, _LONGEST_LOOK_SECONDS)
        if steps.items() - self._steps.items() or UNKNOWN in steps.values():
            self._idle = 0
            self._forget()
        self._steps, self._looked = steps, now
        pulses = [pulse for pulse in pulses if pulse.is_alive]
        if self._idle > self._limit and not self.is_saved and any(pulse.steps for pulse in pulses):
            self.is_saved = True
            state = StandstillState(3, round(self._idle, 1), _stacks_of(pulses))
            with suppress(OSError):
                write_file(self._path, msgspec.json.encode(state))

    def finish(self, *, has_succeeded: bool) -> None:
        """The job may have made its last steps since the last look."""
        self._limit = math.inf
        self.look()
        if has_succeeded:
            self._forget()

    def _forget(self) -> None:
        """The job has got past it, so it was only slow."""
        if self.is_saved:
            self.is_saved = False
            with suppress(OSError):
                os.remove(self._path)


def _leave_a_note(pulse: _Pulse) -> None:
    open(pulse.path + ASKED, "x").close()


def _signal(pulse: _Pulse) -> None:
    """For a process whose GIL is held, or that has no thread of ours."""
    with suppress(FileNotFoundError):
        os.remove(pulse.path + ASKED)
    os.kill(pulse.pid, ASKING_SIGNAL)


def _stacks_of(pulses: list[_Pulse]) -> list[Stack]:
    """Those of the ranks and their workers. A launcher only waits for these."""
    ranks = {pulse.pid: pulse for pulse in pulses if pulse.steps or pulse.rank is not None}
    owners = {}
    for pulse in pulses:
        if owner := next(filter(None, map(ranks.get, [pulse.pid, *_ancestors(pulse.pid)])), None):
            owners[pulse] = owner
    for ask in _leave_a_note, _signal:
        silent = [pulse for pulse in owners if not _frames_of(pulse)]
        for pulse in silent:
            with suppress(OSError):
                ask(pulse)
        deadline = time.monotonic() + _ANSWER_SECONDS
        while time.monotonic() < deadline and not all(map(_frames_of, silent)):
            time.sleep(0.05)
    time.sleep(0.1)  # A stack is written frame by frame.
    return [
        Stack(
            pid=pulse.pid,
            rank=owner.rank,
            is_worker=pulse != owner,
            steps=owner.steps,
            frames=_frames_of(pulse),
        )
        for pulse, owner in owners.items()
    ]
