"""The result of `gedump compare` in words."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

from gedump.comparison.tensors import ComparedTensor, Unmatched
from gedump.report.comparison.results import Comparison, Divergence
from gedump.report.tensors import number, spots_lines, tensor_name, with_type
from gedump.report.terminal import Rows, Section, closing_rows, sections_text, table
from gedump.report.wording import abridged, commas, levels, phrase, show_command
from gedump.translation import N_, tr

_EXAMPLES = 3
_MAX_SETTINGS = 12
_OTHER_METRICS = {
    "accumulated_relative_error": N_("accumulated relative error"),
    "kullback_leibler_divergence": N_("kullback leibler divergence"),
    "mean_absolute_error": N_("mean absolute error"),
    "root_mean_square_error": N_("root mean square error"),
    "max_relative_error": N_("max relative error"),
    "mean_relative_error": N_("mean relative error"),
}


def comparison_text(comparison: Comparison) -> str:
    return sections_text([("", setup_rows(comparison)), *comparison_sections(comparison)])


def setup_rows(comparison: Comparison) -> Rows:
    return [(N_("Set-up"), abridged(comparison.setup_differences, _MAX_SETTINGS))]


def comparison_sections(comparison: Comparison) -> list[Section]:
    tensors, first = comparison.tensors, comparison.first_divergence
    share = comparison.top1_agreement
    closing: Rows = [
        (
            N_("Top-1"),
            []
            if share is None
            else [
                tr(
                    "{share:.0%} of the last output's rows have the same top-1 choice in both runs",
                    share=share,
                )
            ],
        ),
        (N_("Skipped"), _skipped(comparison.unmatched)),
        *closing_rows(comparison.notes, comparison.problems),
    ]
    if first:
        where = levels(
            host=first.host or None, device=first.device, step=first.step, execution=first.execution or None
        )
        rows = _divergence_rows(comparison, first)
        what = (
            N_("Drift passes the limits in {operator}")
            if first.cause == "drift"
            else N_("First difference in {operator}")
        )
        headline = commas([tr(what, operator=_operator(first)), where])
        return [(headline, rows), ("", closing)]
    if not tensors:
        return [(tr("Nothing was compared"), closing)]
    headline = phrase("No divergence in {count:count tensor}", count=len(tensors))
    if comparison.unmatched or comparison.problems:
        headline = commas([headline, tr("but not everything could be compared")])
    furthest = sorted(comparison.measured or tensors, key=lambda tensor: -tensor.severity)[:_EXAMPLES]
    rows = [(N_("Furthest"), _table(furthest)), (N_("Metrics"), _other_metrics(furthest[0]))]
    return [(headline, rows + closing)]


def _operator(tensor: ComparedTensor) -> str:
    return with_type(tensor.op_name, tensor.op_type)


def _culprit(first: Divergence) -> str:
    operator = _operator(first)
    if first.cause == "drift":
        return tr("no single operator: small errors add up")
    if first.cause == "tie":
        return tr("none: the runs chose differently in a near tie, and cannot be compared after it")
    if first.parameter:
        return tr("the parameter {name} of {operator}", name=first.parameter, operator=operator)
    if first.inputs_agreed is False and first.writer:
        return tr(
            "probably {writer}: it was the last to write to an input of {operator}",
            writer=first.writer,
            operator=operator,
        )
    if first.inputs_agreed is False:
        return tr("unknown: the values differed before {operator} ran", operator=operator)
    if first.arguments:
        return phrase(
            "{operator}, with a different {names}",
            operator=operator,
            names=list(map(repr, first.arguments[:_EXAMPLES])),
        )
    if first.writer:
        return tr("{operator}, or {writer}, which wrote to its input", operator=operator, writer=first.writer)
    if first.golden.op_name != first.op_name:
        return tr("{operator}, against {other}", operator=operator, other=first.golden.op_name)
    return operator


def _divergence_rows(comparison: Comparison, first: Divergence) -> Rows:
    diverging = sum(tensor.diverges for tensor in comparison.tensors)
    file = first.mine.file
    return [
        (N_("Culprit"), [_culprit(first)]),
        (N_("Why"), first.evidence),
        (N_("Code"), [first.site] if first.site else []),
        (N_("Error"), [first.pattern] if first.pattern else []),
        (N_("Values"), spots_lines(first.spots)),
        (N_("Metrics"), _other_metrics(first)),
        (
            N_("Extent"),
            [phrase("{count:,} of {all:count tensor} diverge", count=diverging, all=len(comparison.tensors))],
        ),
        (N_("Worst"), _table(comparison.worst_after)),
        (N_("Next"), [] if first.mine.address is None else [show_command(file)]),
    ]


def _table(tensors: Sequence[ComparedTensor]) -> list[str]:
    def cells(tensor: ComparedTensor) -> list[str]:
        figures = tensor.cosine_similarity, tensor.relative_euclidean_distance, tensor.max_absolute_error
        remark = tr("{count:,} NaN or Inf", count=tensor.one_sided) if tensor.one_sided else ""
        return [tensor.op_name, tensor_name(tensor.role, tensor.index), *map(number, figures), remark]

    return (
        table([["", "", tr("cosine"), tr("distance"), tr("max error"), ""], *map(cells, tensors)])
        if tensors
        else []
    )


def _other_metrics(tensor: ComparedTensor) -> list[str]:
    if not (moments := tensor.standard_deviation):
        return []
    rows = [[tr(title), number(getattr(tensor, name))] for name, title in _OTHER_METRICS.items()]
    for title, mine, golden in (
        (tr("mean"), moments.mine_mean, moments.golden_mean),
        (tr("standard deviation"), moments.mine_std, moments.golden_std),
    ):
        rows.append([title, tr("{mine} against {golden}", mine=number(mine), golden=number(golden))])
    return table(rows)


def _skipped(unmatched: Sequence[Unmatched]) -> list[str]:
    lines = [
        f"{item.op_name} {tensor_name(str(item.role), item.index)}: {item.reason}"
        for item in unmatched
        if not item.kind.startswith("only_")
    ]
    lines = abridged(lines, 2 * _EXAMPLES)
    one_sided = [item for item in unmatched if item.kind.startswith("only_")]
    for (kind, is_whole), count in Counter((item.kind, item.role is None) for item in one_sided).items():
        first = next(item for item in one_sided if (item.kind, item.role is None) == (kind, is_whole))
        what = phrase(
            N_("{count:count operator run}") if is_whole else N_("{count:count tensor}"), count=count
        )
        side = kind.removeprefix("only_")
        lines.append(
            phrase(
                "{what} only in {side:word}, first {operator}", what=what, side=side, operator=first.op_name
            )
        )
    return lines
