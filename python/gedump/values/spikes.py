"""When a loss or a gradient norm is far above its usual value. The recorder and the diagnosis share this."""

from __future__ import annotations

import heapq
import math
from collections import deque
from typing import NamedTuple

from gedump.records.series import Quantity


class Limits(NamedTuple):
    factor: float
    """A spike is this many times the usual value, ..."""
    margin: float
    """... and this much above it, since a small loss is noisy."""

    def above(self, usual: float) -> float:
        return max(usual * self.factor, usual + self.margin)


LIMITS: dict[Quantity, Limits] = {"loss": Limits(2, 1), "grad_norm": Limits(50, 10)}
CEILING = 2e19
"""The square of a larger value overflows float32, so it is a spike even in the first step."""
WINDOW = 5
_RISES = 64
_RARE_RISES = 2
"""So many of the latest rises may be spikes themselves, and are no measure of the noise."""


def says_nothing(value: float) -> bool:
    """A NaN or a zero says nothing of the level."""
    return not 0 < abs(value) < math.inf


class Baseline:
    """Follows one series. Its usual value is the lowest median so far of `WINDOW` readings in a row."""

    def __init__(self, quantity: Quantity) -> None:
        self.usual = self.limit = math.inf
        """For the latest reading, from those before it. Both stand still during a spike."""
        self.is_high = False
        self._limits = LIMITS[quantity]
        self._level = self._lowest = self._previous = math.inf
        self._window: deque[float] = deque(maxlen=WINDOW)
        self._rises: deque[float] = deque(maxlen=_RISES)

    @property
    def noise(self) -> float:
        """How far the series often rises from one reading to the next."""
        largest = heapq.nlargest(_RARE_RISES + 1, self._rises)
        return max(0, largest[-1]) if len(largest) > _RARE_RISES else 0

    def add(self, value: float) -> bool:
        """Returns whether it is part of a spike."""
        if not self.is_high:
            self.usual, self.limit = self._level, self._limits.above(self._level)
            if value > self.limit:
                self.limit = max(self.limit, self.usual + 2 * self.noise)
        self.limit = min(self.limit, CEILING)
        self.is_high = value > self.limit
        self._rises.append(value - self._previous)
        self._previous = value
        self._window.append(abs(value))
        self._level = min(self._lowest, sorted(self._window)[(len(self._window) - 1) // 2])
        if len(self._window) == WINDOW:
            self._lowest = self._level
        return self.is_high
