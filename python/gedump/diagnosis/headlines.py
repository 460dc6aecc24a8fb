"""Each kind of finding in one line."""

from __future__ import annotations

import re

from gedump.diagnosis.findings import ExceptionReport, Findings, Incident, Numeric
from gedump.wording import counted, levels

_KINDS = {"nan": "NaN", "inf": "Inf", "saturation": "Saturation", "overflow_record": "Overflow"}
_HOW = {"operator": "begins in", "outside": "arrives from outside at", "unknown": "is first seen in"}
_KERNEL_HASH = re.compile(r"_[0-9a-f]{32,}.*")


def incident_headline(incident: Incident, *, dated: bool = False) -> str:
    what = {"healthy": "finished", "undecided": "left dumps in"}.get(incident.kind, "hung in")
    details = ", ".join(filter(None, [counted(incident.world_size, "rank"), incident.soc]))
    when = f" at {incident.time}" if dated and incident.time else ""
    return f"{incident.operator} {what} execution {incident.execution} ({details}){when}"


def operator_name(finding: Numeric) -> str:
    if finding.op_name is None:
        return "an unknown operator"
    return finding.op_name + (f" ({finding.op_type})" if finding.op_type else "")


def numeric_headline(finding: Numeric, findings: Findings) -> str:
    """It names the host and the run where the findings have several."""
    how = "recorded for" if finding.kind == "overflow_record" else _HOW[finding.source]
    if finding.is_weight:
        how = "in a weight of"
    elif finding.time is None and not finding.op_type:
        how = "in"
    host = findings._shown_host(finding.host)
    run = finding.run if any(other.run != finding.run for other in findings.numerics[:1000]) else None
    # A folder that is named after a rank does not tell the device.
    rank = finding.rank if finding.time is None else None
    device = finding.device if rank is None else None
    where = levels(host=host, run=run, rank=rank, device=device, model=finding.model, step=finding.step)
    return f"{_KINDS[finding.kind]} {how} {operator_name(finding)}" + (f", {where}" if where else "")


def kernel_operator(report: ExceptionReport) -> str | None:
    """The operator of the kernels that fit, if they all have the same."""
    operators = {_KERNEL_HASH.sub("", name) for name in report.kernels}
    return operators.pop() if len(operators) == 1 else None


def exception_headline(report: ExceptionReport, findings: Findings) -> str:
    operator = kernel_operator(report)
    name = report.op_name or (f"A kernel, probably {operator}," if operator else "A kernel")
    host = findings._shown_host(report.host)
    where = levels(host=host, device=report.device, stream=report.stream_id, task=report.task_id)
    return f"{name} raised an exception" + (f" ({where})" if where else "")
