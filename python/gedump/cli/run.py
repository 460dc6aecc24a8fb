"""`gedump run`."""

from __future__ import annotations

import os
import shutil
import sys
import time

import click

import gedump
from gedump.errors import GedumpError

_SAVING_SECONDS = 3
"""What the ranks get to save their recorders, after the last of them has reported a stall."""


def _tell(root: str, title: str) -> None:
    from gedump.report.analysis.text import analysis_text

    try:
        click.echo(f"\ngedump: {title}\n\n{analysis_text(gedump.analyze(root))}", err=True)
    except (OSError, GedumpError) as error:
        click.echo(f"gedump: {title}, and its files cannot be read: {error}", err=True)


class _Stalls:
    def __init__(self, root: str, requests: str) -> None:
        self.root, self.requests = root, requests
        self.size, self.due = self._size(), float("inf")

    def _size(self) -> int:
        return os.path.getsize(self.requests) if os.path.exists(self.requests) else 0

    def poll(self) -> None:
        if (size := self._size()) != self.size:
            self.size, self.due = size, time.monotonic() + _SAVING_SECONDS
        elif time.monotonic() > self.due:
            self.due = float("inf")
            _tell(self.root, "a collective has stalled. The job runs on")


@click.command(context_settings={"allow_interspersed_args": False})
@click.argument("command", nargs=-1, required=True)
@click.option("-o", "--output", metavar="DIR", help="The folder for all evidence.  [default: gedump-<time>]")
@click.option(
    "--stall",
    default=300.0,
    type=click.FloatRange(1),
    metavar="SECONDS",
    show_default=True,
    help="Seconds until a collective counts as stalled.",
)
@click.option("--watch", is_flag=True, help="Record the statistics of every PyTorch model.")
def run(command: tuple[str, ...], output: str | None, stall: float, watch: bool) -> None:
    """Run a job with its logs and dumps switched on, and explain it if it fails or hangs.

    \b
      gedump run -o evidence -- torchrun --nproc-per-node 8 train.py
    """
    from gedump.recording.launcher.process import run_job
    from gedump.recording.launcher.settings import (
        STALL_FOLDER,
        claim_host_folder,
        evidence_settings,
        helper_settings,
    )

    output = output or time.strftime("gedump-%Y%m%d-%H%M%S")
    folder = claim_host_folder(output)
    settings = evidence_settings(folder, os.environ)
    helpers = helper_settings(folder, os.environ, stall, watch=watch)
    for name, value in settings.items():
        click.echo(f"gedump: set {name}={value}", err=True)
    click.echo("gedump: added a start-up hook to the front of PYTHONPATH", err=True)
    stalls = _Stalls(output, helpers["GEDUMP_RUN_REQUEST"])
    status = run_job(command, os.environ | settings | helpers, folder, stalls.poll)
    if status:
        _tell(output, f"the job ended with status {status}")
    else:
        # The job got past any stall, so those dumps would blame a rank that was only slow.
        shutil.rmtree(os.path.join(folder, STALL_FOLDER), ignore_errors=True)
    sys.exit(status)
