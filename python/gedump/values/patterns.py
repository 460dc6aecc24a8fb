"""The simple ways in which a tensor can be wrong."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from gedump.records.spots import Pattern, Places
from gedump.values.spots import spots_of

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


def where_and_how(
    own: NDArray[Any], other: NDArray[Any], *, is_float: bool
) -> tuple[Pattern | None, Places | None]:
    """For the values of two runs, of which `other` is right."""
    import numpy as np

    if not is_float:
        return None, _places(own != other, own, other)
    with np.errstate(all="ignore"):
        own, other = own.astype(np.float64), other.astype(np.float64)
        is_finite = np.isfinite(own) & np.isfinite(other)
        if places := _places(~is_finite & (own != other) & ~(np.isnan(own) & np.isnan(other)), own, other):
            return None, places
        x, y = np.where(is_finite, own, 0), np.where(is_finite, other, 0)
        marks = _above_the_noise(np.abs(x - y))
        return pattern_of(x, y, marks), _places(marks, own, other)


def _places(marks: NDArray[Any], own: NDArray[Any], other: NDArray[Any]) -> Places | None:
    return spots_of(marks, own, other) if marks.any() else None


def _above_the_noise(errors: NDArray[Any]) -> NDArray[Any]:
    """Rounding noise is everywhere. If some errors stand far above it, they are the ones to show."""
    import numpy as np

    noise = 30 * np.median(errors)
    marks: NDArray[Any] = errors > (max(noise, 1e-3 * errors.max()) if errors.max() > 3 * noise else 0)
    return marks
