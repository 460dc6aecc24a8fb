"""Reads `signatures.ini`, the one table of the lines that gedump knows."""

from __future__ import annotations

import re
from functools import cache
from pathlib import Path

import msgspec

from gedump import _core
from gedump.records.logs import Role

_EFFECTS = ("exception", "harmless", "progress", "finish", "start", "sign")


class Signature(msgspec.Struct, kw_only=True, forbid_unknown_fields=True):
    """The head of `signatures.ini` explains each field."""

    name: str
    role: Role
    when: str
    example: str
    cause: str = ""
    weight: int = 0
    lasts: int | None = None
    match: str = ""
    fields: str = ""
    advice: str = ""
    quiet: str = ""
    console: str = ""

    def for_core(self) -> dict[str, object]:
        return {
            "effect": self.role if self.role in _EFFECTS else "event",
            "needles": re.split(r"\s\| ", self.when),
            "pattern": self.match,
            "fields": self.fields.splitlines(),
            "quiet": self.quiet == "yes",
            "console_only": self.console == "yes",
        }


@cache
def signatures() -> list[Signature]:
    import configparser

    table = configparser.ConfigParser(interpolation=None, delimiters=["="], comment_prefixes=["#"])
    table.read_string(Path(__file__).with_name("signatures.ini").read_text("utf-8"))
    return [
        msgspec.convert({"name": name, **table[name]}, Signature, strict=False) for name in table.sections()
    ]


@cache
def scanner() -> _core.LogScanner:
    return _core.LogScanner(msgspec.msgpack.encode([signature.for_core() for signature in signatures()]))
