"""Which values are bad, and when they do no harm."""

from __future__ import annotations

from enum import IntEnum

from gedump.records.tensor import FLOAT16_MAX, Tensor
from gedump.values.operators import Kind

MOVES_VALUES = (Kind.MOVING, Kind.PICKING, Kind.OVERWRITING)
"""They compute nothing."""
ON_SINGLE_VALUES = (*MOVES_VALUES, Kind.MASKING, Kind.ELEMENTWISE, Kind.DIVIDING)
"""A bad value stays in its place, and spoils no other."""
MIXES_VALUES = (Kind.PRODUCT, Kind.NORMALIZING, Kind.REDUCING)
SATURATES = (Kind.SATURATING, Kind.RECTIFYING)
"""If they absorb an overflow, they give the result that the true value would give."""
_NEAR_THE_LIMIT = 0.9 * FLOAT16_MAX


class Taint(IntEnum):
    """What is wrong with a tensor, the worst first."""

    NAN = 1
    POS_INF = 2
    SATURATED = 3
    NEG_INF = 4


def taint_of(tensor: Tensor, *, is_mask: bool, is_bound: bool) -> Taint | None:
    if not (stats := tensor.stats):
        return None
    if stats.nan:
        return Taint.NAN
    if stats.pos_inf:
        return Taint.POS_INF
    is_at_limit = stats.at_highest or (stats.at_lowest and not is_mask)
    if is_at_limit and tensor.dtype == "FLOAT16" and not is_bound:
        return Taint.SATURATED
    return Taint.NEG_INF if stats.neg_inf else None


def is_bound_by_itself(tensor: Tensor, kind: Kind) -> bool:
    """A constant at the limit is meant, as in a clip. `kind` is that of the tensor's operator."""
    if not tensor.stats or not is_near_the_limit(tensor):
        return False
    is_computed = tensor.role == "output" and kind in (Kind.PRODUCT, Kind.REDUCING)
    return kind is Kind.FILLING or (tensor.stats.count == 1 and not is_computed)


def is_near_the_limit(tensor: Tensor) -> bool:
    stats = tensor.stats
    return bool(stats and tensor.dtype == "FLOAT16" and max(-stats.min, stats.max) > _NEAR_THE_LIMIT)


def can_absorb(kind: Kind, taint: Taint, *, is_negative: bool) -> bool:
    """Whether such an operator can give a clean result for such values."""
    if taint is Taint.NAN:
        return kind is Kind.MASKING
    if kind is Kind.RECTIFYING:
        return is_negative
    return kind in (Kind.SATURATING, Kind.CLAMPING, Kind.SOFTMAX, Kind.MASKING, Kind.DIVIDING)


def is_harmless(taint: Taint, made_by: Kind, absorbed_by: Kind, *, is_result_at_limit: bool) -> bool:
    """For bad values that have passed only through operators on single values."""
    if taint is Taint.NAN:
        return False
    if absorbed_by is Kind.CLAMPING:
        return not is_result_at_limit  # There it keeps a huge value, and not the true one.
    if absorbed_by in (*SATURATES, Kind.MASKING):
        return True
    # Programs compute with -Inf on purpose, as with log(0) or a mask that statistics cannot show.
    is_meant = taint is Taint.NEG_INF and made_by is not Kind.PRODUCT
    return is_meant and absorbed_by not in (*MIXES_VALUES, Kind.DIVIDING)


def is_a_fault_by_itself(taint: Taint, kind: Kind, *, is_module: bool) -> bool:
    """For a recorder, which cannot wait to see where an operator's result goes.

    Masks are -Inf too, and an operator's overflow is often absorbed within its module.
    """
    return taint is Taint.NAN or kind is Kind.PRODUCT or (is_module and taint is not Taint.NEG_INF)
