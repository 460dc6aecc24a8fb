"""The command line. Commands import their work when they run, which keeps start-up short."""

from __future__ import annotations

import click

from gedump.cli.analyze import analyze
from gedump.cli.capture import capture
from gedump.cli.common import Commands, lang_option
from gedump.cli.compare import compare
from gedump.cli.config import config
from gedump.cli.convert import convert
from gedump.cli.demo import demo
from gedump.cli.explain import explain
from gedump.cli.ls import ls
from gedump.cli.run import run
from gedump.cli.schema import schema
from gedump.cli.show import show
from gedump.cli.shrink import shrink


@click.group(
    cls=Commands,
    commands=[analyze, capture, compare, config, convert, demo, explain, ls, run, schema, show, shrink],
    context_settings={"help_option_names": ["-h", "--help"]},
)
@click.version_option(package_name="gedump", prog_name="gedump")
@lang_option
def main() -> None:
    """Record and explain the dumps of Huawei Ascend NPUs.

    \b
      gedump demo
      gedump analyze dumps/

    Exit status: 0 nothing is wrong, 1 something is wrong with the job, 2 the files cannot tell.
    """
