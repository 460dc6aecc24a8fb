"""The page of `gedump analyze --html`."""

from __future__ import annotations

import math

from gedump.diagnosis.nan.details import Repeats
from gedump.diagnosis.nan.occurrences import Reach
from gedump.job.steps import Step
from gedump.records.dtypes import dtype_named
from gedump.records.tensor import FLOAT16_MAX, Tensor
from gedump.report.analysis.exceptions import exception_headline
from gedump.report.analysis.numerics import numeric_headline, numeric_of
from gedump.report.analysis.text import analysis_sections
from gedump.report.html.chart import MAX_CHARTS, MAX_MARKS, Chart, Point, make_chart
from gedump.report.html.curves import plot_of
from gedump.report.html.hang import hang_views
from gedump.report.html.history import history_view
from gedump.report.html.page import render
from gedump.report.html.steps import steps_view
from gedump.report.html.timeline import timeline
from gedump.report.results import Findings, Numeric
from gedump.report.wording import levels
from gedump.translation import tr


def analysis_page(findings: Findings) -> str:
    steps = findings.extras.steps
    failures = sorted(enumerate(findings.failures), key=lambda pair: findings.lead != ("failures", pair[0]))
    return render(
        "analysis.html",
        analysis_sections(findings),
        findings.exit_status,
        findings=findings,
        timelines=[
            timeline(failure, findings.extras.wait_rows.get(index, failure.waits))
            for index, failure in failures[:MAX_CHARTS]
            if failure.members
        ],
        plots=list(map(plot_of, findings.extras.curves)),
        history=history_view(findings),
        rank_steps=steps_view(findings),
        hangs=hang_views(findings.incidents),
        steps=len(steps),
        charts=[_magnitudes(findings, step) for step in list(steps)[:MAX_CHARTS]],
        numeric_caption=_caption,
        exception_headline=exception_headline,
    )


def _caption(numeric: Numeric, findings: Findings) -> str:
    headline = numeric_headline(numeric, findings)
    return tr("Benign: {headline}", headline=headline) if numeric.benign else headline


def _magnitudes(findings: Findings, step: Step) -> Chart:
    marks = []
    for item in sorted(
        findings.extras.steps[step], key=lambda item: (item.reach is Reach.HARMLESS, item.position)
    )[:MAX_MARKS]:
        marks.append((item.position, _caption(numeric_of(Repeats([item])), findings)))
    points, has_halves = [], False
    for execution in step:
        tensors = execution.tensors()
        points.append(_point(execution.op_name, tensors))
        has_halves |= any(tensor.dtype == "FLOAT16" for tensor in tensors)
    where = step.where
    host = findings.shown_host(where.host)
    title = levels(host=host, device=where.device, model=where.model, step=where.step) or step.folder.path
    return make_chart(title, points, marks, (FLOAT16_MAX, tr("float16's limit")) if has_halves else None)


def _point(name: str, tensors: list[Tensor]) -> Point:
    results = [tensor for tensor in tensors if tensor.role == "output"] or tensors
    # Integers are mostly shapes and indexes, whose size says nothing.
    known = [tensor.stats for tensor in results if tensor.stats and dtype_named(tensor.dtype).is_float]
    extremes = [abs(value) for stats in known for value in (stats.min, stats.max) if math.isfinite(value)]
    return Point(name, max(extremes, default=None), any(stats.non_finite for stats in known))
