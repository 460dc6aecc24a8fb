"""A job as a child process, whose output is both kept and shown."""

from __future__ import annotations

import os
import signal
import subprocess
import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, suppress
from typing import IO

from gedump.storage.writing import naming

_SIGNALS = ("SIGINT", "SIGTERM", "SIGHUP", "SIGQUIT", "SIGUSR1", "SIGUSR2")
_POLL_SECONDS = 0.05


def _is_in_foreground() -> bool:
    try:
        with open("/dev/tty", "rb") as terminal:
            return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    except OSError:
        return False


def _show_new(kept: IO[bytes], target: IO[bytes]) -> None:
    with suppress(OSError):  # Whoever read our output has gone, and the job runs on.
        while chunk := kept.read(1 << 20):
            target.write(chunk)
            target.flush()


def run_job(
    command: Sequence[str], environ: Mapping[str, str], folder: str, on_poll: Callable[[], None]
) -> int:
    """Returns the status as a shell gives it. The job writes to files, so no pipe can block or break it."""
    with ExitStack() as stack:
        paths = [os.path.join(folder, name) for name in ("stdout.log", "stderr.log")]
        out, err = (stack.enter_context(open(path, "ab")) for path in paths)
        kept = [stack.enter_context(open(path, "rb")) for path in paths]
        with naming(command[0]):
            job = subprocess.Popen(command, env=environ, stdout=out, stderr=err, close_fds=False)

        def pass_on(number: int, _: object) -> None:
            # A terminal sends its keys to the job as well.
            if number not in (signal.SIGINT, signal.SIGQUIT) or not _is_in_foreground():
                job.send_signal(number)

        for number in (getattr(signal, name) for name in _SIGNALS):
            stack.callback(signal.signal, number, signal.signal(number, pass_on))
        while True:
            with suppress(subprocess.TimeoutExpired):
                job.wait(_POLL_SECONDS)
            for source, target in zip(kept, (sys.stdout, sys.stderr), strict=True):
                _show_new(source, target.buffer)
            if job.returncode is not None:
                with suppress(OSError):
                    os.write(
                        err.fileno(), f"\ngedump: the job ended with exit code {job.returncode}\n".encode()
                    )
                return job.returncode if job.returncode >= 0 else 128 - job.returncode
            on_poll()
