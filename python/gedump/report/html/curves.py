"""The geometry of a curve of one number over the steps."""

from __future__ import annotations

import math
from dataclasses import dataclass
from itertools import groupby

from markupsafe import Markup

from gedump.diagnosis.finding import Curve
from gedump.diagnosis.training.faults import NAMES
from gedump.records.series import Reading
from gedump.report.html.chart import HEIGHT, WIDTH, Tick
from gedump.report.wording import say
from gedump.translation import tr

_TICKS = 4
_LINEAR_RANGE = 100
"""Values that are further apart than this factor get a logarithmic axis."""


@dataclass
class Plot:
    title: str
    unit: str
    line: str
    """An SVG path, with a gap at each value that is not finite. It is markup, since the page cuts text."""
    gaps: list[tuple[float, float]]
    """The left edge and the width of each."""
    x_ticks: list[Tick]
    y_ticks: list[Tick]
    mark: Tick | None


def plot_of(curve: Curve) -> Plot:
    readings = curve.series.readings
    unit, places = _places(readings)
    first, span = places[0], places[-1] - places[0] or 1
    xs = {
        item.index: round(WIDTH * (place - first) / span, 1)
        for item, place in zip(readings, places, strict=True)
    }
    axis, line, gaps = Axis([reading.value for reading in readings]), [], []
    for is_finite, stretch in groupby(readings, lambda reading: math.isfinite(reading.value)):
        own = list(stretch)
        if is_finite:
            line.append("M" + "L".join(f"{xs[item.index]} {axis.y(item.value)}" for item in own) + "h0")
        else:
            gaps.append((xs[own[0].index] - 1, round(xs[own[-1].index] - xs[own[0].index] + 2, 1)))
    marked = (item for item in readings if curve.fault and _order(item) >= _order(curve.fault))
    fault = next(marked, None)
    return Plot(
        title=say(NAMES[curve.series.quantity]).capitalize(),
        unit=unit,
        line=Markup("".join(line)),
        gaps=gaps,
        x_ticks=x_ticks(first, span),
        y_ticks=axis.ticks(),
        mark=Tick(xs[fault.index], tr("line {line} of {path}", line=fault.line, path=curve.series.file.path))
        if fault
        else None,
    )


def x_ticks(first: int, span: int) -> list[Tick]:
    places = sorted({first + span * number // _TICKS for number in range(_TICKS + 1)})
    return [Tick(round(WIDTH * (place - first) / span, 1), f"{place:,}") for place in places]


def _order(reading: Reading) -> tuple[int, int]:
    """A progress bar draws all its steps on one line."""
    return reading.line or 0, reading.step or 0


def _places(readings: list[Reading]) -> tuple[str, list[int]]:
    """Steps that begin anew in each epoch are no axis."""
    steps = [reading.step for reading in readings if reading.step is not None]
    if len(steps) == len(readings) and steps[0] < steps[-1] and steps == sorted(steps):
        return tr("step"), steps
    return tr("reading"), [reading.index + 1 for reading in readings]


class Axis:
    def __init__(self, values: list[float]) -> None:
        values = [_bounded(value) for value in values if math.isfinite(value)] or [0]
        self.is_logarithmic = 0 < _LINEAR_RANGE * min(values) < max(values)
        self.low = self._scaled(min(values))
        self.span = self._scaled(max(values)) - self.low or abs(self.low) or 1

    def _scaled(self, value: float) -> float:
        return math.log10(value) if self.is_logarithmic else value

    def y(self, value: float) -> float:
        return round(HEIGHT * (1 - (self._scaled(_bounded(value)) - self.low) / self.span), 1)

    def ticks(self) -> list[Tick]:
        levels = (self.low + self.span * number / _TICKS for number in range(_TICKS + 1))
        values = [10**level if self.is_logarithmic else level for level in levels]
        return [Tick(self.y(value), f"{value:.3g}") for value in values]


def _bounded(value: float) -> float:
    """So that a difference of two stays finite."""
    return max(-1e300, min(value, 1e300))
