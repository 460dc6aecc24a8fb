"""The geometry of the history's charts: a line for each of a few ranks, and an area that spans all."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import TYPE_CHECKING, Any

from markupsafe import Markup

from gedump.diagnosis.training.faults import NAMES
from gedump.records.history import READING_ROW, History
from gedump.records.series import Quantity
from gedump.report.html.chart import MAX_MARKS, WIDTH, Tick
from gedump.report.html.curves import Axis, x_ticks
from gedump.report.results import Findings
from gedump.report.wording import phrase, say
from gedump.translation import tr

if TYPE_CHECKING:
    from numpy.typing import NDArray

_MAX_LINES = 8
_LINES_IN_A_LARGE_JOB = 3
_COLUMNS = 250
_IN_MIB = ("device_memory", "host_memory")


@dataclass
class HistoryPlot:
    title: str
    lines: list[str]
    """SVG paths, in the order of the legend."""
    area: str
    gaps: list[tuple[float, float]]
    x_ticks: list[Tick]
    y_ticks: list[Tick]


@dataclass
class HistoryView:
    legend: list[str]
    others: int
    """The processes that are only in the area."""
    marks: list[Tick]
    plots: list[HistoryPlot]


def _rows(history: History, quantity: Quantity) -> tuple[NDArray[Any], NDArray[Any]]:
    """The steps and the values."""
    import numpy as np

    rows = np.frombuffer(history.readings.get(quantity, b""), READING_ROW)
    return rows["step"].astype(np.int64), rows["value"] / (1 << 20 if quantity in _IN_MIB else 1)


def _drawn(findings: Findings) -> list[History]:
    """The culprits and the suspects come first, and then ranks that have a loss."""
    histories = findings.extras.histories
    named = set(findings.conclusion.culprit_ranks if findings.conclusion else ())
    named.update(
        rank for item in findings.failures for rank in item.conclusion.culprit_ranks + item.suspect_ranks
    )
    ordered = sorted(histories, key=lambda item: (item.where.rank not in named, "loss" not in item.readings))
    if len(ordered) <= _MAX_LINES:
        return ordered
    return ordered[: min(max(len(named) + 1, _LINES_IN_A_LARGE_JOB), _MAX_LINES)]


def history_view(findings: Findings) -> HistoryView | None:
    histories = findings.extras.histories
    last = max((int(_rows(item, name)[0].max()) for item in histories for name in item.readings), default=0)
    if not last:
        return None
    drawn = _drawn(findings)
    quantities = [name for name in NAMES if any(name in history.readings for history in histories)]
    return HistoryView(
        legend=[
            item.file.name.partition(".")[0].replace("rank", "rank ").replace("proc", f"{tr('process')} ")
            for item in drawn
        ],
        others=len(histories) - len(drawn),
        marks=[Tick(_x(step, last), caption) for step, caption in sorted(findings.extras.marks)[:MAX_MARKS]],
        plots=[_plot(quantity, histories, drawn, last) for quantity in quantities],
    )


def _x(step: float, last: int) -> float:
    return round(WIDTH * min(step / last, 1), 1)


def _plot(
    quantity: Quantity, histories: Sequence[History], drawn: Sequence[History], last: int
) -> HistoryPlot:
    import numpy as np

    columns = min(last, _COLUMNS)
    low, high, is_bad = (
        np.full(columns + 1, np.inf),
        np.full(columns + 1, -np.inf),
        np.zeros(columns + 1, bool),
    )
    for steps, values in (_rows(history, quantity) for history in histories):
        at, is_finite = np.minimum(np.rint(steps / last * columns), columns).astype(int), np.isfinite(values)
        np.minimum.at(low, at[is_finite], values[is_finite])
        np.maximum.at(high, at[is_finite], values[is_finite])
        is_bad[at[~is_finite]] = True
    axis, filled = Axis([*low.tolist(), *high.tolist()]), np.flatnonzero(np.isfinite(low)).tolist()
    edge = [*((at, high[at]) for at in filled), *((at, low[at]) for at in reversed(filled))]
    area = "M" + "L".join(f"{_x(at, columns)} {axis.y(float(value))}" for at, value in edge) + "z"
    width = WIDTH / columns
    return HistoryPlot(
        title=phrase(
            "{quantity}{unit:? in _}",
            quantity=say(NAMES[quantity]).capitalize(),
            unit="MiB" if quantity in _IN_MIB else None,
        ),
        lines=[_line(*_rows(history, quantity), axis, last) for history in drawn],
        area=Markup(area) if edge and len(histories) > len(drawn) else "",
        gaps=[
            (round(_x(at, columns) - min(width, 20) / 2, 1), round(min(width, 20), 1))
            for at in np.flatnonzero(is_bad).tolist()
        ],
        x_ticks=x_ticks(0, last),
        y_ticks=axis.ticks(),
    )


def _line(steps: NDArray[Any], values: NDArray[Any], axis: Axis, last: int) -> str:
    """With a gap at each value that is not finite. It is markup, since the page cuts long text."""
    points = zip(steps.tolist(), values.tolist(), strict=True)
    stretches = (
        own for is_finite, own in groupby(points, lambda point: math.isfinite(point[1])) if is_finite
    )
    return Markup(
        "".join(
            "M" + "L".join(f"{_x(step, last)} {axis.y(value)}" for step, value in own) + "h0"
            for own in stretches
        )
    )
