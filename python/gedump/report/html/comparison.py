"""The page of `gedump compare --html`."""

from __future__ import annotations

import base64
import json
import math
import sys
import zlib
from collections import defaultdict
from collections.abc import Sequence
from typing import TypeAlias

from markupsafe import Markup

from gedump.comparison.tensors import ComparedTensor, Located
from gedump.report.comparison.results import Comparison
from gedump.report.comparison.text import comparison_sections, setup_rows
from gedump.report.html.chart import MAX_CHARTS, Chart, Point, make_chart
from gedump.report.html.page import MAX_LISTED, clipped, render
from gedump.report.tensors import tensor_name
from gedump.report.wording import levels
from gedump.translation import N_, tr

_StepKey: TypeAlias = tuple[str, int | None, int | None]

_MAX_PACKED_SIZE = 3_000_000
"""Before base64, which adds a third."""
_MAX_ROWS = 120_000
_COLUMNS = {
    "#": "number",
    N_("Operator"): "text",
    N_("Type"): "text",
    N_("Tensor"): "text",
    N_("Where"): "text",
    N_("Result"): "text",
    N_("Cosine"): "number",
    N_("Distance"): "number",
    N_("Max error"): "number",
    N_("NaN or Inf"): "number",
}


def comparison_page(comparison: Comparison) -> str:
    (title, verdict), *rest = comparison_sections(comparison)
    steps: dict[_StepKey, list[ComparedTensor]] = defaultdict(list)
    for tensor in comparison.measured:
        steps[tensor.step_key].append(tensor)
    first = comparison.first_divergence

    def interest(key: _StepKey) -> tuple[bool, float]:
        return first is not None and key == first.step_key, max(tensor.severity for tensor in steps[key])

    charted = sorted(steps, key=interest, reverse=True)[:MAX_CHARTS]
    rows, packed = _table(comparison.tensors)
    return render(
        "comparison.html",
        [(title, setup_rows(comparison) + verdict), *rest],
        comparison.exit_status,
        comparison=comparison,
        steps=len(steps),
        charts=[_errors(comparison, key, steps[key]) for key in charted],
        columns=_COLUMNS,
        first_rows=rows[:MAX_LISTED],
        row_count=len(rows),
        packed=Markup(base64.b64encode(packed).decode()),
    )


def _step_title(item: Located) -> str:
    return levels(host=item.host or None, device=item.device, step=item.step)


def _errors(comparison: Comparison, key: _StepKey, tensors: Sequence[ComparedTensor]) -> Chart:
    points = [Point(tr("not compared"), None, False)] * (max(tensor.position for tensor in tensors) + 1)
    for tensor in tensors:
        _, value, is_flagged = points[tensor.position]
        distance = max(value or 0, tensor.relative_euclidean_distance or 0)
        points[tensor.position] = Point(tensor.op_name, distance, is_flagged or math.isinf(tensor.severity))
    marks = []
    if (first := comparison.first_divergence) and first.step_key == key:
        marks.append((first.position, tr("First difference in {operator}", operator=first.op_name)))
    elif diverging := next((tensor for tensor in tensors if tensor.diverges), None):
        marks.append(
            (diverging.position, tr("Here the first to diverge is {operator}", operator=diverging.op_name))
        )
    limit = comparison.max_distance, tr("limit {limit:g}", limit=comparison.max_distance)
    return make_chart(_step_title(tensors[0]), points, marks, limit)


def _cells(tensor: ComparedTensor) -> list[str]:
    def figure(value: float | None, digits: int) -> str:
        return "-" if value is None else f"{value:.{digits}g}"

    return [
        str(tensor.position),
        clipped(tensor.op_name, 300),
        clipped(tensor.op_type or "", 100),
        sys.intern(tensor_name(tensor.role, tensor.index)),
        sys.intern(clipped(_step_title(tensor), 100)),
        sys.intern(f"✗ {tr('diverges')}") if tensor.diverges else tr("agrees"),
        figure(tensor.cosine_similarity, 6),
        figure(tensor.relative_euclidean_distance, 3),
        figure(tensor.max_absolute_error, 3),
        str(tensor.one_sided),
    ]


def _table(tensors: Sequence[ComparedTensor]) -> tuple[list[list[str]], bytes]:
    """The rows, and the same compressed. If they do not all fit, the closest tensors are left out."""
    # Of those that diverge, the earliest matter most.
    by_need = sorted(
        range(len(tensors)), key=lambda at: -math.inf if tensors[at].diverges else -tensors[at].severity
    )
    del by_need[_MAX_ROWS:]
    while True:
        kept = [_cells(tensors[at]) for at in sorted(by_need)]
        # A column's cells resemble each other, so columns compress far better than rows.
        packed = zlib.compress(json.dumps(list(zip(*kept, strict=True)), separators=(",", ":")).encode())
        if len(packed) <= _MAX_PACKED_SIZE:
            return kept, packed
        del by_need[int(0.95 * len(by_need) * _MAX_PACKED_SIZE / len(packed)) :]
