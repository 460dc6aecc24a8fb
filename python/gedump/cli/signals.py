"""Ctrl-C and SIGTERM end a command, and let it clean up."""

from __future__ import annotations

import _thread
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager

_RETRY_SECONDS = 0.01


class Terminated(KeyboardInterrupt):
    """SIGTERM, which cleans up as Ctrl-C does."""


def _terminate(number: int, frame: object) -> None:
    raise Terminated


@contextmanager
def interruptible() -> Iterator[None]:
    if threading.current_thread() is not threading.main_thread():
        yield
        return

    def repeat_lost_signal(unraisable: sys.UnraisableHookArgs) -> None:
        """Python drops an exception that is raised inside a finalizer, and a signal may arrive there."""
        if not isinstance(unraisable.exc_value, KeyboardInterrupt):
            report(unraisable)
            return
        number = signal.SIGTERM if isinstance(unraisable.exc_value, Terminated) else signal.SIGINT
        retry = threading.Timer(_RETRY_SECONDS, _thread.interrupt_main, [number])
        retry.daemon = True
        retry.start()

    report, sys.unraisablehook = sys.unraisablehook, repeat_lost_signal
    previous = signal.signal(signal.SIGTERM, _terminate)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, previous)
        sys.unraisablehook = report
