"""The result of `gedump compare` in words."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

from gedump.comparison.tensors import ComparedTensor, Unmatched
from gedump.report.comparison.results import Comparison, Divergence
from gedump.report.tensors import number, spots_lines
from gedump.report.terminal import Rows, Section, closing_rows, sections_text, table
from gedump.report.wording import abridged, counted, levels, show_command

_EXAMPLES = 3
_MAX_SETTINGS = 12
_OTHER_METRICS = (
    "accumulated_relative_error",
    "kullback_leibler_divergence",
    "mean_absolute_error",
    "root_mean_square_error",
    "max_relative_error",
    "mean_relative_error",
)


def comparison_text(comparison: Comparison) -> str:
    return sections_text([("", setup_rows(comparison)), *comparison_sections(comparison)])


def setup_rows(comparison: Comparison) -> Rows:
    return [("Set-up", abridged(comparison.setup_differences, _MAX_SETTINGS))]


def comparison_sections(comparison: Comparison) -> list[Section]:
    tensors, first = comparison.tensors, comparison.first_divergence
    share = comparison.top1_agreement
    closing: Rows = [
        (
            "Top-1",
            []
            if share is None
            else [f"{share:.0%} of the last output's rows have the same top-1 choice in both runs"],
        ),
        ("Skipped", _skipped(comparison.unmatched)),
        *closing_rows(comparison.notes, comparison.problems),
    ]
    if first:
        where = levels(
            host=first.host or None, device=first.device, step=first.step, execution=first.execution or None
        )
        rows = _divergence_rows(comparison, first)
        what = "Drift passes the limits in" if first.cause == "drift" else "First difference in"
        headline = ", ".join(filter(None, [f"{what} {_operator(first)}", where]))
        return [(headline, rows), ("", closing)]
    if not tensors:
        return [("Nothing was compared", closing)]
    headline = f"No divergence in {counted(len(tensors), 'tensor')}"
    if comparison.unmatched or comparison.problems:
        headline += ", but not everything could be compared"
    furthest = sorted(comparison.measured or tensors, key=lambda tensor: -tensor.severity)[:_EXAMPLES]
    rows = [("Furthest", _table(furthest)), ("Metrics", _other_metrics(furthest[0]))]
    return [(headline, rows + closing)]


def _operator(tensor: ComparedTensor) -> str:
    return tensor.op_name + (f" ({tensor.op_type})" if tensor.op_type else "")


def _culprit(first: Divergence) -> str:
    operator = _operator(first)
    if first.cause == "drift":
        return "no single operator: small errors add up"
    if first.cause == "tie":
        return "none: the runs chose differently in a near tie, and cannot be compared after it"
    if first.parameter:
        return f"the parameter {first.parameter} of {operator}"
    if first.inputs_agreed is False and first.writer:
        return f"probably {first.writer}: it was the last to write to an input of {operator}"
    if first.inputs_agreed is False:
        return f"unknown: the values differed before {operator} ran"
    if first.arguments:
        return f"{operator}, with a different {', '.join(map(repr, first.arguments[:_EXAMPLES]))}"
    if first.writer:
        return f"{operator}, or {first.writer}, which wrote to its input"
    return (
        operator if first.golden.op_name == first.op_name else f"{operator}, against {first.golden.op_name}"
    )


def _divergence_rows(comparison: Comparison, first: Divergence) -> Rows:
    diverging = sum(tensor.diverges for tensor in comparison.tensors)
    file = first.mine.file
    return [
        ("Culprit", [_culprit(first)]),
        ("Why", first.evidence),
        ("Code", [first.site] if first.site else []),
        ("Error", [first.pattern] if first.pattern else []),
        ("Values", spots_lines(first.spots)),
        ("Metrics", _other_metrics(first)),
        ("Extent", [f"{diverging:,} of {counted(len(comparison.tensors), 'tensor')} diverge"]),
        ("Worst", _table(comparison.worst_after)),
        ("Next", [] if first.mine.address is None else [show_command(file)]),
    ]


def _table(tensors: Sequence[ComparedTensor]) -> list[str]:
    def cells(tensor: ComparedTensor) -> list[str]:
        figures = tensor.cosine_similarity, tensor.relative_euclidean_distance, tensor.max_absolute_error
        remark = f"{tensor.one_sided:,} NaN or Inf" if tensor.one_sided else ""
        return [tensor.op_name, f"{tensor.role} {tensor.index}", *map(number, figures), remark]

    return table([["", "", "cosine", "distance", "max error", ""], *map(cells, tensors)]) if tensors else []


def _other_metrics(tensor: ComparedTensor) -> list[str]:
    if not (moments := tensor.standard_deviation):
        return []
    rows = [[name.replace("_", " "), number(getattr(tensor, name))] for name in _OTHER_METRICS]
    rows.append(["mean", f"{number(moments.mine_mean)} against {number(moments.golden_mean)}"])
    rows.append(["standard deviation", f"{number(moments.mine_std)} against {number(moments.golden_std)}"])
    return table(rows)


def _skipped(unmatched: Sequence[Unmatched]) -> list[str]:
    lines = [
        f"{item.op_name} {item.role} {item.index}: {item.reason}"
        for item in unmatched
        if not item.kind.startswith("only_")
    ]
    lines = abridged(lines, 2 * _EXAMPLES)
    one_sided = [item for item in unmatched if item.kind.startswith("only_")]
    for (kind, is_whole), count in Counter((item.kind, item.role is None) for item in one_sided).items():
        first = next(item for item in one_sided if (item.kind, item.role is None) == (kind, is_whole))
        what = counted(count, "operator run" if is_whole else "tensor")
        lines.append(f"{what} only in {kind.removeprefix('only_')}, first {first.op_name}")
    return lines
