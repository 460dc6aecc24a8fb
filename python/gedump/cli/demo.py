from __future__ import annotations

import click

import gedump
from gedump.cli.common import lang_option


@click.command()
@click.argument("folder", required=False, metavar="[DIR]")
@lang_option
def demo(folder: str | None) -> None:
    """Make the files of a crash, a hang, an overflow, a flipped bit and a slow card, then analyse them.

    \b
      gedump demo
      gedump demo keep-here/

    The dumps stay in DIR, or in a new temporary folder.
    """
    import shlex
    import tempfile

    from gedump.demo import record_drift, record_hang, record_overflow, write_logs, write_profiles
    from gedump.report.analysis.text import analysis_text
    from gedump.report.terminal import printable

    folder = folder or tempfile.mkdtemp(prefix="gedump-demo-")
    reports = [
        f"$ gedump analyze {printable(shlex.quote(dumps))}\n\n{analysis_text(gedump.analyze(dumps))}"
        for dumps in (
            write(folder)
            for write in (write_logs, record_hang, record_overflow, record_drift, write_profiles)
        )
    ]
    click.echo("\n\n".join(reports))
