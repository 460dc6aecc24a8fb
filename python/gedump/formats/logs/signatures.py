"""Reads `signatures.ini`, the one table of the lines that gedump knows, and `causes.toml`."""

from __future__ import annotations

import re
from collections.abc import Iterator
from functools import cache
from typing import Literal

import msgspec

from gedump import _core
from gedump.records.logs import Role
from gedump.tables import table_text

_EFFECTS = {
    **{role: role for role in ("exit", "finish", "harmless", "progress", "start", "sign")},
    **{role: role for role in ("counter", "step", "series", "version")},
    "serving": "finish",
    "exception": "exception",
}
"""What the scan itself does about a role. All others are plain events."""
_SHORTHANDS = {
    "{is}": r"""['"]?\s*(?:[:=|]|\uff1a|is)?\s*(?:tensor\()?['"\[]?\s*""",
    "{number}": r"-?(?:\d+(?:\.\d+)?(?:e[-+]?\d+)?|nan\b|inf\b)",
}
_OfTheScan = Literal[
    "code", "exit", "harmless", "progress", "start", "sign", "counter", "step", "series", "version"
]


class Signature(msgspec.Struct, kw_only=True, forbid_unknown_fields=True):
    """The head of `signatures.ini` explains each field."""

    name: str
    role: Role | _OfTheScan
    when: str
    example: str
    cause: str = ""
    tier: Literal["hardware", "message", "code", "wrapper"] = "message"
    lasts: int | None = None
    match: str = ""
    fields: str = ""
    advice: str = ""
    quiet: str = ""
    console: str = ""

    def for_core(self) -> dict[str, object]:
        pattern = self.match
        for name, meaning in _SHORTHANDS.items():
            pattern = pattern.replace(name, meaning)
        return {
            "name": self.name,
            "effect": _EFFECTS.get(self.role, "event"),
            "needles": re.split(r"\s\| ", self.when),
            "pattern": pattern,
            "fields": self.fields.splitlines(),
            "quiet": self.quiet == "yes",
            "console_only": self.console == "yes",
        }


class Cause(msgspec.Struct, forbid_unknown_fields=True):
    """The head of `causes.toml` explains each field."""

    lies_in: Literal["device", "program", "process", "peers"]
    refines: list[str] = []
    lasts: int | None = None
    follows: list[str] = []


def sections_of(text: str) -> Iterator[dict[str, str]]:
    """As configparser reads our table, which would take a twentieth of the time of a whole short report."""
    _, *parts = re.split(r"(?m)^\[(.+)\]$", re.sub(r"(?m)^#.*\n", "", text))
    for name, body in zip(parts[::2], parts[1::2], strict=True):
        options = re.findall(r"(?m)^(\w+) =(.*(?:\n .*)*)", body)
        yield {"name": name} | {key: "\n".join(map(str.strip, value.split("\n"))) for key, value in options}


@cache
def signatures() -> list[Signature]:
    sections = sections_of(table_text("formats/logs/signatures.ini"))
    return msgspec.convert(list(sections), list[Signature], strict=False)


@cache
def causes() -> dict[str, Cause]:
    return msgspec.toml.decode(table_text("formats/logs/causes.toml"), type=dict[str, Cause])


@cache
def scanner(is_for_much_text: bool) -> _core.LogScanner:
    rows = [signature.for_core() for signature in signatures()]
    return _core.LogScanner(msgspec.msgpack.encode(rows), is_for_much_text)
