from __future__ import annotations

import sys

import click

import gedump
from gedump.cli.common import html_option, json_option, output_file, progress_bar, save


@click.command()
@click.argument("mine")
@click.argument("golden")
@json_option
@click.option("--csv", "csv_file", type=output_file, help="Write msaccucmp's columns, with all metrics.")
@html_option
@click.option("--all-metrics", is_flag=True, help="Compute all ten of msaccucmp's metrics.")
@click.option("--min-cosine", default=0.99, show_default=True, help="A lower cosine similarity diverges.")
@click.option(
    "--max-distance", default=0.1, show_default=True, help="A higher relative Euclidean distance diverges."
)
def compare(
    mine: str,
    golden: str,
    as_json: bool,
    csv_file: str | None,
    html_file: str | None,
    all_metrics: bool,
    min_cosine: float,
    max_distance: float,
) -> None:
    """Say where two runs part. Each is a dump tree or a folder of .npy files.

    \b
      gedump compare npu/ cpu/
      gedump compare npu/ cpu/ --csv result.csv --html report.html
    """
    from gedump.report.comparison_text import comparison_text
    from gedump.report.json_output import json_text

    with progress_bar("Comparing") as progress:
        comparison = gedump.compare(
            mine,
            golden,
            min_cosine=min_cosine,
            max_distance=max_distance,
            all_metrics=all_metrics or bool(csv_file),
            progress=progress,
        )
    try:
        if csv_file:
            from gedump.report.comparison_csv import comparison_csv

            save(csv_file, comparison_csv(comparison))
        if html_file:
            from gedump.report.html.comparison import comparison_page

            save(html_file, comparison_page(comparison))
    finally:
        click.echo(json_text(comparison) if as_json else comparison_text(comparison))
    sys.exit(comparison.exit_status)
