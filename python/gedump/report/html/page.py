"""Renders a template, with every value escaped."""

from __future__ import annotations

import base64
import hashlib
from collections.abc import Callable
from functools import cache
from importlib.resources import files
from itertools import groupby
from typing import Any, TypeVar

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from gedump import _core
from gedump.report.terminal import Section, printable
from gedump.report.wording import phrase
from gedump.translation import current_language, tr

MAX_LISTED = 200
"""Entries in each of a page's plain lists."""
_MAX_TEXT = 1000
_MAX_UNFOLDED_RANKS = 32
_T = TypeVar("_T")


def clipped(text: str, limit: int = _MAX_TEXT) -> str:
    """Both ends of a long name, since either may be the one that tells it from its neighbours."""
    return printable(text if len(text) <= limit else f"{text[: limit // 2]}…{text[-(limit // 2) :]}")


def folded(ranks: list[_T], look: Callable[[_T], object]) -> list[list[_T]]:
    """In a large job, neighbours that look the same share a row. A look of `None` stands alone."""
    is_large = len(ranks) > _MAX_UNFOLDED_RANKS
    return [list(same) for _, same in groupby(ranks, lambda rank: (is_large and look(rank)) or id(rank))]


def most_needed(rows: list[_T], room: int, need: Callable[[_T], Any]) -> list[_T]:
    """The rows with the lowest keys, in their own order."""
    return [rows[at] for at in sorted(sorted(range(len(rows)), key=lambda at: need(rows[at]))[:room])]


def _finalize(value: object) -> object:
    if value is None:
        return "-"
    return clipped(value) if isinstance(value, str) and not isinstance(value, Markup) else value


@cache
def _environment() -> Environment:
    return Environment(
        loader=PackageLoader(__package__),
        autoescape=True,
        finalize=_finalize,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )


def render(template: str, sections: list[Section], status: int, **values: object) -> str:
    """`sections` are those of the text report, and `status` is the exit status."""
    script = (files(__package__) / "templates" / "table.js").read_text("utf-8")
    shown = [(headline, [row for row in rows if row[1]]) for headline, rows in sections]
    shown = [(headline, rows) for headline, rows in shown if headline or rows]
    return (
        _environment()
        .get_template(template)
        .render(
            sections=shown,
            title=(shown and shown[0][0]) or tr("No verdict"),
            status=status,
            version=_core.__version__,
            script=Markup(script),
            script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
            phrase=phrase,
            language=current_language(),
            max_listed=MAX_LISTED,
            **values,
        )
    )
