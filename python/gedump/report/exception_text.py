"""An exception dump in words."""

from __future__ import annotations

import re
from collections.abc import Sequence

from gedump.diagnosis.findings import Argument, ExceptionReport
from gedump.report.terminal import Rows, table
from gedump.wording import abridged, counted

_MAX_ARGUMENTS = 8
# The words of the argument buffer, and the dumper's own progress.
_DETAIL = re.compile(r"\[AIC_INFO\] (args|tilingData)|\[Dump\]\[Exception\]|\s*(0x[0-9a-f]+|0)\b")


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


def exception_rows(report: ExceptionReport, alike: Sequence[ExceptionReport], advice: list[str]) -> Rows:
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
        ("Next", advice),
    ]
