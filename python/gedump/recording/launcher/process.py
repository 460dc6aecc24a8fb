"""A job as a child process that behaves as it would without us."""

from __future__ import annotations

import signal
import subprocess
from collections.abc import Mapping, Sequence
from contextlib import suppress

from gedump.recording.launcher.output import Output
from gedump.recording.launcher.signals import Signals
from gedump.storage.writing import naming

_POLL_SECONDS = 0.05


def run_job(
    command: Sequence[str], environ: Mapping[str, str], output: Output | None, signals: Signals
) -> int:
    """Returns the exit code, or the signal that ended the job as a negative number."""
    ends, missed = output.ends if output else {}, signals.received()
    try:
        with naming(command[0]):
            job = subprocess.Popen(
                command, env=environ, stdout=ends.get(1), stderr=ends.get(2), close_fds=False
            )
    finally:
        if output:
            output.hand_over()
    if output:
        signals.callback(
            signal.signal, signal.SIGWINCH, signal.signal(signal.SIGWINCH, output.follow_window_size)
        )
    while True:
        signals.pass_on(job, missed)
        missed = set()
        with suppress(subprocess.TimeoutExpired):
            return job.wait(_POLL_SECONDS)
