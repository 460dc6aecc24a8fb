"""The page of `gedump analyze --html`."""

from __future__ import annotations

import math

from gedump.analysis.numerics.lanes import Lane
from gedump.analysis.numerics.summary import FLOAT16_MAX, Run
from gedump.analysis.pipeline import Analysis
from gedump.report.analysis_text import analysis_sections
from gedump.report.html.chart import MAX_CHARTS, Chart, Point, lane_title, make_chart
from gedump.report.html.hang import hang_views
from gedump.report.html.page import render
from gedump.report.numerics_text import exception_headline, numeric_headline


def analysis_page(analysis: Analysis) -> str:
    findings = analysis.findings
    return render(
        "analysis.html",
        analysis_sections(findings),
        findings.exit_status,
        findings=findings,
        hangs=hang_views(findings.incidents),
        lanes=len(analysis.lanes),
        charts=[_magnitudes(analysis, lane) for lane in _charted_lanes(analysis)],
        numeric_headline=numeric_headline,
        exception_headline=exception_headline,
    )


def _charted_lanes(analysis: Analysis) -> list[Lane]:
    """Those of the findings in their order, then the others."""
    lane_of = {id(event.finding): event.lane for event in analysis.events}
    lanes = [*(lane_of[id(finding)] for finding in analysis.findings.numerics), *analysis.lanes]
    return list({lane.folder: lane for lane in lanes if lane.runs}.values())[:MAX_CHARTS]


def _magnitudes(analysis: Analysis, lane: Lane) -> Chart:
    events = [event for event in analysis.events if event.lane is lane]
    marks = [
        (event.position, "Benign: " * event.finding.benign + numeric_headline(event.finding))
        for event in sorted(events, key=lambda event: (event.finding.benign, event.position or 0))
        if event.position is not None
    ]
    has_halves = any(tensor.dtype == "FLOAT16" for run in lane.runs for tensor in run.tensors)
    return make_chart(
        lane_title(lane.host, lane.place.device, lane.place.model, lane.place.step),
        [_point(run) for run in lane.runs],
        marks,
        (FLOAT16_MAX, "float16's limit") if has_halves else None,
    )


def _point(run: Run) -> Point:
    tensors = [tensor for tensor in run.tensors if tensor.role == "output"] or run.tensors
    known = [tensor.stats for tensor in tensors if tensor.stats]
    extremes = [abs(value) for stats in known for value in (stats.min, stats.max) if math.isfinite(value)]
    is_flagged = any(stats.nan or stats.pos_inf or stats.neg_inf for stats in known)
    return Point(run.op_name, max(extremes, default=None), is_flagged)
