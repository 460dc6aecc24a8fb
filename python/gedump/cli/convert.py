from __future__ import annotations

import sys
from typing import Any

import click

import gedump
from gedump.cli.common import CANNOT_TELL, filter_options, lang_option, progress_bar, raw_options, warn_of
from gedump.translation import tr


@click.command()
@click.argument("path")
@click.option("-o", "--output", required=True, metavar="DIR", help="Where the tree is mirrored.")
@click.option(
    "-f", "--format", "layout", metavar="FORMAT", help="origin, ND, NCHW, ...; without it, the stored layout."
)
@filter_options
@raw_options
@lang_option
def convert(path: str, output: str, layout: str | None, **options: Any) -> None:
    """Write the tensors of dumps as .npy files.

    \b
      gedump convert dumps/ -o arrays/
      gedump convert dumps/ -o arrays/ -f origin --op '*attention*' --step 3
    """
    from gedump.report.terminal import printable
    from gedump.report.wording import phrase

    with progress_bar(tr("Converting")) as progress:
        result = gedump.convert(path, output, format=layout, progress=progress, **options)
    warn_of(result.notices)
    warn_of(result.problems)
    click.echo(
        printable(phrase("Wrote {count:count file} to {folder}", count=len(result.files), folder=output))
    )
    sys.exit(CANNOT_TELL if result.problems else 0)
