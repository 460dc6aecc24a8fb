"""`gedump run`."""

from __future__ import annotations

import sys
import time

import click

import gedump


def _explain(title: str, paths: list[str]) -> None:
    """Nothing here may change the job's status."""
    from gedump.recording.launcher.startup._gedump_in_job.monitor import tell

    try:
        from gedump.report.analysis.text import analysis_text

        tell(f"{title}\n\n{analysis_text(gedump.analyze(paths))}")
    except Exception as error:
        tell(f"{title}, and its files cannot be read: {error}")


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
@click.option("--check", is_flag=True, help="Hold each PyTorch operator to a float64 result of its inputs.")
def run(command: tuple[str, ...], output: str | None, stall: float, watch: bool, check: bool) -> None:
    """Run a job with its logs and dumps switched on, and explain it if it fails or hangs.

    \b
      gedump run -o evidence -- torchrun --nproc-per-node 8 train.py
    """
    from gedump.recording.launcher.launch import launch

    root = output or time.strftime("gedump-%Y%m%d-%H%M%S")
    tools = [tool for tool, is_wanted in (("check", check), ("watch", watch)) if is_wanted]
    sys.exit(launch(command, root, _explain, stall=stall, tools=tools))
