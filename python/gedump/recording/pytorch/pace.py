"""Decides when a step ends by itself: when the job calls one of its models too often in it."""

from __future__ import annotations

from collections import Counter

import torch

from gedump.recording.config.steps import Steps

_CALLS_OF_A_SERVER = 1
_CALLS_AT_FIRST = 100
"""The first step of a job that ends its own steps may have micro-batches, or generate many tokens."""
_CALLS_AT_MOST = 1000


class Pace:
    def __init__(self, steps: Steps, *, has_model: bool) -> None:
        self.is_set_by_job = has_model and bool(steps)
        """Whether an optimizer or `step()` has ended a step, or can be expected to."""
        self.is_step_over = False
        """The job has ended it at a moment when nothing could be written."""
        self._may_be_a_server = not has_model
        self._calls: Counter[int] = Counter()

    @property
    def has_calls(self) -> bool:
        return bool(self._calls)

    def count(self, model: torch.nn.Module) -> None:
        self._calls[id(model)] += 1

    def is_step_full(self, model: torch.nn.Module) -> bool:
        if self.is_step_over:
            return True
        if self.is_set_by_job:
            limit = _CALLS_AT_MOST
        elif self._may_be_a_server and not torch.is_grad_enabled():
            limit = _CALLS_OF_A_SERVER
        else:
            limit = _CALLS_AT_FIRST
        return self._calls[id(model)] >= limit

    def end_step(self) -> None:
        self._calls.clear()
        self.is_step_over = False
