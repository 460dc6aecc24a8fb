from __future__ import annotations

import sys
from typing import Any

import click
from click.core import ParameterSource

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
)
from gedump.translation import current_language, language, tr


@click.command()
@click.argument("mine")
@click.argument("golden")
@json_option
@lang_option
@click.option(
    "--csv",
    "csv_file",
    type=OutputFile(rb".{0,3}Index,"),
    help="Write msaccucmp's columns, with all metrics.",
)
@html_option
@click.option("--all-metrics", is_flag=True, help="Compute all ten of msaccucmp's metrics.")
@click.option(
    "--min-cosine", default=0.99, show_default=True, help="If given, a lower cosine similarity diverges."
)
@click.option(
    "--max-distance", default=0.1, show_default=True, help="If given, a higher relative distance diverges."
)
@click.option("--step-offset", default=0, metavar="N", help="Pair step n of MINE with step n + N of GOLDEN.")
@filter_options
@raw_options
def compare(
    mine: str,
    golden: str,
    as_json: bool,
    csv_file: str | None,
    html_file: str | None,
    all_metrics: bool,
    min_cosine: float,
    max_distance: float,
    **options: Any,
) -> None:
    """Find the first difference between two runs. Each is a dump tree, an archive or arrays.

    \b
      gedump compare npu/ cpu/
      gedump compare npu/ cpu/ --csv result.csv --html report.html
    """
    from gedump.api.comparison import limits_of, measure
    from gedump.records.base import Problem
    from gedump.report.comparison.results import comparison_of
    from gedump.report.comparison.text import comparison_text

    limits: dict[str, Any] = {"min_cosine": min_cosine, "max_distance": max_distance}

    def failed(message: str) -> gedump.Comparison:
        return gedump.Comparison(problems=[Problem(mine, message)], **limits)

    with for_json(as_json, failed), progress_bar(tr("Comparing")) as progress:
        all_metrics = all_metrics or bool(csv_file)
        source = click.get_current_context().get_parameter_source
        given = {name: limit for name, limit in limits.items() if source(name) != ParameterSource.DEFAULT}
        measured = measure(mine, golden, limits_of(**given), progress, all_metrics=all_metrics, **options)
        comparison = comparison_of(measured)
    # A table is English, and a page is in the reader's language.
    in_english = in_own_language = comparison
    if current_language() != "en" and as_json and html_file:
        in_own_language = comparison_of(measured)
    if current_language() != "en" and not as_json and csv_file:
        with language("en"):
            in_english = comparison_of(measured)
    del measured  # It holds the records of both runs.
    try:
        if csv_file:
            from gedump.report.comparison.csv import comparison_csv

            save(csv_file, comparison_csv(in_english))
        if html_file:
            save(html_file, gedump.html_page(in_own_language))
    finally:
        if as_json:
            print_json(comparison)
        else:
            click.echo(comparison_text(comparison))
    sys.exit(comparison.exit_status)
