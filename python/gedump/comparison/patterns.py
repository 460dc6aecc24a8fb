"""Looks at the values of one pair: what kind of error it is, where it lies, and whether logits agree."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

from gedump.comparison.allowance import GAIN
from gedump.comparison.pair import Pair
from gedump.records.dtypes import dtype_named
from gedump.records.facts import Fact
from gedump.records.spots import Pattern, Places
from gedump.values.patterns import where_and_how
from gedump.values.spots import MAX_VALUES, values_of

if TYPE_CHECKING:
    from numpy.typing import NDArray

_FEWEST_CLASSES = 100
_MAX_LOGITS = 1 << 20


def arrays_of(pair: Pair, limit: int) -> tuple[NDArray[Any], NDArray[Any]] | None:
    mine, golden = values_of(pair.mine, limit), values_of(pair.golden, limit)
    if mine is None or golden is None or mine.squeeze().shape != golden.squeeze().shape:
        return None
    return mine, golden.reshape(mine.shape)


def describe_error(pair: Pair) -> tuple[Fact | None, Places | None]:
    if not (arrays := arrays_of(pair, MAX_VALUES // 2)):
        return None, None
    pattern, places = where_and_how(*arrays, is_float=dtype_named(pair.mine.dtype).is_float)
    return _told(pattern) if pattern else None, places


def _told(pattern: Pattern) -> Fact:
    return {
        "zeros": Fact("compare.skipped_part"),
        "factor": Fact("compare.factor", factor=pattern.number),
        "offset": Fact("compare.offset", offset=pattern.number),
        "transposed": Fact("compare.transposed"),
        "permuted": Fact("compare.permuted"),
    }[pattern.kind]


def ranks_that_differ(pair: Pair) -> list[int]:
    """For a tensor that was put together. All its ranks, unless the values show whose shards are wrong."""
    split = pair.mine.splits[0]
    ranks = list(range(*split.group or (0,)))
    if [item.kind for item in pair.mine.splits] != ["shard"] or not (
        arrays := arrays_of(pair, 4 * MAX_VALUES)
    ):
        return ranks
    import numpy as np

    errors = np.nan_to_num(abs(arrays[0].astype("f4") - arrays[1].astype("f4")), nan=math.inf)
    size = math.ceil(errors.shape[split.axis] / len(ranks))
    parts = np.split(errors, range(size, size * len(ranks), size), split.axis)
    worst = [float(part.max(initial=0)) for part in parts]
    return [rank for rank, error in zip(ranks, worst, strict=True) if error >= max(worst) / GAIN]


def top1(pair: Pair) -> tuple[float, float] | None:
    """For the last rows: the share that agree, and the relative distance without each row's mean."""
    width = math.prod(pair.mine.model_shape[-1:])
    may_be_logits = _FEWEST_CLASSES <= width <= _MAX_LOGITS and dtype_named(pair.mine.dtype).is_float
    if not may_be_logits or not (arrays := arrays_of(pair, 4 * MAX_VALUES)):
        return None
    import numpy as np

    with np.errstate(all="ignore"):
        x, y = (array.reshape(-1, width)[-(_MAX_LOGITS // width) :].astype(np.float64) for array in arrays)
        share = (x.argmax(1) == y.argmax(1)).mean()
        x, y = (rows - rows.mean(1, keepdims=True) for rows in (x, y))
        return float(share), float(np.linalg.norm(x - y) / np.linalg.norm(y))
