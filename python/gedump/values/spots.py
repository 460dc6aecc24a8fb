"""Where in a tensor the bad or differing values lie."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

from gedump.errors import GedumpError
from gedump.records.dtypes import dtype_named
from gedump.records.spots import Example, Extent, Places
from gedump.records.tensor import FLOAT16_MAX, Tensor

if TYPE_CHECKING:
    from numpy.typing import NDArray

MAX_VALUES = 1 << 23
"""A larger tensor is not loaded."""
_EXAMPLES = 4
_MAP_ROWS, _MAP_COLUMNS = 16, 64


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


def bad_spots(tensor: Tensor) -> Places | None:
    if (stored := values_of(tensor)) is None:
        return None
    import numpy as np

    with np.errstate(all="ignore"):
        values = stored if stored.itemsize == 8 else stored.astype(np.float32)
    # Beside worse values, -Inf is most likely a mask.
    kinds = [np.isnan(values) | (values == np.inf), values == -np.inf, np.abs(values) == FLOAT16_MAX]
    return next((spots_of(marks, values) for marks in kinds if marks.any()), None)


def spots_of(marks: NDArray[Any], values: NDArray[Any], golden: NDArray[Any] | None = None) -> Places:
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
    return Places(_summary(marks), examples, ["".join(".#"[int(cell)] for cell in row) for row in flat])


def _summary(marks: NDArray[Any]) -> list[Extent]:
    import numpy as np

    count = int(marks.sum())
    if count == marks.size:
        return [Extent("all")]
    axes = range(marks.ndim)
    hits = [
        np.flatnonzero(marks.any(tuple(other for other in axes if other != axis))).tolist() for axis in axes
    ]
    narrow = [axis for axis in axes if len(hits[axis]) < marks.shape[axis]]
    parts = [_positions(axis, marks.ndim, hits[axis]) for axis in narrow]
    if count == marks.size - int(marks.argmax()) > 1:
        parts.append(Extent("last", count=count))
    elif marks.ndim in (2, 3) and narrow == [marks.ndim - 1] and count == math.prod(map(len, hits)):
        parts.append(Extent("every_row"))
    return parts or [Extent("scattered", count=count, size=marks.size)]


def _positions(axis: int, axes: int, numbers: list[int]) -> Extent:
    if axes == 1:
        return Extent("positions", numbers)
    # With four axes, the last may be a width or a head's channel, so only the number is given.
    if axes > 3 or axis < axes - 2:
        return Extent("axis", numbers, axis)
    return Extent("channels", numbers) if axis == axes - 1 else Extent("rows", numbers)
