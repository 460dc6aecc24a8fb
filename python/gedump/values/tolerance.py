"""How far a right kernel's result may lie from the exact one.

An error is counted in units. A unit is one rounding of the exact value, plus the noise of the operator's own
arithmetic. Three scores then sum up the errors of a tensor, and each has a limit.
"""

from __future__ import annotations

import math
import re
from dataclasses import dataclass
from enum import Enum, auto
from functools import cache
from typing import TYPE_CHECKING, Any, NamedTuple

from gedump.records.dtypes import dtype_called
from gedump.values.operators import Kind, kind_of

if TYPE_CHECKING:
    from numpy.typing import NDArray

FLOAT32_NOISE = 16 * 2.0**-24
"""Kernels compute in float32, in any order, and with functions that are a few roundings off."""
_ENOUGH_VALUES = 1024
_STANDARD_ERRORS = 6
"""Chance gives so large a mean to fewer than one in ten million tensors."""
_MOSTLY_NOISE = 0.03
"""If a few roundings lean less, the values have cancelled, and a right kernel may even give zeros."""


class Rounding(Enum):
    """Where an operator may round."""

    NEVER = auto()
    """It only moves values."""
    IN_A_SUM = auto()
    """Its noise grows with the size of the terms, even where they cancel."""
    AT_THE_END = auto()
    INSIDE = auto()
    """It may also round its own steps to the dtype of its inputs."""


_MOVING_KINDS = (Kind.FILLING, Kind.OVERWRITING, Kind.MOVING, Kind.PICKING, Kind.MASKING)
_ALSO_MOVING = re.compile(r"npu_(scatter_pa_kv_cache|scatter_nd_update|moe_token_permute|top_k_top_p)")
_SUMS = re.compile(
    r"(add|badd)?b?mm|(add)?mv|v?dot|matmul(_backward)?|linear|conv(_transpose)?\dd|_?convolution(_backward)?"
    r"|(nan|cum)?sum|mean|index_add|scatter_add|_?index_put(_impl)?|embedding_dense_backward"
    r"|_?(adaptive_)?avg_pool\dd"
)
_IN_STEPS = re.compile(
    r"attention|norm|softmax|loss|entropy|backward|lstm|gru|rnn|addc|lerp|upsample|sampler|logsumexp|_fused_"
)
_CANCELLING = re.compile(r"gelu|tanh|sigmoid|erf|silu|mish|elu|softplus|hardswish|expm1|log1p|sinh|logaddexp")


def rounding_of(name: str, *, is_builtin: bool) -> Rounding:
    """`name` has no namespace, and no mark of an in-place form."""
    if _ALSO_MOVING.fullmatch(name):
        return Rounding.NEVER
    if not is_builtin:
        return Rounding.INSIDE
    if kind_of(name) in _MOVING_KINDS and not name.endswith("range"):
        return Rounding.NEVER
    if _SUMS.fullmatch(name):
        return Rounding.IN_A_SUM
    return Rounding.INSIDE if _IN_STEPS.search(name) else Rounding.AT_THE_END


def has_a_cancelling_tail(name: str) -> bool:
    """Its small results are the difference of two numbers near 1, so they have the noise of those."""
    return bool(_CANCELLING.search(name))


@cache
def rounds_once(op_type: str) -> bool:
    """For the type of an operator or a module in a dump. An activation may be written in several steps."""
    is_simple = kind_of(op_type) in (Kind.PRODUCT, Kind.ELEMENTWISE, *_MOVING_KINDS)
    return is_simple and not has_a_cancelling_tail(op_type.lower().replace("swish", "silu"))


def growth_of_a_sum(terms: int) -> float:
    """A kernel may add its terms one by one. Their roundings add up to this many times the usual noise."""
    return math.sqrt(terms) / 4


class Precision(NamedTuple):
    relative: float
    """The error of one rounding."""
    floor: float
    """A device may flush smaller values to zero."""

    def unit(self, expected: Any, noise: Any) -> Any:
        return self.relative * abs(expected) + self.floor + noise


EXACT = Precision(0, 0)
QUANTIZED = Precision(0, 0.5)


# Each float's bits after the point, and the exponent of its floor. Few values are left to a short format
# without its subnormals, so devices keep them. The table spares `compare` the time to import numpy.
_FLOATS = {
    "DOUBLE": (52, -1022),
    "COMPLEX128": (52, -1022),
    "FLOAT": (23, -126),
    "COMPLEX64": (23, -126),
    "BF16": (7, -126),
    "FLOAT16": (10, -24),
    "COMPLEX32": (10, -24),
    "HIFLOAT8": (3, -22),
    "FLOAT8_E4M3FN": (3, -9),
    "FLOAT8_E5M2": (2, -16),
    "FLOAT8_E8M0": (0, -127),
    "FLOAT4_E2M1": (1, -1),
}


@cache
def precision_of(dtype: str) -> Precision:
    known = dtype_called(dtype)
    if not known or known.name not in _FLOATS:
        return EXACT
    bits, exponent = _FLOATS[known.name]
    return Precision(2.0 ** -(bits + 1), 2.0**exponent)


class Scores(NamedTuple):
    largest: float
    """It shows one wrong value, a wrong tail, or a sum in 16 bits."""
    spread: float
    """The root mean square. It shows an error that is everywhere."""
    lean: float
    """How much larger or smaller the values are on average. It shows a factor."""

    def exceed(self, limits: Scores) -> bool:
        return any(score > limit for score, limit in zip(self, limits, strict=True))

    def for_few_values(self, distinct: int, spread: float) -> Scores:
        """As limits. An average over few errors is uncertain, and equal values have equal errors."""
        doubt = max(1, _ENOUGH_VALUES / max(1, distinct)) ** 0.25
        return Scores(self.largest, self.spread * doubt, max(self.lean, _by_chance(spread, distinct)))

    def for_rows(self, rows: float, spread: float, lean_of_a_row: float) -> Scores:
        """As limits, for a kernel that rounds inside. Each row may have a small factor of its own.

        A few rows then lean further than the limit. Many do not, even if their noise is large.
        """
        lean = self.lean + lean_of_a_row / math.sqrt(max(1, rows))
        if lean_of_a_row > _MOSTLY_NOISE:
            lean = min(lean, max(lean_of_a_row, _by_chance(spread, rows)))
        return self._replace(lean=lean)


def _by_chance(spread: float, count: float) -> float:
    return _STANDARD_ERRORS * spread / math.sqrt(max(1, count))


LIMITS = Scores(largest=4, spread=0.8, lean=0.2)


@dataclass
class Errors:
    """The errors of one tensor. A value that is the nearest to the exact one has none, and is never added."""

    largest: float = 0
    squares: float = 0
    leans: float = 0
    count: int = 0

    def add(
        self, actual: NDArray[Any], expected: NDArray[Any], nearest: NDArray[Any], unit: NDArray[Any]
    ) -> None:
        import numpy as np

        with np.errstate(all="ignore"):
            errors = abs(actual - expected) / unit
            self.count += len(errors)
            if not np.isfinite(errors).all():
                self.largest = math.inf
                return
            self.largest = max(self.largest, float(errors.max(initial=0)))
            self.squares += float(np.square(errors).sum())
            # Rounding itself leans, as where many values underflow.
            self.leans += float(((actual - nearest) * np.sign(expected) / unit).sum())

    def scores(self, values: int) -> Scores:
        """`values` leaves out zeros, which would thin out the errors of a sparse tensor."""
        values = max(1, values, self.count)
        return Scores(self.largest, math.sqrt(self.squares / values), abs(self.leans) / values)
