"""The simple ways in which a tensor can be wrong."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from gedump.records.spots import Pattern

if TYPE_CHECKING:
    from numpy.typing import NDArray

_EXPLAINED = 0.2
"""A pattern must leave no more than this share of the error."""


def factor_between(x: NDArray[Any], y: NDArray[Any]) -> float:
    return float((x * y).sum() / (y * y).sum())


def pattern_of(x: NDArray[Any], y: NDArray[Any], marks: NDArray[Any]) -> Pattern | None:
    """How `x` follows from the right `y`. Both are finite, and `marks` shows where they differ."""
    import numpy as np

    def explains(guess: Any) -> bool:
        return bool(np.linalg.norm(x - guess) < _EXPLAINED * np.linalg.norm(x - y))

    if x.size < 4 or not marks.any():
        return None
    if not x[marks].any():
        return Pattern("zeros")
    factor, offset = factor_between(x, y), float((x - y).mean())
    if explains(factor * y):
        return Pattern("factor", factor)
    if explains(y + offset):
        return Pattern("offset", offset)
    if y.ndim > 1 and explains(y.swapaxes(-1, -2).reshape(y.shape)):
        return Pattern("transposed")
    if np.linalg.norm(np.sort(x, None) - np.sort(y, None)) < 0.01 * np.linalg.norm(x - y):
        return Pattern("permuted")
    return None
