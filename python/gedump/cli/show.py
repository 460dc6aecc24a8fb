from __future__ import annotations

import sys

import click

import gedump
from gedump.cli.common import CANNOT_TELL, json_option, warn
from gedump.errors import GedumpError


@click.command()
@click.argument("file")
@json_option
def show(file: str, as_json: bool) -> None:
    """Print everything in one dump.

    \b
      gedump show 5/mc2_exception_info_MegaMoe.19.43323.20261017014947932
    """
    from gedump.report.file_view import Unreadable, view_of, view_text
    from gedump.report.json_output import json_text

    try:
        view = view_of(gedump.open(file))
    except GedumpError as error:
        warn(str(error))
        if as_json:
            click.echo(json_text(Unreadable(file=file, problems=[str(error)])))
        sys.exit(CANNOT_TELL)
    click.echo(json_text(view) if as_json else view_text(view))
    sys.exit(CANNOT_TELL if view.problems else 0)
