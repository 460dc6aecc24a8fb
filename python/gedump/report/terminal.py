"""Laying out text for a terminal."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import TypeAlias
from unicodedata import combining

from gedump.records.base import Problem
from gedump.report.wording import abridged, phrase
from gedump.translation import N_, is_wide, tr

Rows: TypeAlias = list[tuple[str, list[str]]]
"""Labels and their lines. A label is English until it is laid out, and is left out if it has no lines."""
Section: TypeAlias = tuple[str, Rows]
"""A headline, which may be empty, and its rows."""

_LABEL_WIDTH = 9


def printable(text: str) -> str:
    """Spells out control characters, so that a name from a file cannot drive the terminal."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else char.encode("unicode_escape").decode() for char in text)


def labelled(label: str, lines: Iterable[str]) -> list[str]:
    return [_padded("" if index else tr(label), _LABEL_WIDTH) + line for index, line in enumerate(lines)]


def table(rows: Sequence[Sequence[object]]) -> list[str]:
    cells = [[printable(str(cell)) for cell in row] for row in rows]
    widths = [max(map(_width, column)) for column in zip(*cells, strict=True)]
    return ["  ".join(map(_padded, row, widths)).rstrip() for row in cells]


def _width(text: str) -> int:
    if text.isascii():
        return len(text)
    return sum(2 if is_wide(char) else 1 for char in text if not combining(char))


def _padded(text: str, width: int) -> str:
    return text + " " * (width - _width(text))


def closing_rows(notes: list[str], problems: Sequence[Problem], ignored: int = 0) -> Rows:
    return [
        (N_("Note"), notes),
        (N_("Ignored"), [phrase("{count:count file} of other kinds", count=ignored)] if ignored else []),
        (N_("Problem"), abridged([f"{problem.file}: {problem.message}" for problem in problems], 10)),
    ]


def paragraphs(blocks: Iterable[Sequence[str]]) -> str:
    """Every line of a report passes through here."""
    return "\n\n".join("\n".join(map(printable, block)) for block in blocks if block)


def sections_text(sections: Iterable[Section]) -> str:
    blocks = []
    for headline, rows in sections:
        blocks += [[headline] if headline else [], [line for row in rows for line in labelled(*row)]]
    return paragraphs(blocks)
