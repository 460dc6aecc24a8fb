"""The tables that ship with the package."""

from __future__ import annotations

import os


def table_text(path: str) -> str:
    """`path` is below the package. pathlib and importlib.resources would each slow the start."""
    with open(os.path.join(os.path.dirname(__file__), path), encoding="utf-8") as file:
        return file.read()
