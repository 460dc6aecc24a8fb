"""A compared tensor, with the figures that only the verdict needs."""

from __future__ import annotations

import sys
from functools import cache
from typing import NamedTuple

import msgspec

from gedump.comparison.pair import Pair
from gedump.comparison.tensor_pairs import Pairing
from gedump.comparison.tensors import ComparedTensor, Unmatched
from gedump.records.dtypes import dtype_named
from gedump.values.tolerance import EXACT, QUANTIZED, Precision, precision_of

_QUANTIZED = dict.fromkeys(("INT8", "UINT8", "QINT8", "QUINT8", "INT4"), QUANTIZED)


class Traits(msgspec.Struct, gc=False):
    scale: float
    """The root mean square of golden."""
    lean: float
    """By this share, mine's absolute values are larger. Squares would let a few huge values decide."""
    standard_error: float = 0
    """That of `lean`."""
    errors: int = 1
    """How many errors of the largest size would make up the whole error."""


class Reading(msgspec.Struct, gc=False):
    tensor: ComparedTensor
    traits: Traits
    precision: Precision
    """One rounding in each run."""
    is_identical: bool
    is_weight: bool
    is_in_doubt: bool
    may_hold_padding: bool = False
    is_unexplained: bool = False
    is_harmless: bool | None = None
    """For an overflow in one of the runs."""

    @property
    def distance(self) -> float:
        """If golden is all zeros, it is measured against mine."""
        distance = self.tensor.relative_euclidean_distance
        return 1 if distance is None else distance

    @property
    def local(self) -> float:
        return self.tensor.local_distance or 0

    @property
    def scale(self) -> float:
        return self.traits.scale or self.tensor.max_absolute_error or sys.float_info.min

    @property
    def is_exact(self) -> bool:
        """Indexes and flags. Quantized values may round either way."""
        return self.precision == EXACT

    @property
    def rounding(self) -> float:
        """That of the arithmetic on it. Kernels widen 8 bits before they compute."""
        return self.precision.relative if dtype_named(str(self.tensor.mine.dtype)).bits > 8 else 0


class ComparedStep(NamedTuple):
    pairing: Pairing
    readings: list[Reading]
    skipped: list[Unmatched]
    earlier: int
    """How many steps both runs had made before it."""


def reading_of(pair: Pair, tensor: ComparedTensor, traits: Traits, *, is_identical: bool) -> Reading:
    precision = _precision(pair.mine.dtype, pair.golden.dtype)
    return Reading(tensor, traits, precision, is_identical, bool(pair.parameter), pair.is_in_doubt)


@cache
def _precision(*dtypes: str) -> Precision:
    mine, golden = (_QUANTIZED.get(name, precision_of(name)) for name in dtypes)
    return Precision(mine.relative + golden.relative, mine.floor + golden.floor)
