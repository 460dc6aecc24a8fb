"""Decides, while the job runs, whether a step's loss or gradient norm is worth the modules' statistics."""

from __future__ import annotations

import math

from gedump.records.history import StepLine
from gedump.values.spikes import LIMITS, Baseline, says_nothing

_FREE_ALARMS = 8
"""After these, only one that is worse than all before it counts. So a noisy job cannot fill the disk."""


class Alarms:
    def __init__(self) -> None:
        self._baselines = {quantity: Baseline(quantity) for quantity in LIMITS}
        self._count, self._worst, self._was_finite = 0, 0.0, True

    def rings(self, line: StepLine) -> bool:
        """At the first step of a spike, or of a stretch of NaN."""
        values = {"loss": line.loss, "grad_norm": line.grad_norm}
        # A loss scaler overflows the gradients on purpose.
        telling = [line.loss, None if line.loss_scale else line.grad_norm]
        is_finite = all(math.isfinite(value) for value in telling if value is not None)
        excess = math.inf if self._was_finite and not is_finite else 0.0
        self._was_finite = is_finite
        for quantity, baseline in self._baselines.items():
            value, was_high = values[quantity], baseline.is_high
            if value is not None and not says_nothing(value) and baseline.add(value) and not was_high:
                excess = max(excess, value / baseline.limit)
        if not excess or (self._count >= _FREE_ALARMS and excess <= self._worst):
            return False
        self._count, self._worst = self._count + 1, max(self._worst, excess)
        return True
