"""The first module whose values grew, between the last recorded step before a spike and the spike."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from gedump.diagnosis.training.faults import Fault
from gedump.job.steps import Step
from gedump.records.base import Execution
from gedump.records.dtypes import dtype_named
from gedump.records.facts import Fact
from gedump.records.tensor import Tensor

_LEAST, _PLAIN = 3, 10
"""Batches differ, so a smaller growth says nothing. In a large spike, only the second counts."""
_STEPS_AFTER = 3
"""`watch` records the next steps after a spike, if it did not record that one."""


class _Peaks(NamedTuple):
    output: float
    input: float
    weight: float


def _peak(tensors: Iterable[Tensor]) -> float:
    # Integers are mostly indexes, whose size says nothing.
    known = [tensor.stats for tensor in tensors if tensor.stats and dtype_named(tensor.dtype).is_float]
    if any(stats.nan or stats.pos_inf for stats in known):
        return math.inf
    return max(
        (abs(value) for stats in known for value in (stats.min, stats.max) if math.isfinite(value)), default=0
    )


def _peaks_of(execution: Execution) -> _Peaks:
    tensors = execution.tensors()
    return _Peaks(
        _peak(item for item in tensors if item.role == "output"),
        _peak(item for item in tensors if item.role == "input" and not item.parameter),
        _peak(item for item in tensors if item.role == "input" and item.parameter),
    )


def _growths(before: Step, after: Step, *, of_gradients: bool) -> Iterator[tuple[str, _Peaks, _Peaks]]:
    def modules(step: Step) -> Iterator[Execution]:
        return (item for item in step if item.is_module and item.is_gradient == of_gradients)

    earlier = {item.op_name: _peaks_of(item) for item in modules(before)}
    for item in modules(after):
        if (peaks := earlier.get(item.op_name)) and 0 < peaks.output < math.inf:
            yield item.op_name, peaks, _peaks_of(item)


def growth_in(fault: Fault, steps: Sequence[Step]) -> Fact | None:
    """`None` if the steps around it were not recorded."""
    step, name = fault.first.step or 0, fault.file.name.partition(".")[0]
    own = {item.where.step: item for item in steps if item.folder.location.endswith(f"/{name}")}
    numbers = [number for number in own if number is not None]
    before = max((number for number in numbers if number < step), default=None)
    after = min((number for number in numbers if step <= number <= step + _STEPS_AFTER), default=None)
    if before is None or after is None:
        return None
    file = f"{own[after].folder.path}/dump.json"
    growths = list(_growths(own[before], own[after], of_gradients=fault.quantity != "loss"))
    largest = max((now.output / then.output for _, then, now in growths), default=0)
    factor = min(max(math.sqrt(largest), _LEAST), _PLAIN)
    for module, then, now in growths:
        if now.output >= factor * then.output:
            values = Fact("training.grew_from", then=then.output, now=now.output, before=before)
            if now.output == math.inf:
                values = Fact("training.became_bad", then=then.output, before=before)
            source = _source(then, now, math.sqrt(factor))
            return Fact("training.grew", file=file, module=module, step=after, values=values, source=source)
    if after > step:
        return Fact("training.not_recorded", file=file, step=step, after=after)
    return (
        Fact("training.nothing_grew", file=file, step=step) if growths and fault.quantity == "loss" else None
    )


def _source(then: _Peaks, now: _Peaks, factor: float) -> Fact | None:
    if now.input > factor * then.input:
        return Fact("training.input_grew")
    return Fact("training.weight_grew") if now.weight > factor * then.weight else None
