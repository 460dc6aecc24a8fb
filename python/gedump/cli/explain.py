from __future__ import annotations

import click

import gedump
from gedump.cli.common import json_option, lang_option
from gedump.translation import N_, current_language, language, tr


@click.command(context_settings={"ignore_unknown_options": True})  # A code may be negative.
@click.argument("code", nargs=-1, required=True)
@json_option
@lang_option
def explain(code: tuple[str, ...], as_json: bool) -> None:
    """Say what an error code means, and what to try.

    \b
      gedump explain 507011
      gedump explain EI0002
      gedump explain 0x800000
    """
    from gedump.report.json_output import json_text
    from gedump.report.terminal import sections_text
    from gedump.report.wording import commas

    with language("en" if as_json else current_language()):
        found = gedump.explain(" ".join(code))
    sections = [
        (
            tr("{code}: {meaning}", code=item.code, meaning=item.meaning),
            [
                (N_("Is"), [item.family if item.symbol in ("", "-") else commas([item.symbol, item.family])]),
                (N_("Cause"), [item.cause] if item.cause else []),
                (N_("Next"), item.advice),
            ],
        )
        for item in found
    ]
    click.echo(json_text(found) if as_json else sections_text(sections))
