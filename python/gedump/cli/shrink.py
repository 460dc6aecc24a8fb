"""`gedump shrink`."""

from __future__ import annotations

import importlib.util
import shlex
import sys

import click

from gedump.cli.common import CANNOT_TELL, lang_option, warn
from gedump.errors import GedumpError


@click.command()
@click.argument("path", metavar="DIR", type=click.Path(exists=True))
@click.option(
    "--import",
    "modules",
    multiple=True,
    metavar="MODULE",
    help="Import this first, for an operator, its reference or a device.",
)
@lang_option
def shrink(path: str, modules: tuple[str, ...]) -> None:
    """Make the tensors of each reproducer of `check` as small as the fault allows. The original stays.

    \b
      gedump shrink checked --import my_kernels
    """
    if not importlib.util.find_spec("torch"):
        raise GedumpError("shrink runs the operator, so it needs torch and the device that has the fault")
    from gedump.recording.checking import shrinking
    from gedump.records.facts import Fact
    from gedump.report.terminal import sections_text
    from gedump.report.wording import label_of, say

    status = 0
    for folder in shrinking.reproducers_in(path):
        try:
            shrunk = shrinking.shrink(folder, modules)
        except GedumpError as error:
            warn(str(error))
            status = CANNOT_TELL
            continue
        before, after = ([str(pair[side]) for pair in shrunk.shapes] for side in (0, 1))
        command = shlex.join([shrunk.script, *(word for name in modules for word in ("--import", name))])
        facts = [
            Fact("check.shapes_before", shapes=before, size=shrunk.sizes[0]),
            Fact("check.shapes_after", shapes=after, size=shrunk.sizes[1]),
            *([Fact("check.needs_strides")] if shrunk.needs_strides else []),
            Fact("check.trials", count=shrunk.trials, crashes=shrunk.crashes or None),
            Fact("check.run", script=command),
        ]
        rows = [(label_of(fact), [say(fact)]) for fact in facts]
        click.echo(sections_text([(say(Fact("check.shrunk", operator=shrunk.operator)), rows)]))
    sys.exit(status)
