"""Divides the gradients of a run in float16 by its loss scale."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

from msgspec.structs import asdict, replace

from gedump.comparison.pair import Pair
from gedump.records.tensor import Payload, Tensor

if TYPE_CHECKING:
    from numpy.typing import NDArray

_LEAST_EXPONENT = 3
"""A smaller factor is more likely a sum in place of a mean."""


class _Unscaled(Tensor, kw_only=True):
    stored: Tensor
    factor: float

    def numpy(self, format: str | None = None) -> NDArray[Any]:
        values: NDArray[Any] = self.stored.numpy(format).astype("f4") * self.factor
        return values

    def payload(self) -> Payload:
        return Payload("FLOAT", self.layout, None, data=self.numpy().tobytes())


class LossScale:
    """For one step, since a scaler changes it. It is a power of two, which the first gradient shows."""

    def __init__(self) -> None:
        self.exponent: int | None = None
        """Positive if mine has the larger scale."""

    def removed_from(self, pair: Pair) -> Pair:
        """A backward operator also reads activations, which are not scaled."""
        shown = _exponent_between(pair)
        if self.exponent is None and abs(round(shown)) >= _LEAST_EXPONENT:
            self.exponent = round(shown)
        elif self.exponent is None and pair.own.record.is_module:
            self.exponent = 0
        if not self.exponent or abs(shown - self.exponent) > abs(shown):
            return pair
        if self.exponent > 0:
            return pair._replace(mine=_scaled(pair.mine, 2.0**-self.exponent))
        return pair._replace(golden=_scaled(pair.golden, 2.0**self.exponent))


def _exponent_between(pair: Pair) -> float:
    mine, golden = (side.stats.squares if side.stats else 0 for side in (pair.mine, pair.golden))
    return math.log2(mine / golden) / 2 if 0 < mine * golden < math.inf else 0


def _scaled(tensor: Tensor, factor: float) -> Tensor:
    assert tensor.stats
    figures = {name: getattr(tensor.stats, name) * factor for name in ("min", "max", "sum")}
    stats = replace(tensor.stats, **figures, squares=tensor.stats.squares * factor**2)
    return _Unscaled(**asdict(replace(tensor.plain(), stats=stats)), stored=tensor, factor=factor)
