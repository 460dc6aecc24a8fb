"""Numeric findings and exceptions in words."""

from __future__ import annotations

from collections.abc import Sequence

from gedump.analysis.findings import Argument, ExceptionReport, Numeric, TensorStatistics
from gedump.analysis.wording import abridged, counted, listed
from gedump.report.terminal import Rows, show_command, table

_KINDS = {"nan": "NaN", "inf": "Inf", "saturation": "Saturation", "overflow_record": "Overflow"}
_MAX_TENSORS = 8


def number(value: float | None) -> str:
    return "-" if value is None else f"{value:.5g}"


def operator_name(finding: Numeric) -> str:
    if finding.op_name is None:
        return "an unknown operator"
    return finding.op_name + (f" ({finding.op_type})" if finding.op_type else "")


def numeric_headline(finding: Numeric) -> str:
    how = "arrives from outside at" if finding.source == "outside" else "begins in"
    if finding.kind == "overflow_record":
        how = "recorded for"
    levels = {"device": finding.device, "model": finding.model, "step": finding.step}
    where = ", ".join(f"{level} {value}" for level, value in levels.items() if value is not None)
    return f"{_KINDS[finding.kind]} {how} {operator_name(finding)}" + (f", {where}" if where else "")


def statistics_table(tensors: Sequence[TensorStatistics]) -> list[str]:
    def cells(tensor: TensorStatistics) -> list[object]:
        counts = (tensor.nan, tensor.pos_inf, tensor.neg_inf, tensor.at_limit)
        return [
            f"{tensor.role} {tensor.index}",
            f"{tensor.dtype}{tensor.shape}",
            *map(number, (tensor.min, tensor.max, tensor.mean, tensor.l2_norm)),
            *("-" if count is None else count for count in counts),
        ]

    header = ["", "", "min", "max", "mean", "L2", "NaN", "+Inf", "-Inf", "at limit"]
    return table([header, *map(cells, tensors)]) if tensors else []


def numeric_rows(finding: Numeric) -> Rows:
    answer = operator_name(finding)
    if finding.source == "outside":
        answer = f"unknown: the values were bad before {answer} ran"
    places = [listed("device", finding.devices)] if len(finding.devices) > 1 else []
    places += [listed("step", finding.steps)] if len(finding.steps) > 1 else []
    repeats = ", ".join([counted(finding.repeats + 1, "time"), *places])
    return [
        ("Culprit", [answer]),
        ("Why", finding.evidence),
        ("Seen", [repeats] if finding.repeats else []),
        ("Tensors", abridged(statistics_table(finding.tensors), _MAX_TENSORS + 1)),
        ("Next", [show_command(finding.file)]),
    ]


def other_numeric_rows(findings: Sequence[Numeric], verdict: Numeric | None) -> Rows:
    """What an overflow record's operator holds is in the record's own entry."""
    recorded = {finding.file for finding in findings if finding.record_file}
    others = [
        finding
        for finding in findings
        if finding is not verdict
        and not finding.benign
        and (finding.record_file or finding.file not in recorded)
    ]
    benign = [f"-Inf in {operator_name(item)}: {item.evidence[-1]}" for item in findings if item.benign]
    lines = [numeric_headline(item) + "".join(f"; {cause}" for cause in item.causes) for item in others]
    return [("Also", abridged(lines, 7)), ("Benign", abridged(benign, 4))]


def exception_headline(report: ExceptionReport) -> str:
    ids = {"device": report.device, "stream": report.stream_id, "task": report.task_id}
    where = ", ".join(f"{name} {value}" for name, value in ids.items() if value is not None)
    return f"{report.op_name or 'A kernel'} raised an exception" + (f" ({where})" if where else "")


def argument_table(arguments: Sequence[Argument]) -> list[str]:
    def cells(argument: Argument) -> list[object]:
        index = "" if argument.arg_index is None else f"#{argument.arg_index}"
        described = f"{argument.dtype or ''}{argument.shape or ''}"
        return [f"{index} {argument.kind}".strip(), described, counted(argument.size, "byte")]

    return table([cells(argument) for argument in arguments])


def exception_rows(report: ExceptionReport) -> Rows:
    tiling = "not in the file" if report.tiling_size is None else counted(report.tiling_size, "byte")
    return [
        ("Args", abridged(argument_table(report.arguments), _MAX_TENSORS)),
        ("Tiling", [tiling]),
        ("Message", abridged(report.dfx_message.strip().splitlines(), 4)),
        ("Next", [show_command(report.file)]),
    ]
