"""Keeps the history of one process. All of it runs inside the guard."""

from __future__ import annotations

import math
import time
from collections import deque
from collections.abc import Sequence
from typing import Any

import torch

from gedump.recording.pytorch.gradients import true_gradient
from gedump.recording.pytorch.guard import Guard
from gedump.recording.pytorch.history import measures
from gedump.recording.pytorch.history.alarms import Alarms
from gedump.recording.pytorch.history.backward import before_averaging, last_factor
from gedump.recording.pytorch.history.census import Census, Entry
from gedump.recording.pytorch.history.copies import has_uneven_inputs
from gedump.recording.pytorch.history.step import Scaling, StepFigures
from gedump.recording.pytorch.host import unseen_by_modes
from gedump.recording.pytorch.journal import Journal
from gedump.recording.pytorch.own_record import is_in_a_group

_CHECKSUMS_ON_THE_HOST = 32
"""In each step. A line then stays under 1 KB."""
_CHECKSUMS_ON_A_DEVICE = 8
"""Each takes a launch."""
_MAX_SKIPS = 4
"""If the loss is NaN, a scaler skips every update, and the step never ends. It then gets further lines."""


class Historian:
    def __init__(self, journal: Journal, guard: Guard, *, has_model: bool) -> None:
        self.census = Census(has_model=has_model)
        self._journal, self._guard = journal, guard
        self._alarms, self._scaling = Alarms(), Scaling()
        self._step, self._began = StepFigures(), time.perf_counter()
        self._on_their_way: deque[StepFigures] = deque()
        self._passes_before: deque[int] = deque(maxlen=4)
        self._rounds = self._measured_pass = 0
        self._hook: Any = None

    @property
    def has_passes(self) -> bool:
        return self._step.passes > 0

    def begin(self) -> None:
        self._began = time.perf_counter()

    def before_backward(self, roots: Sequence[Any], gradients: Sequence[Any]) -> None:
        self._step.passes += 1
        self._remove_hook()
        with unseen_by_modes():
            for root, gradient in zip(roots, gradients, strict=False):
                self._add_loss(root, gradient)
        self.census.find_wrappers()
        wrappers = self.census.wrappers
        # With views of its buckets as gradients, DDP averages them in place while the pass still runs.
        is_apart = bool(wrappers) and not any(wrapper.gradient_as_bucket_view for wrapper in wrappers)
        if is_apart and getattr(roots[0], "grad_fn", None):
            self._hook = before_averaging(roots[0], lambda: self._guard.run(self._measure, False))

    def _add_loss(self, root: Any, gradient: Any) -> None:
        """A stage of a pipeline starts from its output, which Megatron has shrunk to one value."""
        if not all(isinstance(item, torch.Tensor) and item.numel() == 1 for item in (root, gradient)):
            return
        if (loss := measures.readable(root)) is None or not loss.is_floating_point():
            return
        factor = measures.readable(last_factor(root))
        # The job may average its loss in place, and a scaler changes its scale in place.
        self._step.losses.append(loss.clone())
        self._step.factors.append(None if factor is None else factor.clone())

    def after_backward(self) -> None:
        self._remove_hook()
        self._measure(is_in_a_group())
        if self._scaling.is_on and self._step.passes == _MAX_SKIPS * min(self._passes_before, default=0):
            self._send()

    def _remove_hook(self) -> None:
        if self._hook:
            self._hook.remove()
            self._hook = None

    def _measure(self, is_averaged: bool) -> None:
        """The forward pass has just used the weights, so even a sharded optimizer has gathered them."""
        step = self._step
        if self._measured_pass == step.passes:
            return
        self._measured_pass = step.passes
        self.census.update()
        with unseen_by_modes():
            if step.passes == 1:
                self._add_checksums()
            # Nothing tells which micro-batch is the last, but it mostly is the same in each step.
            if step.passes >= min(self._passes_before, default=1):
                weights = (entry.find() for entry in self.census.entries)
                gradients = (true_gradient(item) for item in weights if item is not None and item.is_leaf)
                step.norms, step.line.is_averaged = measures.norms_of(gradients), is_averaged

    def _add_checksums(self) -> None:
        entries, line = self.census.checked, self._step.line
        if entries:
            is_on_host = getattr(entries[0].find(), "is_cpu", True)
            count = _CHECKSUMS_ON_THE_HOST if is_on_host else _CHECKSUMS_ON_A_DEVICE
            first = self._rounds % math.ceil(len(entries) / count) * count
            line.round, line.first_weight = self._rounds, self.census.first_number + first
            self._step.sums = self._sums_of(entries[first : first + count])

    def _sums_of(self, entries: Sequence[Entry]) -> list[torch.Tensor | None]:
        if any(map(has_uneven_inputs, self.census.wrappers)):
            return []
        weights = (measures.readable(entry.weight()) for entry in entries)
        return [None if weight is None else measures.lane_sums(weight) for weight in weights]

    def after_optimizer(self, optimizer: Any) -> None:
        self._step.are_on_the_side.add(self.census.is_on_the_side(optimizer))
        rate: Any = next((group.get("lr") for group in optimizer.param_groups), None)
        if isinstance(rate, int | float) or getattr(rate, "is_cpu", False):
            self._step.line.learning_rate = float(rate)
        if self.census.add_optimizer(optimizer):
            self._journal.note_optimizer(optimizer)

    def end_step(self) -> None:
        step, now = self._step, time.perf_counter()
        step.line.step_seconds, self._began = round(now - self._began, 6), now
        step.line.device_memory, step.line.host_memory = measures.device_memory(), measures.host_memory()
        if step.passes:
            self._passes_before.append(step.passes)
        self._send()

    def _send(self) -> None:
        step, self._step, self._measured_pass = self._step, StepFigures(), 0
        step.line.step = self._journal.step
        # One rank may train a probe by itself, and must still count its rounds as the others do.
        if step.are_on_the_side == {True}:
            step.sums = []
        elif step.passes:
            self._rounds += 1
        with unseen_by_modes():
            step.send()
        self._on_their_way.append(step)

    def write_arrived(self, *, may_wait: bool = False) -> None:
        steps = self._on_their_way
        while steps and steps[0].parcel and (may_wait or steps[0].parcel.has_arrived):
            with unseen_by_modes():
                line = steps.popleft().finish(self._scaling)
            self._journal.add_line(line, self.census.lists)
            if not line.is_final and self._alarms.rings(line):
                self._journal.look_closer(line)

    def close(self, *, has_finished: bool) -> None:
        """At the end, all copies get a checksum, since the turn of some may be long ago."""
        self._remove_hook()
        checked, line = self.census.checked, self._step.line
        if has_finished and checked and checked[0].holders:
            line.is_final, line.round, line.first_weight = True, self._rounds, self.census.first_number
            line.learning_rate = None
            with unseen_by_modes():
                self._step.sums = self._sums_of(checked)
            self._send()
        self.write_arrived(may_wait=True)
