"""Stretches of time that may overlap, such as the tasks of a device."""

from __future__ import annotations

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]


class Intervals:
    """Their union: the stretches are sorted, and apart from each other."""

    def __init__(self, starts: Array, ends: Array) -> None:
        order = np.argsort(starts, kind="stable")
        starts, reach = starts[order], np.maximum.accumulate(ends[order])
        is_first = np.ones(len(starts), bool)
        is_first[1:] = starts[1:] > reach[:-1]
        self.starts, self.ends = starts[is_first], reach[np.roll(is_first, -1)]

    def joined(self, starts: Array, ends: Array) -> Intervals:
        return Intervals(np.concatenate([self.starts, starts]), np.concatenate([self.ends, ends]))

    def covered(self, bounds: Array) -> Array:
        """How much they cover between each bound and the next."""
        totals = np.concatenate([[0], np.cumsum(self.ends - self.starts)])
        begun = np.searchsorted(self.starts, bounds, "right")
        still_ahead = np.maximum(np.concatenate([bounds[:1], self.ends])[begun] - bounds, 0)
        covered: Array = np.diff(totals[begun] - still_ahead)
        return covered
