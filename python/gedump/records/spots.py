"""Where in a tensor some values lie, and how they are wrong."""

from __future__ import annotations

from typing import Annotated, Literal

import msgspec


class Pattern(msgspec.Struct, frozen=True):
    kind: Literal["zeros", "factor", "offset", "transposed", "permuted"]
    number: float = 0


class Example(msgspec.Struct):
    index: list[int]
    value: str
    """As text, since JSON has no NaN."""
    golden: str | None = None


class Extent(msgspec.Struct, omit_defaults=True):
    """One thing that is true of the places of some values in a tensor."""

    kind: Literal["all", "positions", "axis", "rows", "channels", "last", "every_row", "scattered"]
    numbers: list[int] = []
    axis: int = 0
    count: int = 0
    size: int = 0


class Places(msgspec.Struct):
    summary: list[Extent]
    examples: Annotated[list[Example], msgspec.Meta(min_length=1)]
    map: list[str]
