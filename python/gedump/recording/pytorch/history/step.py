"""The figures of one step, from their launch to their line."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from itertools import islice

import torch

from gedump.recording.pytorch.history.measures import checksum_of
from gedump.recording.pytorch.history.parcels import Parcel
from gedump.records.history import UNREAD, StepLine

_LEAST_FIRST_SCALE = 16
"""A smaller factor is a weight of the loss. So is a large one that was not there from the start."""


class Scaling:
    """Whether the job scales its loss."""

    def __init__(self) -> None:
        self.is_on, self._is_first = False, True

    def note(self, factor: float, *, is_tensor: bool) -> None:
        """torch's scaler may begin low, but its scale is a tensor and a power of two."""
        self.is_on |= self._is_first and factor >= _LEAST_FIRST_SCALE
        self.is_on |= is_tensor and factor >= 2 and math.frexp(factor)[0] == 0.5
        self._is_first = False


@dataclass(slots=True)
class StepFigures:
    line: StepLine = field(default_factory=lambda: StepLine(0))
    passes: int = 0
    losses: list[torch.Tensor] = field(default_factory=list)
    factors: list[torch.Tensor | None] = field(default_factory=list)
    """What each loss was last multiplied by."""
    norms: list[torch.Tensor] = field(default_factory=list)
    sums: list[torch.Tensor | None] = field(default_factory=list)
    are_on_the_side: set[bool] = field(default_factory=set)
    """For the optimizers that have stepped in it, whether they train only a model without copies."""
    parcel: Parcel | None = None

    def _tensors(self) -> list[torch.Tensor | None]:
        return [*self.losses, *self.factors, *self.norms, *self.sums]

    def send(self) -> None:
        self.parcel = Parcel([tensor for tensor in self._tensors() if tensor is not None])

    def finish(self, scaling: Scaling) -> StepLine:
        assert self.parcel
        arrived = iter(self.parcel.open())
        tensors = (None if tensor is None else next(arrived) for tensor in self._tensors())
        losses, factors, norms = (
            [[1.0] if tensor is None else tensor.view(-1).tolist() for tensor in islice(tensors, len(own))]
            for own in (self.losses, self.factors, self.norms)
        )
        line = self.line
        line.checksums = "".join(UNREAD if sums is None else checksum_of(sums) for sums in tensors)
        if norms:
            line.grad_norm = math.hypot(*(norm for own in norms for norm in own))
        if losses:
            self._add_loss([loss for (loss,) in losses], [factor for (factor,) in factors], scaling)
        return line

    def _add_loss(self, losses: list[float], factors: list[float], scaling: Scaling) -> None:
        """The sum over the micro-batches, without the scale."""
        line, scale = self.line, factors[-1]
        # torch saves a Python number as 64 bits.
        scaling.note(factors[0], is_tensor=getattr(self.factors[0], "dtype", None) == torch.float32)
        if not scaling.is_on:
            line.loss = sum(losses)
            return
        # After an overflow, the scaler skips the optimizer, and the step begins anew with a lower scale.
        scaled = sum(loss for loss, factor in zip(losses, factors, strict=True) if factor == scale)
        line.loss, line.loss_scale = scaled / (scale or math.nan), float(scale)
        if line.grad_norm is not None:
            line.grad_norm /= scale or math.nan
