"""The language of text and pages. Each catalogue is `locale/<language>/gedump.po`."""

from __future__ import annotations

import gettext
import io
import locale
import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import cache
from string import Formatter
from unicodedata import east_asian_width

from gedump.errors import ArgumentError

LANGUAGES = ("en", "zh")
_LOCALE_VARIABLES = ("LC_ALL", "LANGUAGE", "LC_MESSAGES", "LANG")
_PLAIN = Formatter()
_current = "en"


def current_language() -> str:
    return _current


def language_of_locale() -> str:
    """Windows has no such variables, and calls the locale "Chinese (Simplified)_China"."""
    name = next(filter(None, map(os.environ.get, _LOCALE_VARIABLES)), None) or locale.getlocale()[0] or ""
    return "zh" if name.lower().startswith(("zh", "chinese")) else "en"


@contextmanager
def language(name: str) -> Iterator[None]:
    """Inside the block, the sentences of new results and pages are in "en" or "zh", in all threads."""
    global _current
    if name not in LANGUAGES:
        raise ArgumentError(f"the language must be one of {', '.join(LANGUAGES)}, not {name!r}")
    previous, _current = _current, name
    try:
        yield
    finally:
        _current = previous


def catalogue_path(name: str) -> str:
    return os.path.join(os.path.dirname(__file__), "locale", name, "gedump.po")


@cache
def _catalogue(name: str) -> gettext.NullTranslations:
    """It is compiled on first use, so a translator's edit shows at once."""
    import polib

    return gettext.GNUTranslations(io.BytesIO(polib.pofile(catalogue_path(name)).to_binary()))


def tr(message: str, /, **values: object) -> str:
    """The message in the current language, with its placeholders filled if there are values."""
    # gettext keeps its own header under the empty message.
    if message and _current != "en":
        message = _catalogue(_current).gettext(message)
    return fill(_PLAIN, message, values) if values else message


def fill(formatter: Formatter, message: str, values: Mapping[str, object]) -> str:
    pieces = []
    for literal, field, spec, conversion in formatter.parse(message):
        pieces.append(literal)
        if field:
            value = formatter.convert_field(formatter.get_field(field, (), values)[0], conversion)
            pieces.append(formatter.format_field(value, spec or ""))
    return joined(pieces)


def joined(pieces: Iterable[str]) -> str:
    """Chinese has a space beside a Latin word, and none between its own. A value may be of either kind."""
    if _current == "en":
        return "".join(pieces)
    text = ""
    for piece in pieces:
        last, first = text.rstrip(" ")[-1:], piece.lstrip(" ")[:1]
        if last and first and is_wide(last) and is_wide(first):
            text, piece = text.rstrip(" "), piece.lstrip(" ")
        text += piece
    return text


def is_wide(character: str) -> bool:
    """Whether it takes two columns, as Chinese characters do."""
    return east_asian_width(character) in ("W", "F")


def N_(message: str) -> str:
    """gettext's mark for a message that goes into the catalogue here, and through `tr` later."""
    return message
