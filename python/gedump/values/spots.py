"""Where in a tensor the bad or differing values lie."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

import msgspec

from gedump.errors import GedumpError
from gedump.records.dtypes import dtype_named
from gedump.records.tensor import FLOAT16_MAX, Tensor
from gedump.wording import listed

if TYPE_CHECKING:
    from numpy.typing import NDArray

MAX_VALUES = 1 << 23
"""A larger tensor is not loaded."""
_EXAMPLES = 4
_MAP_ROWS, _MAP_COLUMNS = 16, 64


class Example(msgspec.Struct):
    index: list[int]
    value: str
    """As text, since JSON has no NaN."""
    golden: str | None = None


class Spots(msgspec.Struct):
    summary: str
    examples: list[Example]
    map: list[str]
    """The tensor as rows by channels, shrunk. A cell is "#" if it holds any of the values, and else "."."""


def values_of(tensor: Tensor, limit: int = MAX_VALUES) -> NDArray[Any] | None:
    """In the model's own layout. `None` if they are not at hand."""
    if (
        tensor.state != "intact"
        or not 0 < math.prod(tensor.shape) <= limit
        or dtype_named(tensor.dtype).is_complex
    ):
        return None
    try:
        return tensor.numpy("origin")
    except (OSError, GedumpError):
        return None


def bad_spots(tensor: Tensor) -> Spots | None:
    if (stored := values_of(tensor)) is None:
        return None
    import numpy as np

    with np.errstate(all="ignore"):
        values = stored if stored.itemsize == 8 else stored.astype(np.float32)
    # Beside worse values, -Inf is most likely a mask.
    kinds = [np.isnan(values) | (values == np.inf), values == -np.inf, np.abs(values) == FLOAT16_MAX]
    return next((spots_of(marks, values) for marks in kinds if marks.any()), None)


def spots_of(marks: NDArray[Any], values: NDArray[Any], golden: NDArray[Any] | None = None) -> Spots:
    import numpy as np

    def text(array: NDArray[Any], at: int) -> str:
        return f"{array.flat[at]:.6g}" if array.dtype.kind == "f" else str(array.flat[at])

    examples = [
        Example(
            list(map(int, np.unravel_index(at, marks.shape))),
            text(values, at),
            None if golden is None else text(golden, at),
        )
        for at in np.flatnonzero(marks)[:_EXAMPLES]
    ]
    flat = marks.reshape(-1, marks.shape[-1] if marks.ndim else 1)
    for axis, cells in enumerate((_MAP_ROWS, _MAP_COLUMNS)):
        starts = np.unique(np.arange(cells) * flat.shape[axis] // cells)
        flat = np.logical_or.reduceat(flat, starts, axis)
    return Spots(_summary(marks), examples, ["".join(".#"[int(cell)] for cell in row) for row in flat])


def _summary(marks: NDArray[Any]) -> str:
    import numpy as np

    count = int(marks.sum())
    if count == marks.size:
        return "all values"
    # With four axes, the last may be a width or a head's channel, so only the number is given.
    names = [f"axis {axis} at position" for axis in range(marks.ndim)]
    if marks.ndim in (2, 3):
        names[-2:] = "row", "channel"
    parts, box = [], 1
    for axis, name in enumerate(names if marks.ndim > 1 else ["position"]):
        hit = np.flatnonzero(marks.any(tuple(other for other in range(marks.ndim) if other != axis)))
        box *= len(hit)
        if len(hit) < marks.shape[axis]:
            parts.append(listed(name, hit.tolist()))
    first = int(marks.argmax())
    if count == marks.size - first > 1:
        parts.append(f"the last {count:,} values")
    elif count == box and parts and marks.ndim in (2, 3) and len(parts) == 1 and "channel" in parts[0]:
        parts.append("in every row")
    return ", ".join(parts) or f"{count:,} of {marks.size:,} values, not in one row or channel"
