"""The entries of `exceptions`."""

from __future__ import annotations

import re
from collections.abc import Sequence

from gedump.diagnosis.exception import FailedTask, operator_of
from gedump.diagnosis.finding import Finding
from gedump.report.results import Argument, ExceptionReport, Findings
from gedump.report.terminal import Rows, table
from gedump.report.wording import abridged, advice_for, counted, levels, said, show_command

_MAX_ARGUMENTS = 8
# The words of the argument buffer, and the dumper's own progress.
_DETAIL = re.compile(r"\[AIC_INFO\] (args|tilingData)|\[Dump\]\[Exception\]|\s*(0x[0-9a-f]+|0)\b")


def exception_of(finding: Finding, task: FailedTask) -> ExceptionReport:
    fault = task.fault
    arguments = [
        Argument(
            arg_index=item.index,
            kind=item.argument.tensor.kind,
            dtype=item.dtype,
            shape=item.shape,
            size=item.argument.tensor.size,
            inferred_dtype=item.inferred_dtype,
        )
        for item in task.arguments
    ]
    return ExceptionReport(
        file=fault.file.path,
        host=fault.where.host,
        device=fault.where.device,
        rank=fault.where.rank,
        time=fault.at.iso(),
        stream_id=fault.stream_id,
        task_id=fault.task_id,
        op_name=fault.op_name or None,
        op_type=fault.op_type or None,
        arguments=arguments,
        tiling_size=task.tiling_size,
        dfx_message=fault.message,
        kernels=[kernel.name for kernel in task.kernels],
        oddities=said(finding.facts, "Odd"),
    )


def likeness(report: ExceptionReport) -> tuple[object, ...]:
    arguments = tuple((item.kind, item.dtype, tuple(item.shape), item.size) for item in report.arguments)
    return report.incident, report.op_name, report.op_type, arguments


def exception_headline(report: ExceptionReport, findings: Findings) -> str:
    operator = operator_of(report.kernels)
    name = report.op_name or (f"A kernel, probably {operator}," if operator else "A kernel")
    host = findings.shown_host(report.host)
    where = levels(host=host, device=report.device, stream=report.stream_id, task=report.task_id)
    return f"{name} raised an exception" + (f" ({where})" if where else "")


def exception_advice(report: ExceptionReport) -> list[str]:
    return [*advice_for("exception", "exception"), show_command(report.file)]


def _argument_table(arguments: Sequence[Argument]) -> list[str]:
    def cells(argument: Argument) -> list[object]:
        index = "" if argument.arg_index is None else f"#{argument.arg_index}"
        dtype = argument.dtype or argument.inferred_dtype or ""
        remark = "dtype inferred" if argument.inferred_dtype else ""
        return [
            f"{index} {argument.kind}".strip(),
            f"{dtype}{argument.shape or ''}",
            counted(argument.size, "byte"),
            remark,
        ]

    return table([cells(argument) for argument in arguments])


def exception_rows(report: ExceptionReport, alike: Sequence[ExceptionReport]) -> Rows:
    """`alike` are the earlier dumps with the same arguments."""
    kernels = abridged(report.kernels, 4)
    if kernels:
        kernels.append(
            "inferred: the arguments fit "
            + ("these descriptions" if kernels[1:] else "this description")
            + " beside the dump"
        )
    when = [report.time] if report.time else []
    if alike:
        first = min(other.time or "an unknown time" for other in alike)
        devices = len({(other.host, other.device) for other in (report, *alike)})
        spread = f" on {devices} devices" if devices > 1 else ""
        when.append(f"the latest of {len(alike) + 1:,} dumps with the same arguments{spread}, since {first}")
    message = [line for line in report.dfx_message.strip().splitlines() if not _DETAIL.match(line)]
    return [
        ("Kernel", kernels),
        ("When", when),
        ("Args", abridged(_argument_table(report.arguments), _MAX_ARGUMENTS)),
        ("Odd", abridged(report.oddities, 4)),
        ("Message", abridged([line[:300] for line in message], 4)),
        ("Next", exception_advice(report)),
    ]
