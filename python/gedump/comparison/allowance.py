"""The rule: a tensor is wrong if its error is more than its sources' errors and its own dtypes explain.

The errors of the sources may grow by a factor. The dtypes allow what `check` allows a kernel. Three figures
are held to this: the distance of the whole tensor, a common factor, and the distance of its worst block.
"""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import NamedTuple

from gedump.comparison.readings import Reading
from gedump.records.facts import Fact
from gedump.values.tolerance import FLOAT32_NOISE, LIMITS, precision_of

GAIN = 5
"""Healthy operators make the error of their sources up to 3 times larger, and faults mostly 10 times."""
_GAIN_OF_A_FACTOR = 3
"""As in a cube."""
_STANDARD_ERRORS = 3
_NOISE = 64 * FLOAT32_NOISE
"""Two machines add up long sums in different orders."""


class Error(NamedTuple):
    """What a tensor passes on to the operators that read it."""

    distance: float = 0
    lean: float = 0
    local: float = 0
    rounding: float = 0
    """That of its dtypes, in which a reader may compute."""
    absolute: float = 0
    """The root mean square. It stays as it is where values cancel, while the distance grows."""
    total: float = 0
    """The Euclidean norm. A sum over the tensor's rows keeps it."""

    def relative(self) -> Error:
        return Error(self.distance, self.lean, self.local, self.rounding)


def largest(errors: Iterable[Error]) -> Error:
    return Error(*map(max, zip(Error(), *errors, strict=True)))


def unknown_error(dtype: str) -> Error:
    """For an input that was not compared, such as a quantized weight against a float."""
    return Error(2.0**-7 if dtype == "INT8" else precision_of(dtype).relative)


def _sure_lean(reading: Reading) -> float:
    """The part of its common factor that noise does not explain. Noise also makes values a little larger."""
    traits = reading.traits
    return max(0, abs(traits.lean) - _STANDARD_ERRORS * traits.standard_error - reading.distance**2)


def error_of(reading: Reading, so_far: Error) -> Error:
    """For a tensor that agrees. `so_far` is the largest error of the run."""
    if reading.is_exact or reading.tensor.is_negligible:
        return Error()
    distance = reading.distance
    if reading.tensor.from_statistics:
        # They show only a part of the error.
        distance, so_far = max(distance, so_far.distance), so_far._replace(lean=so_far.distance)
    absolute = (distance + FLOAT32_NOISE) * reading.scale
    total = absolute * math.sqrt(reading.tensor.count)
    own = Error(distance, _sure_lean(reading), reading.local, reading.rounding, absolute, total)
    # An error that all rows share shows as a factor only after a reader has mixed it.
    return largest([own, Error(lean=min(distance, so_far.lean), rounding=min(distance, so_far.rounding))])


def objection(reading: Reading, given: Error, *, rounds_once: bool = False) -> Fact | None:
    """Why `given` does not explain the tensor's error, or `None` if it does."""
    tensor, distance = reading.tensor, reading.distance
    if tensor.one_sided:
        return Fact("compare.one_sided", count=tensor.one_sided)
    if not distance or tensor.is_negligible:
        return None
    if reading.is_exact:
        return Fact("compare.integers")
    cancelled = given.absolute / reading.scale
    unit = max(reading.precision.unit(reading.scale, 0) / reading.scale, given.rounding)
    roundings = LIMITS.for_few_values(reading.traits.errors, 0).spread if rounds_once else LIMITS.largest
    allowed = GAIN * max(given.distance, cancelled) + roundings * unit + _NOISE
    if distance > allowed:
        return Fact("compare.too_far", distance=distance, allowed=allowed)
    if _sure_lean(reading) > _GAIN_OF_A_FACTOR * max(given.lean, cancelled) + unit + _NOISE:
        return Fact("compare.leans", factor=1 + reading.traits.lean)
    # Values that cancel make the distance of each block larger by the same factor.
    local = given.local * max(1, cancelled / max(given.distance, _NOISE))
    if reading.local > allowed + GAIN * max(local, distance):
        return Fact("compare.part_is_wrong", local=reading.local, distance=distance)
    return None
