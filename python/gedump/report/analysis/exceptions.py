"""The entries of `exceptions`."""

from __future__ import annotations

import re
from collections.abc import Sequence

from gedump.diagnosis.exception import FailedTask, operator_of
from gedump.diagnosis.finding import Finding
from gedump.report.results import Argument, ExceptionReport, Findings
from gedump.report.terminal import Rows, table
from gedump.report.wording import abridged, advice_for, levels, phrase, said, show_command
from gedump.translation import N_, tr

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
    name = report.op_name or phrase("A kernel{operator:?, probably _,}", operator=operator)
    host = findings.shown_host(report.host)
    where = levels(host=host, device=report.device, stream=report.stream_id, task=report.task_id)
    return phrase("{name} raised an exception{where:? (_)}", name=name, where=where)


def exception_advice(report: ExceptionReport) -> list[str]:
    return [*advice_for("exception", "exception"), show_command(report.file)]


def _argument_table(arguments: Sequence[Argument]) -> list[str]:
    def cells(argument: Argument) -> list[object]:
        index = "" if argument.arg_index is None else f"#{argument.arg_index}"
        dtype = argument.dtype or argument.inferred_dtype or ""
        remark = tr("dtype inferred") if argument.inferred_dtype else ""
        return [
            f"{index} {tr(argument.kind)}".strip(),
            f"{dtype}{argument.shape or ''}",
            phrase("{size:count byte}", size=argument.size),
            remark,
        ]

    return table([cells(argument) for argument in arguments])


def exception_rows(report: ExceptionReport, alike: Sequence[ExceptionReport]) -> Rows:
    """`alike` are the earlier dumps with the same arguments."""
    kernels = abridged(report.kernels, 4)
    if kernels:
        kernels.append(
            phrase(
                "inferred: the arguments fit {kernels:this description/these descriptions} beside the dump",
                kernels=kernels,
            )
        )
    when = [report.time] if report.time else []
    if alike:
        first = min(other.time or tr("an unknown time") for other in alike)
        devices = len({(other.host, other.device) for other in (report, *alike)})
        latest = N_(
            "the latest of {count:,} dumps with the same arguments{devices:? on _ devices}, since {first}"
        )
        when.append(
            phrase(latest, count=len(alike) + 1, devices=devices if devices > 1 else None, first=first)
        )
    message = [line for line in report.dfx_message.strip().splitlines() if not _DETAIL.match(line)]
    return [
        (N_("Kernel"), kernels),
        (N_("When"), when),
        (N_("Args"), abridged(_argument_table(report.arguments), _MAX_ARGUMENTS)),
        (N_("Odd"), abridged(report.oddities, 4)),
        (N_("Message"), abridged([line[:300] for line in message], 4)),
        (N_("Next"), exception_advice(report)),
    ]
