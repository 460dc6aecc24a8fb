"""Brings each catalogue up to date with the messages in the source. Run it with `make catalogue`."""

from __future__ import annotations

import ast
import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from string import Formatter

import jinja2
import polib

import gedump
from gedump.formats.logs.signatures import signatures
from gedump.report.wording import tables_of
from gedump.translation import LANGUAGES, catalogue_path

PACKAGE = Path(gedump.__file__).parent
_FUNCTIONS = ("tr", "N_", "phrase")


def _in_python(path: Path) -> Iterator[str]:
    for node in ast.walk(ast.parse(path.read_text("utf-8"))):
        is_marked = isinstance(node, ast.Call) and getattr(node.func, "id", "") in _FUNCTIONS
        if is_marked and isinstance(node.args[0], ast.Constant):
            yield node.args[0].value


def _in_template(path: Path) -> Iterator[str]:
    for call in jinja2.Environment().parse(path.read_text("utf-8")).find_all(jinja2.nodes.Call):
        if getattr(call.node, "name", "") in _FUNCTIONS and isinstance(call.args[0], jinja2.nodes.Const):
            yield call.args[0].value


def _in_sentences(path: Path) -> Iterator[str]:
    for label, table in tables_of(path.stem).items():
        if label[0].isupper():
            yield label
        for value in table.values():
            yield from value if isinstance(value, list) else [value]


def _in_signatures(path: Path) -> Iterator[str]:
    return (row.advice for row in signatures() if row.advice)


_SOURCES = {
    "report/sentences/*.toml": _in_sentences,
    "formats/logs/signatures.ini": _in_signatures,
    "report/html/templates/*.html": _in_template,
    "**/*.py": _in_python,
}


def has_text(message: str) -> bool:
    """A message of placeholders alone is the same in every language."""
    parts = Formatter().parse(message)
    return any(text or re.match(r"\?.*[^_ ]|\w+ .*\w", spec or "") for text, _, spec, _ in parts)


def messages() -> dict[str, list[str]]:
    """Each with the files that hold it."""
    found = defaultdict(dict)
    for pattern, read in _SOURCES.items():
        for path in sorted(PACKAGE.glob(pattern)):
            for message in filter(has_text, read(path)):
                found[message][path.relative_to(PACKAGE).as_posix()] = None
    return {message: list(files) for message, files in found.items()}


def update(name: str) -> None:
    old, new = polib.pofile(catalogue_path(name)), polib.POFile(wrapwidth=0)
    new.header, new.metadata = old.header, old.metadata
    translations = {entry.msgid: entry.msgstr for entry in old}
    for message, files in messages().items():
        places = [(file, "") for file in files]
        new.append(polib.POEntry(msgid=message, msgstr=translations.get(message, ""), occurrences=places))
    new.save(catalogue_path(name))
    print(f"{name}: {len(new.untranslated_entries())} of {len(new)} messages need a translation")


if __name__ == "__main__":
    for language in LANGUAGES[1:]:
        update(language)
