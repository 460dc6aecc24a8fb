"""The one guard around all of our code that runs inside a job."""

from __future__ import annotations

import os
import threading
import traceback
import warnings
from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar

from gedump.recording.launcher.startup._gedump_in_job.monitor import tell as tell

_PATIENCE_SECONDS = 60
"""A thread that holds the lock may wait for a device that waits for the thread which wants the lock."""
_T = TypeVar("_T")


class Guard:
    """Runs our work for one thread at a time. A failure switches it off, and never reaches the job."""

    def __init__(self, on_failure: Callable[[str], None]) -> None:
        self.is_off = False
        self._on_failure = on_failure
        self._lock = threading.RLock()
        self._owner: int | None = None

    def run(self, work: Callable[..., _T], *args: Any) -> _T | None:
        """`None` if the work was not done. Calls that our own work causes are left out."""
        thread = threading.get_ident()
        if self.is_off or self._owner == thread:
            return None
        if not self._lock.acquire(True, _PATIENCE_SECONDS):
            self._fail(TimeoutError("another thread is waiting for the device"))
            return None
        try:
            self._owner = thread
            return None if self.is_off else work(*args)
        except BaseException as error:  # A panic in Rust is no `Exception`.
            if is_the_jobs(error):
                raise
            self._fail(error)
            return None
        finally:
            self._owner = None
            self._lock.release()

    def _fail(self, error: BaseException) -> None:
        self.is_off = True
        reason = one_line(error)
        tell(f"stopped recording, and the job runs on: {reason}")
        if os.environ.get("GEDUMP_TRACEBACK"):
            tell("".join(traceback.format_exception(error)))
        with suppress(Exception):
            self._on_failure(reason)


def is_the_jobs(error: BaseException) -> bool:
    """Python runs the job's signal handlers in the middle of our code, and they may raise on purpose.

    A handler is known by its last argument, which is the frame that it interrupted.
    """
    if isinstance(error, KeyboardInterrupt | SystemExit):
        return True
    for frame, _ in traceback.walk_tb(error.__traceback__):
        if frame.f_globals.get("__package__") == __package__:
            continue
        for value in frame.f_locals.values():
            last = value[-1] if type(value) is tuple and value else value
            if last is not None and last is frame.f_back:
                return True
    return False


def one_line(error: BaseException) -> str:
    try:
        message = str(error).strip().partition("\n")[0]
    except Exception:
        message = ""
    return f"{type(error).__name__}: {message}".removesuffix(": ")


def warn(text: str, category: type[Warning] = UserWarning) -> None:
    """A job that turns warnings into errors gets a line on stderr, and is still recorded."""
    try:
        warnings.warn(f"gedump: {text}", category, stacklevel=1)
    except category:
        tell(text)
