"""What CANN's error codes and the error numbers of an AI Core mean."""

from __future__ import annotations

from functools import cache, lru_cache
from typing import NamedTuple

from gedump.tables import table_text


class Code(NamedTuple):
    code: str
    family: str
    symbol: str
    cause: str
    """In brackets if it is never a verdict: (wrapper), (consequence) or (none)."""
    meaning: str


class CoreError(NamedTuple):
    chips: str
    number: str
    bit: str
    unit: str
    symbol: str
    kind: str
    meaning: str


def _rows(name: str) -> list[list[str]]:
    return [line.split("\t") for line in table_text(f"formats/logs/{name}").splitlines()[1:]]


@cache
def _codes() -> dict[str, Code]:
    events = [
        Code(code, "event", f"action class {action.replace('_', ' ')}", cause, meaning)
        for code, cause, action, meaning in _rows("device-events.tsv")
    ]
    return {code.code.upper(): code for code in [*(Code(*row) for row in _rows("codes.tsv")), *events]}


@cache
def _core_errors() -> list[CoreError]:
    return [CoreError(*row) for row in _rows("aicore-errors.tsv")]


@lru_cache(maxsize=1024)
def look_up(code: str) -> Code | None:
    """A row such as E10xxx stands for a family of codes."""
    code = code.upper()
    if known := _codes().get(code):
        return known
    families = (row for row in _codes().values() if row.code[0] == "E" and "x" in row.code)
    return next((row for row in families if _is_of_family(code, row.code)), None)


def _is_of_family(code: str, family: str) -> bool:
    pairs = zip(code, family, strict=False)
    return len(code) == len(family) and all(
        own.isdigit() if form == "x" else own == form for own, form in pairs
    )


def core_errors(numbers: list[int], chip: str) -> list[CoreError]:
    wanted = set(map(str, numbers))
    return [row for row in _core_errors() if row.number in wanted and chip in row.chips.split(",")]


def core_errors_named(symbol: str) -> list[CoreError]:
    return [row for row in _core_errors() if row.symbol == symbol.upper()]


def numbers_in_masks(masks: list[int]) -> list[int]:
    """Bit b of word w is error 64w + b, except that the upper half of the third word follows on from 144."""
    bits = [(word, bit) for word, mask in enumerate(masks[:3]) for bit in range(64) if mask >> bit & 1]
    return [bit + 113 if word == 2 and bit >= 32 else 64 * word + bit for word, bit in bits]
