"""A job as a child process that behaves as it would without us."""

from __future__ import annotations

import errno
import os
import shutil
import signal
import subprocess
from collections.abc import Mapping, Sequence
from contextlib import suppress

from gedump.errors import cause
from gedump.recording.launcher.output import Output
from gedump.recording.launcher.signals import Signals

_POLL_SECONDS = 0.05
_CANNOT_RUN, _NOT_FOUND = 126, 127


def _start(
    command: Sequence[str], environ: Mapping[str, str], ends: dict[int, int]
) -> subprocess.Popen[bytes]:
    try:
        return subprocess.Popen(command, env=environ, stdout=ends.get(1), stderr=ends.get(2), close_fds=False)
    except OSError as error:
        if error.errno != errno.ENOEXEC:
            raise
    # As a shell does with a script that has no first line.
    return _start(["/bin/sh", shutil.which(command[0]) or command[0], *command[1:]], environ, ends)


def run_job(
    command: Sequence[str], environ: Mapping[str, str], output: Output | None, signals: Signals
) -> int:
    """Returns the exit code, or the signal that ended the job as a negative number."""
    ends, missed = output.ends if output else {}, signals.received()
    try:
        job = _start(command, environ, ends)
    except OSError as error:
        with suppress(OSError):
            os.write(ends.get(2, 2), os.fsencode(f"gedump: cannot run {command[0]}: {cause(error)}\n"))
        return _NOT_FOUND if isinstance(error, FileNotFoundError) else _CANNOT_RUN
    finally:
        if output:
            output.hand_over()
    if output:
        signals.handle(signal.SIGWINCH, output.follow_window_size)
    while True:
        signals.pass_on(job, missed)
        missed = set()
        with suppress(subprocess.TimeoutExpired):
            return job.wait(_POLL_SECONDS)
