"""What a Python exception complains of, where other evidence may explain that."""

from __future__ import annotations

import re

from gedump.records.logs import Fields

_QUOTED = re.compile(r"""(?<!\w)('[^']*'|"[^"]*")""")
_NAMES_A_THING = re.compile(r"(Key|Attribute|Name|Import|NotFound|Permission|Directory|Exists|OS|IO)Error$")
_BAD_VALUE = re.compile(r"nans?|infs?|infinite|infinity|finite")
_WAIT = re.compile(r"timeout|timed|connection|watchdog")


def _has_word(fields: Fields, wanted: re.Pattern[str]) -> bool:
    """Whether the message has such a word of its own. Quoted names, paths and identifiers do not count."""
    if _NAMES_A_THING.search(fields.get("type", "")):
        return False
    for token in re.split(r"[\s=,:;()\[\]`]+", _QUOTED.sub(" ", fields.get("message", "")).lower()):
        # As in "NaN/Inf".
        parts = token.strip(".!?+-").removeprefix("non-").split("/")
        if all(map(wanted.fullmatch, parts)):
            return True
    return False


def complains_of_bad_values(fields: Fields) -> bool:
    return _has_word(fields, _BAD_VALUE)


def complains_of_a_wait(fields: Fields) -> bool:
    return bool(_WAIT.search(fields.get("type", "").lower())) or _has_word(fields, _WAIT)
