"""Strict JSON."""

from __future__ import annotations

import json

import msgspec


def json_text(value: object) -> str:
    # The standard encoder escapes control characters and file names that are not UTF-8.
    return json.dumps(msgspec.to_builtins(value), allow_nan=False, indent=1)
