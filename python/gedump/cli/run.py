"""`gedump run`."""

from __future__ import annotations

import sys
import time

import click

import gedump
from gedump.cli.common import lang_option
from gedump.translation import tr


def _explain(title: str, paths: list[str]) -> None:
    """Nothing here may change the job's status."""
    from gedump.recording.launcher.startup._gedump_in_job.monitor import tell

    try:
        from gedump.report.analysis.text import analysis_text

        tell(f"{title}\n\n{analysis_text(gedump.analyze(paths))}")
    except Exception as error:
        tell(tr("{title}, and its files cannot be read: {error}", title=title, error=error))


def _tools(options: dict[str, object], *, watch: bool, check: bool) -> dict[str, dict[str, object]]:
    from gedump.recording.config.steps import parse_steps

    tools = {"check": {name: options[name] for name in options.keys() & {"steps"}}} if check else {}
    tools |= {"watch": options} if watch else {}
    if unused := [name for name in options if not any(name in taken for taken in tools.values())]:
        raise click.UsageError(f"--{unused[0]} needs --watch" + " or --check" * (unused[0] == "steps"))
    parse_steps(str(options.get("steps", "")))  # A mistake must show before the job starts.
    return tools


@click.command(context_settings={"allow_interspersed_args": False})
@click.argument("command", nargs=-1, required=True)
@click.option("-o", "--output", metavar="DIR", help="The folder for all evidence.  [default: gedump-<time>]")
@click.option(
    "--stall",
    default=300.0,
    type=click.FloatRange(1),
    metavar="SECONDS",
    show_default=True,
    help="Seconds until an open collective, or a job without a new step, counts as stalled.",
)
@click.option("--watch", is_flag=True, help="Record the statistics of every PyTorch model.")
@click.option("--check", is_flag=True, help="Hold each PyTorch operator to a float64 result of its inputs.")
@click.option(
    "--every", type=click.IntRange(1), metavar="N", help="With --watch, record modules in every n-th step."
)
@click.option(
    "--keep",
    type=click.IntRange(1),
    metavar="N",
    help="With --watch, keep the first and last N recorded steps.",
)
@click.option(
    "--steps", metavar="STEPS", help="With --watch or --check, take only these steps, such as '0|5-9'."
)
@lang_option
def run(
    command: tuple[str, ...], output: str | None, stall: float, watch: bool, check: bool, **options: object
) -> None:
    """Run a job with its logs and dumps switched on, and explain it if it fails or hangs.

    \b
      gedump run -o evidence -- torchrun --nproc-per-node 8 train.py
      gedump run --watch --every 100 -- torchrun --nproc-per-node 8 train.py
    """
    from gedump.recording.launcher.launch import launch

    root = output or time.strftime("gedump-%Y%m%d-%H%M%S")
    tools = _tools(
        {name: value for name, value in options.items() if value is not None}, watch=watch, check=check
    )
    sys.exit(launch(command, root, _explain, stall=stall, tools=tools))
