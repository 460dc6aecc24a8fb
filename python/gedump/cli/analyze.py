from __future__ import annotations

import sys

import click

from gedump.cli.common import html_option, json_option, output_file, progress_bar, save, warn


@click.command()
@click.argument("paths", nargs=-1, required=True, metavar="PATH...")
@json_option
@html_option
@click.option("--trace", "trace_file", type=output_file, help="Write the cores' stages for Perfetto.")
@click.option(
    "--rank-table", metavar="FILE", help="HCCL's rank table, for dumps that do not hold their rank."
)
@click.option("--scheduler", metavar="ADDRESS", help="Read PATH on the workers of this Dask cluster.")
def analyze(
    paths: tuple[str, ...],
    as_json: bool,
    html_file: str | None,
    trace_file: str | None,
    rank_table: str | None,
    scheduler: str | None,
) -> None:
    """Name the rank that stalled, or the operator that first went wrong.

    \b
      gedump analyze dumps/
      gedump analyze host*/ --rank-table hccl.json --html report.html
    """
    from gedump.analysis.pipeline import run_analysis
    from gedump.report.analysis_text import analysis_text
    from gedump.report.json_output import json_text

    with progress_bar("Reading") as progress:
        analysis = run_analysis(paths, rank_table, scheduler, progress)
    findings = analysis.findings
    try:
        if html_file:
            from gedump.report.html.analysis import analysis_page

            save(html_file, analysis_page(analysis))
        if trace_file:
            from gedump.report.trace import trace_text

            save(trace_file, trace_text(analysis))
            if not findings.incidents:
                warn("the trace is empty: only MC2 dumps record the stages of cores")
    finally:
        click.echo(json_text(findings) if as_json else analysis_text(findings))
    sys.exit(findings.exit_status)
