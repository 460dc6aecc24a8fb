from __future__ import annotations

import sys
from typing import Any

import click

from gedump.cli.common import (
    CANNOT_TELL,
    filter_options,
    for_json,
    json_option,
    lang_option,
    print_json,
    progress_bar,
    raw_options,
)
from gedump.translation import tr


@click.command()
@click.argument("paths", nargs=-1, required=True, metavar="PATH...")
@json_option
@lang_option
@filter_options
@raw_options
def ls(paths: tuple[str, ...], as_json: bool, **options: Any) -> None:
    """List the runs, hosts, steps and operators that a tree holds.

    \b
      gedump ls dumps/
      gedump ls dumps.tar.gz --op '*attention*' --step 3
    """
    from gedump.api.job import list_job
    from gedump.records.base import Problem
    from gedump.report.show.overview import Overview, overview_text

    with (
        for_json(as_json, lambda message: Overview(problems=[Problem(paths[0], message)])),
        progress_bar(tr("Reading")) as progress,
    ):
        found = list_job(paths, progress=progress, **options)
    if as_json:
        print_json(found)
    else:
        for number, paragraph in enumerate(overview_text(found)):
            click.echo(f"\n{paragraph}" if number else paragraph)
    sys.exit(CANNOT_TELL if found.problems else 0)
