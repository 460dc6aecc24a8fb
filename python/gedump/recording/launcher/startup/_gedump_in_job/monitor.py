"""Looks for stalls in one rank, and saves its recorders and its stack when any rank has found one.

When the rank ends, its recorders are saved once more, for their times.
"""

from __future__ import annotations

import _thread
import os
import re
import signal
import sys
import threading
import time
import traceback
import zlib
from contextlib import suppress
from itertools import chain, count, filterfalse
from typing import Any

from . import messages
from .messages import Rank, Stall
from .pulse import Pulse
from .recorders import OpenCall, Recorder, recorders_of, what_is_missing

_POLL_SECONDS = 0.5
_POLL_SECONDS_IN_A_STALL = 0.1
"""A job that gets past a stall may be killed at once for another reason."""
_SHARE_OF_TIMEOUT = 0.5
"""A timeout ends the ranks that wait, and their launcher then kills the one that they waited for."""
_EXIT_SECONDS = 5
"""The longest that a failed rank waits for the others to save."""
_OF_A_BACKEND = re.compile(r"gloo|[hn]ccl|DistBackendError", re.IGNORECASE)


def tell(text: str) -> None:
    with suppress(OSError), open(2, "wb", closefd=False) as stderr:
        stderr.write(f"gedump: {text}\n".encode(errors="replace"))


class _Calls:
    """The open calls of one recorder."""

    def __init__(self, recorder: Recorder) -> None:
        self.recorder = recorder
        self.overdue: set[OpenCall] = set()
        self._since: dict[OpenCall, float] = {}
        self._issued_at_stall: object = None

    def look(self, limit: float, *, is_sound_exit: bool = False) -> bool:
        """Returns whether the rank has got past an overdue call."""
        now, timeouts = time.monotonic(), self.recorder.open_calls()
        self._since = {call: self._since.get(call, now) for call in timeouts}
        issued = [own.get("last_enqueued_collective") for own in self.recorder.status.values()]
        # A rank that ends by itself was not waiting for its sends and receives.
        has_passed = is_sound_exit and any(call.is_p2p for call in self.overdue)
        if self.overdue - timeouts.keys():
            if not (is_sound_exit or issued != self._issued_at_stall or self.recorder.tells_failures()):
                return False
            has_passed = True
        self.overdue = {
            call
            for call, since in self._since.items()
            if now - since > min(limit, _SHARE_OF_TIMEOUT * timeouts[call])
        }
        self._issued_at_stall = issued
        return has_passed


class Monitor:
    def __init__(self, torch: Any, pulse: Pulse) -> None:
        self._pulse = pulse
        self._torch, self._folder = torch, os.environ["GEDUMP_RUN_FOLDER"]
        self._root, self._limit = os.path.dirname(self._folder), float(os.environ["GEDUMP_RUN_STALL"])
        self._of_earlier_starts = messages.stalls_in(self._root)
        self._rank: Rank | None = None
        self._calls: list[_Calls] = []
        self._failure: BaseException | None = None
        self._answered: set[Stall] = set()
        self._is_ending, self._lock = False, threading.Lock()
        # `threading` does not list such a thread, so a job that joins all threads does not wait for it.
        if torch.distributed.is_available():
            _thread.start_new_thread(self._run, ())

    def _run(self) -> None:
        signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
        try:
            while not self._is_ending:
                is_stalled = any(calls.overdue for calls in self._calls)
                time.sleep(_POLL_SECONDS_IN_A_STALL if is_stalled else _POLL_SECONDS)
                self._pulse.answer()
                # The folder of a stall is removed as soon as the job gets past it.
                with self._lock, suppress(FileNotFoundError):
                    if not self._is_ending and self._is_a_rank():
                        self._look()
                        self._answer()
        except Exception as error:
            self._is_ending = True
            tell(f"stopped looking for stalls, and the job runs on: {error!r}")

    def _is_a_rank(self) -> bool:
        distributed = self._torch.distributed
        with suppress(ValueError, RuntimeError):  # The job may end its group at any moment.
            if self._rank is None and distributed.is_initialized():
                rank = Rank(distributed.get_rank(), distributed.get_world_size(), os.getpid())
                recorders = recorders_of(self._torch)
                if (missing := what_is_missing(self._torch, recorders)) and rank.rank == 0:
                    tell(missing)
                self._rank, self._calls = rank, list(map(_Calls, recorders))
                messages.post_rank(self._folder, rank)
                self._pulse.introduce()
        return self._rank is not None

    def _job(self) -> str:
        """What all ranks of this job have in common, and other jobs in the output folder have not."""
        assert self._rank
        if messages.has_all_ranks(self._folder):
            return f"{zlib.crc32(os.fsencode(self._folder)):x}"
        return re.sub(r"\W", "", f"{self._rank.world_size}_{os.environ.get('MASTER_PORT', '')}")

    def _open_stalls(self) -> set[Stall]:
        stalls = messages.stalls_in(self._root) - self._of_earlier_starts
        stalls = {stall for stall in stalls if stall.state != "passed"}
        job = self._job() if stalls else None
        return {stall for stall in stalls if stall.job == job}

    def _look(self, *, is_sound_exit: bool = False) -> None:
        for calls in self._calls:
            if calls.look(self._limit, is_sound_exit=is_sound_exit):
                # Ranks that are still stalled report it again.
                for stall in (stall for stall in self._open_stalls() if stall.state == "stalled"):
                    messages.mark_passed(self._root, stall)
            if calls.overdue and not is_sound_exit:
                self._report("stalled", calls.recorder.backend)

    def _report(self, state: str, backend: str) -> None:
        highest = max((stall.number for stall in messages.stalls_in(self._root)), default=0)
        stalls = self._open_stalls()
        if not any(stall.backend == backend for stall in stalls):
            number = max((stall.number for stall in stalls), default=highest + 1)
            messages.post_stall(self._root, Stall(state, number, self._job(), backend))

    def _answer(self) -> None:
        stalls = self._open_stalls()
        new, self._answered = stalls - self._answered, self._answered | stalls
        for number in {stall.number for stall in new}:
            self._save(number, {stall.backend for stall in stalls})

    def _save(self, number: int, stalled_backends: set[str]) -> None:
        assert self._rank
        folder, rank = messages.dump_folder(self._folder, number), self._rank.rank
        with suppress(FileExistsError):
            os.mkdir(folder)
        frame = sys._current_frames().get(threading.main_thread().ident or 0)
        stack = (
            traceback.format_tb(self._failure.__traceback__)
            if self._failure
            else traceback.format_stack(frame)
        )
        text = f"pid: {os.getpid()}\nthread <_MainThread(MainThread)>:\n{''.join(stack)}"
        self._write(os.path.join(folder, f"trace_rank_{rank}_py_traceback"), text.encode(errors="replace"))
        for recorder in (calls.recorder for calls in self._calls):
            if (recorder.status or recorder.backend in stalled_backends) and (content := recorder.dump()):
                self._write(os.path.join(folder, f"{recorder.backend}_trace_rank_{rank}"), content)
        messages.post_answer(self._folder, number, rank)

    def _write(self, path: str, content: bytes) -> None:
        unfinished = os.path.join(self._folder, messages.FOLDER, f"unfinished-{os.getpid()}")
        with open(unfinished, "wb") as file:
            file.write(content)
        os.replace(unfinished, path)

    def end(self, error: BaseException | None) -> None:
        """Keeps the lock, since a thread that is inside torch while Python ends aborts the process."""
        was_ending, self._is_ending = self._is_ending, True
        if was_ending or not self._lock.acquire(timeout=_EXIT_SECONDS):
            return
        with suppress(Exception):
            self._failure = _error_of_a_backend(error)
            if not self._failure:
                self._look(is_sound_exit=True)
            elif self._is_a_rank():
                self._save_all_ranks()
        with suppress(Exception):
            if not self._failure and self._is_a_rank():
                self._save_times()

    def _save_times(self) -> None:
        """A later job of the same launch gets the next free name."""
        assert self._rank
        for recorder in (calls.recorder for calls in self._calls):
            if content := recorder.dump_at_the_end():
                marks = chain([""], (f".{number}" for number in count(2)))
                names = (f"{recorder.backend}_times{mark}_rank_{self._rank.rank}" for mark in marks)
                paths = (os.path.join(self._folder, name) for name in names)
                self._write(next(filterfalse(os.path.lexists, paths)), content)

    def _save_all_ranks(self) -> None:
        for calls in self._calls if not self._open_stalls() else ():
            if calls.recorder.open_calls() or (calls.recorder.status and not calls.recorder.tells_failures()):
                self._report("failed", calls.recorder.backend)
        deadline = time.monotonic() + _EXIT_SECONDS
        self._answer()
        for number in {stall.number for stall in self._open_stalls()}:
            while time.monotonic() < deadline and any(
                rank.is_alive for rank in messages.silent_ranks(self._folder, number)
            ):
                time.sleep(_POLL_SECONDS_IN_A_STALL)


def _error_of_a_backend(error: BaseException | None) -> BaseException | None:
    """torch.multiprocessing turns a rank's exception into a `SystemExit`."""
    cause = error.__context__ if isinstance(error, SystemExit) else error
    return cause if isinstance(cause, RuntimeError) and _OF_A_BACKEND.search(repr(cause)) else None
