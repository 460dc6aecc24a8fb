from __future__ import annotations

import sys

import click

import gedump
from gedump.cli.common import CANNOT_TELL, for_json, json_option, lang_option, print_json, raw_options


@click.command()
@click.argument("file")
@json_option
@lang_option
@raw_options
def show(file: str, as_json: bool, dtype: str | None, shape: str | None) -> None:
    """Print everything in one dump.

    \b
      gedump show 5/mc2_exception_info_MegaMoe.19.43323.20261017014947932
    """
    from gedump.report.show.views import Unreadable

    with for_json(as_json, lambda message: Unreadable(file=file, problems=[message])):
        view = gedump.describe(file, dtype=dtype, shape=shape)
    if as_json:
        print_json(view)
    else:
        click.echo(view.text())
    sys.exit(CANNOT_TELL if view.problems else 0)
