from __future__ import annotations

import sys

import click

import gedump
from gedump.cli.common import json_option, progress_bar


@click.command()
@click.argument("paths", nargs=-1, required=True, metavar="PATH...")
@json_option
@click.option(
    "--rank-table", metavar="FILE", help="HCCL's rank table, for dumps that do not hold their rank."
)
def analyze(paths: tuple[str, ...], as_json: bool, rank_table: str | None) -> None:
    """Name the rank that stalled, or the operator that first went wrong.

    \b
      gedump analyze dumps/
      gedump analyze host*/ --rank-table hccl.json
    """
    from gedump.report.analysis_text import analysis_text
    from gedump.report.json_output import json_text

    with progress_bar("Reading") as progress:
        findings = gedump.analyze(paths, rank_table=rank_table, progress=progress)
    click.echo(json_text(findings) if as_json else analysis_text(findings))
    sys.exit(findings.exit_status)
