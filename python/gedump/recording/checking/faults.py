"""Describes a wrong output for the report."""

from __future__ import annotations

import math

import torch
from msgspec.structs import replace

from gedump.recording.checking.judge import Wrong
from gedump.recording.checking.scoring import Scoring, nearest_to
from gedump.records.checks import Fault
from gedump.records.spots import Extent, Pattern, Places
from gedump.values.patterns import factor_between, pattern_of
from gedump.values.spots import spots_of

_MAX_VALUES_FOR_A_PATTERN = 1 << 22
_MAX_POSITIONS = 512


def fault_of(wrong: Wrong) -> Fault:
    fault = Fault(kind="shape", argument=wrong.slot.argument, index=list(wrong.slot.path))
    if not wrong.scorings:
        return replace(fault, count=wrong.output.numel(), size=math.prod(wrong.shape))
    scoring = wrong.scorings[0]
    marks, largest = _marks(scoring), scoring.scores.largest
    actual = (
        scoring.actual.float()
        if scoring.actual.is_floating_point() and scoring.actual.itemsize < 4
        else scoring.actual
    )
    # `numpy()` would pin the job's memory, and numpy 1.24 takes no booleans from `as_array`.
    actual = actual.clone()
    return replace(
        fault,
        kind="values",
        count=int(marks.sum()),
        size=marks.numel(),
        largest=largest if math.isfinite(largest) else None,
        pattern=_pattern(scoring, marks),
        places=_abridged(spots_of(marks.numpy(), actual.numpy(), scoring.expected.numpy()), marks),
    )


def _marks(scoring: Scoring) -> torch.Tensor:
    """The values that are wrong by themselves or, if none is, all that are not the nearest."""
    actual, expected, units = scoring.actual, scoring.expected, scoring.units
    differs = (actual != nearest_to(expected, actual.dtype)) & units.isfinite()
    far = differs & ~(actual.double().sub(expected.double()).abs_() < scoring.limits.largest * units)
    return far if far.any() else differs


def _pattern(scoring: Scoring, marks: torch.Tensor) -> Pattern | None:
    if not scoring.actual.is_floating_point():
        return None
    tensors = [scoring.actual, scoring.expected, scoring.units, marks]
    if marks.numel() > _MAX_VALUES_FOR_A_PATTERN:
        start = min(int(marks.reshape(-1).numpy().argmax()), marks.numel() - _MAX_VALUES_FOR_A_PATTERN)
        tensors = [item.reshape(-1)[start : start + _MAX_VALUES_FOR_A_PATTERN] for item in tensors]
    actual, expected, units, marks = tensors
    counts = actual.double().isfinite() & expected.isfinite() & units.isfinite()
    if (marks & ~counts).any():
        return None
    x, y = (item.double().where(counts, 0).numpy() for item in (actual, expected))
    if not y.any():
        return None
    # Rounding hides a small factor in each value, but not in their average.
    is_only_leaning = (
        scoring.scores.largest <= scoring.limits.largest and scoring.scores.lean > scoring.limits.lean
    )
    return Pattern("factor", factor_between(x, y)) if is_only_leaning else pattern_of(x, y, marks.numpy())


def _abridged(places: Places, marks: torch.Tensor) -> Places:
    """The record is written again every few seconds."""
    summary = [extent for extent in places.summary if len(extent.numbers) <= _MAX_POSITIONS]
    return replace(
        places, summary=summary or [Extent("scattered", count=int(marks.sum()), size=marks.numel())]
    )
