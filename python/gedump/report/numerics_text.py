"""Numeric findings and exceptions in words."""

from __future__ import annotations

from collections.abc import Sequence

from gedump.diagnosis.findings import Findings, Numeric
from gedump.diagnosis.headlines import numeric_headline, operator_name
from gedump.records.statistics import TensorStatistics
from gedump.report.terminal import Rows, table
from gedump.values.spots import Spots
from gedump.wording import abridged, counted, levels, listed, show_command

STATISTICS_COLUMNS = ["", "", "min", "max", "mean", "L2", "NaN", "+Inf", "-Inf", "at limit"]
_MAX_TENSORS = 8


def number(value: float | None) -> str:
    return "-" if value is None else f"{value:.5g}"


def statistics_cells(tensor: TensorStatistics) -> list[object]:
    counts = (tensor.nan, tensor.pos_inf, tensor.neg_inf, tensor.at_limit)
    return [
        f"{tensor.role} {tensor.index}",
        f"{tensor.dtype}{tensor.shape}",
        *map(number, (tensor.min, tensor.max, tensor.mean, tensor.l2_norm)),
        *("-" if count is None else count for count in counts),
    ]


def statistics_table(tensors: Sequence[TensorStatistics]) -> list[str]:
    return table([STATISTICS_COLUMNS, *map(statistics_cells, tensors)]) if tensors else []


def spots_lines(spots: Spots | None) -> list[str]:
    if spots is None:
        return []
    examples = [
        f"{item.index} = {item.value}" + (f" (golden {item.golden})" if item.golden else "")
        for item in spots.examples
    ]
    return [spots.summary, ", ".join(examples[: 2 if spots.examples[0].golden else 4])]


def numeric_rows(finding: Numeric, findings: Findings) -> Rows:
    answer = operator_name(finding)
    if finding.is_weight:
        answer = f"a weight of {answer}"
    elif finding.source == "outside":
        answer = f"unknown: the values were bad before {answer} ran"
    elif finding.source == "unknown":
        answer = f"unknown: {answer}, or something before it"
    places = [f"hosts {', '.join(abridged(finding.hosts, 4))}"] if len(finding.hosts) > 1 else []
    places += [listed("device", finding.devices)] if len(finding.devices) > 1 else []
    places += [listed("step", finding.steps)] if len(finding.steps) > 1 else []
    repeats = ", ".join([counted(finding.repeats + 1, "time"), *places])
    where = levels(host=findings._shown_host(finding.host) or None, rank=finding.rank, run=finding.run)
    return [
        ("Culprit", [answer]),
        ("Where", [where] if where and (finding.time or finding.rank is not None) else []),
        ("Why", finding.evidence),
        ("Code", [finding.site] if finding.site else []),
        ("Values", spots_lines(finding.spots)),
        ("Seen", [repeats] if finding.repeats else []),
        ("Tensors", abridged(statistics_table(finding.tensors), _MAX_TENSORS + 1)),
        ("Next", [show_command(finding.file)]),
    ]


def _what(finding: Numeric) -> str:
    is_negative = finding.kind == "inf" and not any(tensor.pos_inf for tensor in finding.tensors)
    return "-Inf" if is_negative else finding.kind.capitalize()


def other_numeric_rows(findings: Findings) -> Rows:
    """What an overflow record's operator holds is in the record's own entry."""
    numerics, verdict = findings.numerics, findings.verdict
    recorded = {finding.file for finding in numerics if finding.record_file}
    others = [
        finding
        for finding in numerics
        if finding is not verdict
        and not finding.benign
        and (finding.record_file or finding.file not in recorded)
    ]
    lines = ["; ".join([numeric_headline(item, findings), *item.causes]) for item in others[:7]]
    benign = [
        f"{_what(item)} in {operator_name(item)}: {item.evidence[-1]}" for item in numerics if item.benign
    ]
    return [("Also", abridged(lines + [""] * len(others[7:]), 7)), ("Benign", abridged(benign, 4))]
