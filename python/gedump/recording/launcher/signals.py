"""Passes on the signals that were meant for `gedump run` alone.

The job stays in our process group, so it gets a signal to the group by itself. Nothing tells a process which
kind it got, so an idle witness in the same group is asked whether it got the signal too.
"""

from __future__ import annotations

import os
import signal
import socket
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from typing import Any

_NAMES = ("SIGINT", "SIGTERM", "SIGHUP", "SIGQUIT", "SIGUSR1", "SIGUSR2", "SIGALRM", "SIGXCPU")
_REAL_TIME = range(getattr(signal, "SIGRTMIN", 0), getattr(signal, "SIGRTMAX", -1) + 1)
_SIGNALS = [*(getattr(signal, name) for name in _NAMES), *_REAL_TIME]
_SENDING_SECONDS = 0.1
"""systemd and Slurm signal the processes of a job one by one."""
_MEMORY_SECONDS = 0.5
"""After this, a signal that only the witness got is forgotten."""
_APART_SECONDS = 0.02
"""Two signals that are sent at once arrive as one."""
_ANSWER_SECONDS = 2
_WITNESS = """
import os, signal
while os.read(0, 1):
    os.write(0, bytes([0, *(signal.sigwait([number]) for number in signal.sigpending())]))
"""


def start_helper(arguments: Sequence[str], **options: Any) -> None:
    """A Python process in which these signals are blocked from its first moment."""
    streams: dict[str, Any] = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL)
    before = signal.pthread_sigmask(signal.SIG_BLOCK, _SIGNALS)
    try:
        helper = subprocess.Popen([sys.executable, "-I", "-S", *arguments], **(streams | options))
        helper.returncode = 0  # It may outlive us, which `Popen` would warn of.
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


class Signals(ExitStack):
    """Catches them while it is entered."""

    def __enter__(self) -> Signals:
        self._received: Counter[int] = Counter()
        self._witnessed: dict[int, float] = {}
        """Each with the time at which we learnt of it."""
        self.handle(signal.SIGCHLD, signal.SIG_DFL)  # If it is ignored, the job's status is lost.
        self._witness, theirs = socket.socketpair()
        self.enter_context(self._witness).settimeout(_ANSWER_SECONDS)
        with theirs, suppress(OSError):
            start_helper(["-c", _WITNESS], stdin=theirs)
        # The job inherits what `nohup` ignores.
        for number in (number for number in _SIGNALS if signal.getsignal(number) != signal.SIG_IGN):
            self.handle(number, lambda number, _: self._received.update([number]))
        return self

    def handle(self, number: int, handler: Callable[[int, Any], object] | int) -> None:
        self.callback(signal.signal, number, signal.signal(number, handler))

    def received(self) -> set[int]:
        return set(self._received.copy())

    def pass_on(self, job: subprocess.Popen[bytes], missed: set[int]) -> None:
        """Must be called often. `missed` came before the job existed."""
        now, due = time.monotonic(), self.received()
        self._witnessed = {number: at for number, at in self._witnessed.items() if now < at + _MEMORY_SECONDS}
        if due:
            time.sleep(_SENDING_SECONDS)
        with suppress(OSError):
            self._witness.send(b"?")
            self._witnessed.update(dict.fromkeys(self._witness.recv(256), time.monotonic()))
        for number in due:
            count, was_witnessed = self._received.pop(number), self._witnessed.pop(number, None)
            with suppress(ProcessLookupError):
                if not was_witnessed or number in missed or os.getpgid(job.pid) != os.getpgrp():
                    _send(job, number, count)


def _send(job: subprocess.Popen[bytes], number: int, count: int) -> None:
    for _ in range(count):
        job.send_signal(number)
        time.sleep(_APART_SECONDS)
