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
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from typing import Any

_NAMES = ("SIGINT", "SIGTERM", "SIGHUP", "SIGQUIT", "SIGUSR1", "SIGUSR2", "SIGALRM", "SIGXCPU")
_SIGNALS = [getattr(signal, name) for name in _NAMES]
_SENDING_SECONDS = 0.1
"""systemd and Slurm signal the processes of a job one by one."""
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
        subprocess.Popen([sys.executable, "-I", "-S", *arguments], **(streams | options))
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


class Signals(ExitStack):
    """Catches them while it is entered."""

    def __enter__(self) -> Signals:
        self._received: set[int] = set()
        self._witnessed: set[int] = set()
        self._witness, theirs = socket.socketpair()
        self.enter_context(self._witness).settimeout(_ANSWER_SECONDS)
        with theirs, suppress(OSError):
            start_helper(["-c", _WITNESS], stdin=theirs)
        # The job inherits what `nohup` ignores.
        for number in (number for number in _SIGNALS if signal.getsignal(number) != signal.SIG_IGN):
            previous = signal.signal(number, lambda number, _: self._received.add(number))
            self.callback(signal.signal, number, previous)
        return self

    def received(self) -> set[int]:
        return set(self._received)

    def pass_on(self, job: subprocess.Popen[bytes], missed: set[int]) -> None:
        """`missed` came before the job existed."""
        if not (due := self.received()):
            return
        time.sleep(_SENDING_SECONDS)
        with suppress(OSError):
            self._witness.send(b"?")
            self._witnessed.update(self._witness.recv(256))
        self._received -= due
        with suppress(ProcessLookupError):
            delivered = self._witnessed - missed if os.getpgid(job.pid) == os.getpgrp() else set()
            for number in due - delivered:
                job.send_signal(number)
        self._witnessed -= due
