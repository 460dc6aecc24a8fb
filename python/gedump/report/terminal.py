"""Laying out text for a terminal."""

from __future__ import annotations

import shlex
from collections.abc import Iterable, Sequence
from typing import TypeAlias

from gedump.analysis.wording import abridged
from gedump.formats.tree import Problem

Rows: TypeAlias = list[tuple[str, list[str]]]
"""Labels and their lines. A label without lines is left out."""
Section: TypeAlias = tuple[str, Rows]
"""A headline, which may be empty, and its rows."""

_LABEL_WIDTH = 9


def printable(text: str) -> str:
    """Spells out control characters, so that a name from a file cannot drive the terminal."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else char.encode("unicode_escape").decode() for char in text)


def labelled(label: str, lines: Iterable[str]) -> list[str]:
    return [f"{'' if index else label:<{_LABEL_WIDTH}}{line}" for index, line in enumerate(lines)]


def table(rows: Sequence[Sequence[object]]) -> list[str]:
    cells = [[printable(str(cell)) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in cells]


def show_command(path: str) -> str:
    return f"gedump show {shlex.quote(path)}"


def problem_row(problems: Sequence[Problem]) -> tuple[str, list[str]]:
    return "Problem", abridged([f"{problem.file}: {problem.message}" for problem in problems], 10)


def paragraphs(blocks: Iterable[Sequence[str]]) -> str:
    """Every line of a report passes through here."""
    return "\n\n".join("\n".join(map(printable, block)) for block in blocks if block)


def sections_text(sections: Iterable[Section]) -> str:
    blocks = []
    for headline, rows in sections:
        blocks += [[headline] if headline else [], [line for row in rows for line in labelled(*row)]]
    return paragraphs(blocks)
