"""Which hugely negative values are an attention mask, and so are meant to be there."""

from __future__ import annotations

from gedump.records.tensor import FLOAT16_MAX, Tensor
from gedump.values.bad_values import MIXES_VALUES
from gedump.values.operators import Kind


def floor_share(tensor: Tensor) -> float:
    """The share of its values that are -Inf, or the lowest of float16."""
    if not (stats := tensor.stats) or not stats.count:
        return 0
    return (stats.neg_inf + stats.at_lowest * (tensor.dtype == "FLOAT16")) / stats.count


def is_mask_by_itself(tensor: Tensor, kind: Kind) -> bool:
    """By its pattern, which the core reports, or by the operator that made it."""
    stats, is_output = tensor.stats, tensor.role == "output"
    if not stats or (is_output and kind in MIXES_VALUES):
        return False
    if tensor.is_mask or (is_output and kind in (Kind.FILLING, Kind.MASKING)):
        return True
    # A single such value is the one that a mask is filled with.
    is_fill_value = stats.count == 1 and (stats.neg_inf == 1 or stats.max == -FLOAT16_MAX)
    return is_fill_value and not (is_output and kind is Kind.DIVIDING)


def keeps_mask(tensor: Tensor, mask: Tensor) -> bool:
    """A mask keeps its share of the values when it is transposed or broadcast. Statistics lack the share."""
    if tensor.state == "statistics" or floor_share(mask) == 1:
        return True
    return 2 * floor_share(tensor) >= floor_share(mask)
