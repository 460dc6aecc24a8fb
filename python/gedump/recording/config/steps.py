"""`dump_step`, which the host checks with one grammar and the device applies with a looser one."""

from __future__ import annotations

import re
from typing import TypeAlias

from gedump.errors import ConfigError

Steps: TypeAlias = tuple[tuple[int, int], ...]
"""Inclusive ranges. None at all means every step."""

_MAX_ITEMS = 100
_HOST_ITEM = re.compile(r"[0-9]+(-[0-9]+)?")
_DEVICE_ITEM = re.compile(r"\s*0*([0-9]{1,20})\s*(?:-\s*0*([0-9]{1,20})\s*)?", re.ASCII)


def _refusal(item: str, why: str) -> ConfigError:
    return ConfigError(
        f'dump_step: {item[:40]!r} {why}; write steps and ranges joined by "|", as in "0|5-10"'
    )


def _bounds(item: str) -> tuple[int, int]:
    match = _DEVICE_ITEM.fullmatch(item)
    if not match or max(bounds := (int(match[1]), int(match[2] or match[1]))) >= 1 << 64:
        raise _refusal(item, "is not a 64-bit step or a range of them")
    return bounds


def check_host_grammar(text: str) -> None:
    items = text.split("|") if text else []
    if len(items) > _MAX_ITEMS:
        raise ConfigError(f"dump_step has {len(items)} items; at most {_MAX_ITEMS} are allowed")
    for item in items:
        if not _HOST_ITEM.fullmatch(item):
            raise _refusal(item, "is not a step or a range, in digits and without blanks")
        first, last = _bounds(item)
        if first > last:
            raise _refusal(item, "descends")


def parse_steps(text: str) -> Steps:
    return tuple((min(bounds), max(bounds)) for bounds in map(_bounds, filter(None, text.split("|"))))


def has_step(steps: Steps, step: int) -> bool:
    return not steps or any(first <= step <= last for first, last in steps)
