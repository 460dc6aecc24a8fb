"""The checksum of a weight."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from gedump.records.history import PARTS

_PRIME = 65521
"""No flipped bit changes a sum by a multiple of it, whether or not the sum wraps."""


def checksum(lanes: NDArray[Any]) -> str:
    """Each word of the weight is in one of the sums in `lanes`. So one changed value changes one part."""
    parts = np.bincount(np.arange(len(lanes)) % PARTS, lanes.astype(np.int64) % _PRIME, PARTS) % _PRIME
    return parts.astype(">u2").tobytes().hex()
