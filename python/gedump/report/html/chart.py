"""The geometry of a chart of one figure along the order of execution, on a logarithmic axis."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from gedump.report.html.page import clipped
from gedump.translation import tr

MAX_CHARTS = 4
WIDTH, HEIGHT = 1000, 220
_MAX_BARS = 500
_MAX_TICKS = 7
MAX_MARKS = 9


class Point(NamedTuple):
    """One operator."""

    name: str
    value: float | None
    is_flagged: bool
    """It holds what the axis cannot show, such as a NaN."""


class Bar(NamedTuple):
    x: float
    y: float
    is_flagged: bool
    tip: str


class Tick(NamedTuple):
    at: float
    label: str


@dataclass
class Chart:
    title: str
    operators: int
    bar_width: float
    per_bar: int
    bars: list[Bar]
    x_ticks: list[Tick]
    y_ticks: list[Tick]
    marks: list[Tick]
    limit: Tick | None


def make_chart(
    title: str, points: Sequence[Point], marks: Sequence[tuple[int, str]], limit: tuple[float, str] | None
) -> Chart:
    """`marks` are positions and their captions. Where operators share a bar, it shows the largest."""
    per_bar = math.ceil(len(points) / _MAX_BARS)
    starts = range(0, len(points), per_bar)
    bar_width = WIDTH / len(starts)
    peaks = [
        max(range(len(points))[start : start + per_bar], key=lambda at: points[at].value or 0)
        for start in starts
    ]
    values = [points[at].value for at in peaks] + [limit[0] if limit else None]
    exponents = [math.log10(value) for value in values if value and 0 < value < math.inf] or [0]
    low, high = math.ceil(min(exponents)) - 1, math.floor(max(exponents)) + 1

    def x(position: int) -> float:
        return round((position // per_bar + 0.5) * bar_width, 1)

    def y(exponent: float) -> float:
        return round(HEIGHT * (high - min(exponent, high)) / (high - low), 1)

    y_step = _round_step(high - low)
    bars = []
    for start, at in zip(starts, peaks, strict=True):
        name, value, _ = points[at]
        is_flagged = any(point.is_flagged for point in points[start : start + per_bar])
        tip = f"#{at} {clipped(name, 120)}: {tr('no value') if value is None else format(value, '.4g')}"
        bars.append(Bar(x(at), y(math.log10(value)) if value else HEIGHT, is_flagged, tip))
    return Chart(
        title=title,
        operators=len(points),
        bar_width=round(bar_width, 2),
        per_bar=per_bar,
        bars=bars,
        x_ticks=[Tick(x(at), f"{at:,}") for at in range(0, len(points), _round_step(len(points)))],
        y_ticks=[Tick(y(power), f"1e{power}") for power in range(low, high + 1) if power % y_step == 0],
        marks=[Tick(x(at), caption) for at, caption in marks[:MAX_MARKS]],
        limit=Tick(y(math.log10(limit[0])), limit[1]) if limit and 0 < limit[0] < math.inf else None,
    )


def _round_step(span: int) -> int:
    steps = (factor * 10**power for power in range(12) for factor in (1, 2, 5))
    return int(next(step for step in steps if span / step <= _MAX_TICKS))
