from __future__ import annotations

import click

from gedump.cli.common import lang_option, warn
from gedump.translation import tr


@click.command()
@click.argument("file")
@lang_option
def config(file: str) -> None:
    """Say what a dump config will do, or why CANN would refuse it.

    \b
      gedump config acl.json
    """
    from gedump.recording.config.dump_config import DumpConfig, read_document
    from gedump.recording.config.review import describe, describe_eager, warnings
    from gedump.report.terminal import sections_text

    with read_document(file) as document:
        loaded = DumpConfig.from_dict(document, check_paths=False)
    click.echo(
        sections_text(
            [(tr("In graph mode"), describe(loaded)), (tr("In eager mode (PyTorch)"), describe_eager(loaded))]
        )
    )
    for warning in warnings(document, loaded):
        warn(tr("warning: {message}", message=warning))
