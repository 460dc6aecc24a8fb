"""Which hugely negative values are an attention mask, and so are meant to be there.

The core reports whether a tensor has a mask's pattern. The rest is what its operator and its past say.
"""

from __future__ import annotations

import math

from gedump.diagnosis.nan.dataflow import Node
from gedump.records.tensor import FLOAT16_MAX, Tensor
from gedump.values.operators import Kind


def _floor_share(tensor: Tensor) -> float:
    stats = tensor.stats
    return (stats.neg_inf + stats.at_lowest) / stats.count if stats and stats.count else 0


def reaches_the_floor(tensor: Tensor) -> bool:
    stats = tensor.stats
    return bool(stats and (stats.neg_inf or (stats.at_lowest and tensor.dtype == "FLOAT16")))


class Masks:
    """Follows one step."""

    def __init__(self) -> None:
        self.latest: Tensor | None = None

    def is_mask(self, tensor: Tensor, node: Node, read: list[Tensor]) -> bool:
        """`read` are the masks among the operator's inputs."""
        if not reaches_the_floor(tensor):
            return False
        found = self._is_passed_on(tensor, read) or self._is_made(tensor, node)
        if found and tensor.is_mask:
            self.latest = tensor
        return found

    @staticmethod
    def _is_passed_on(tensor: Tensor, read: list[Tensor]) -> bool:
        """A mask keeps its share of the values when it is transposed or broadcast. Statistics lack the
        share."""
        share = _floor_share(tensor)
        return any(
            tensor.state == "statistics" or _floor_share(mask) == 1 or 2 * share >= _floor_share(mask)
            for mask in read
        )

    def _is_made(self, tensor: Tensor, node: Node) -> bool:
        stats, is_output = tensor.stats, tensor.role == "output"
        assert stats
        if is_output and node.kind in (Kind.PRODUCT, Kind.NORMALIZING, Kind.REDUCING):
            return False
        if tensor.is_mask or (is_output and node.kind in (Kind.FILLING, Kind.MASKING)):
            return True
        if stats.neg_inf == stats.count or stats.max == -FLOAT16_MAX:
            return stats.count == 1 and not (is_output and node.kind is Kind.DIVIDING)
        if not (mask := self.latest):
            return False
        if tensor.state == "statistics":
            # Statistics show no pattern, but they do show the mask that comes before masked scores.
            is_as_wide = tensor.model_shape[-1:] == mask.model_shape[-1:]
            return is_as_wide or tensor.padding_unknown or mask.padding_unknown
        return not node.knows_inputs and math.isclose(_floor_share(tensor), _floor_share(mask))
