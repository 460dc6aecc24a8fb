from __future__ import annotations

import sys
from typing import Any

import click

import gedump
from gedump.cli.common import (
    OutputFile,
    filter_options,
    for_json,
    html_option,
    json_option,
    lang_option,
    print_json,
    progress_bar,
    raw_options,
    save,
    warn,
)
from gedump.translation import language, tr


@click.command()
@click.argument("paths", nargs=-1, required=True, metavar="PATH...")
@json_option
@lang_option
@html_option
@click.option(
    "--trace",
    "trace_file",
    type=OutputFile(rb'{"otherData":{"clock"'),
    help="Write stages and collectives for Perfetto.",
)
@click.option(
    "--rank-table", metavar="FILE", help="HCCL's rank table, for dumps that do not hold their rank."
)
@click.option("--scheduler", metavar="ADDRESS", help="Read PATH on the workers of this Dask cluster.")
@filter_options
@raw_options
def analyze(
    paths: tuple[str, ...],
    as_json: bool,
    html_file: str | None,
    trace_file: str | None,
    **options: Any,
) -> None:
    """Name the rank or the operator to blame, from logs, dumps or both.

    \b
      gedump analyze train.log ~/ascend/log
      gedump analyze - < pasted.txt
      gedump analyze host*/ --rank-table hccl.json --html report.html
    """
    from gedump.api.analysis import examine
    from gedump.records.base import Problem
    from gedump.report.analysis.conclusion import cannot_tell
    from gedump.report.analysis.text import analysis_text
    from gedump.report.results import Findings

    def failed(message: str) -> Findings:
        problems = [Problem(paths[0], message)]
        return Findings(problems=problems, conclusion=cannot_tell(problems))

    with for_json(as_json, failed), progress_bar(tr("Reading")) as progress:
        tell = examine(paths, progress=progress, **options)
        findings = tell()
    try:
        if html_file:
            save(html_file, gedump.html_page(tell() if as_json else findings))
        if trace_file:
            with language("en"):
                trace = gedump.trace_json(tell())
            save(trace_file, trace)
            if '"ph"' not in trace:
                warn(tr("the trace is empty: it needs MC2 dumps or Flight Recorder dumps"))
    finally:
        if as_json:
            print_json(findings)
        else:
            click.echo(analysis_text(findings))
    sys.exit(findings.exit_status)
