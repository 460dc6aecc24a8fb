"""What a kernel was given when it failed."""

from __future__ import annotations

import math
import re
from collections import defaultdict
from collections.abc import Sequence
from itertools import pairwise

from gedump.diagnosis.findings import Argument, ExceptionReport, Incident
from gedump.job.job import Job
from gedump.job.ranks import device_of
from gedump.records.base import KernelArgument, KernelInfo, TaskFault
from gedump.records.dtypes import dtype_named
from gedump.records.mc2 import RankState
from gedump.records.tensor import TILING_INPUT, Tensor
from gedump.records.where import natural_key
from gedump.wording import counted, listed

_SAME_FAILURE_SECONDS = 900
"""Writing a task's files can take minutes."""
_ADDRESS = re.compile(r"addr:\s*(0x[0-9a-f]{1,16});\s*size:\s*(\d{1,19})")


def diagnose_exceptions(job: Job, incidents: Sequence[Incident]) -> list[ExceptionReport]:
    faults = sorted(job._of(TaskFault), key=lambda fault: natural_key(fault.file.path))
    kernels = defaultdict(list)
    for kernel in job._of(KernelInfo):
        kernels[kernel.file.folder.location].append(kernel)
    reports = [_report(fault, kernels[fault.file.folder.location]) for fault in faults]
    _link_to_incidents(faults, reports, job._of(RankState), incidents)
    latest: dict[object, int] = {}
    for index in sorted(range(len(faults)), key=lambda index: -faults[index].at.micros):
        report = reports[index]
        arguments = tuple((item.kind, item.dtype, tuple(item.shape), item.size) for item in report.arguments)
        first = latest.setdefault((report.incident, report.op_name, report.op_type, arguments), index)
        report.like = None if first == index else first
    return reports


def _link_to_incidents(
    faults: Sequence[TaskFault],
    reports: Sequence[ExceptionReport],
    states: Sequence[RankState],
    incidents: Sequence[Incident],
) -> None:
    """Task ids recur in every run, so the times must agree too."""
    incident_of = {rank.file: index for index, incident in enumerate(incidents) for rank in incident.ranks}
    by_task = defaultdict(list)
    for state in states:
        by_task[device_of(state.where), state.task_id].append(state)
    for fault, report in zip(faults, reports, strict=True):
        gaps = [
            (abs(state.at.seconds - moment.seconds), state.file.path)
            for state in by_task[device_of(fault.where), fault.task_id]
            for moment in (fault.at, fault.stamp)
            # One form of exception file has no stream in its name.
            if fault.stream_id in (state.stream_id, None)
        ]
        if gaps and min(gaps)[0] <= _SAME_FAILURE_SECONDS:
            report.incident = incident_of.get(min(gaps)[1])


def _report(fault: TaskFault, kernels: Sequence[KernelInfo]) -> ExceptionReport:
    # Only a kernel with argument metadata has indexes; elsewhere they are all 0.
    is_indexed = any(item.tensor.arg_index or item.tensor.input_type for item in fault.arguments)
    given = sorted(fault.arguments, key=lambda item: item.tensor.arg_index)
    tiling = [item.tensor.size for item in given if item.tensor.input_type == TILING_INPUT]
    tiling_size = sum(tiling) if tiling else None
    tensors = [item.tensor for item in given if item.tensor.input_type != TILING_INPUT]
    fitting = [kernel for kernel in kernels if not fault.op_name and _fits(kernel, tensors, tiling_size)]
    arguments = [_argument(item.tensor, is_indexed) for item in given]
    for at, argument in enumerate(item for item in arguments if item.kind != "tiling data"):
        dtypes = {(kernel.inputs + kernel.outputs)[at] for kernel in fitting if at < _parameters(kernel)}
        if len(dtypes) == 1 and not argument.dtype:
            argument.inferred_dtype = dtypes.pop()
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
        tiling_size=tiling_size,
        dfx_message=fault.message,
        kernels=[kernel.name for kernel in fitting],
        oddities=_oddities(given, arguments, fitting) + _overlaps(fault.message),
    )


def _argument(tensor: Tensor, is_indexed: bool) -> Argument:
    return Argument(
        arg_index=tensor.arg_index if is_indexed else None,
        kind=tensor.kind,
        dtype=None if tensor.dtype == "UNDEFINED" else tensor.dtype,
        shape=list(tensor.shape) if tensor.role in ("input", "output") else [],
        size=tensor.size,
    )


def _parameters(kernel: KernelInfo) -> int:
    return len(kernel.inputs) + len(kernel.outputs)


def _fits(kernel: KernelInfo, tensors: Sequence[Tensor], tiling_size: int | None) -> bool:
    """A kernel takes its inputs, its outputs, its workspaces and its tiling data, in that order."""
    if not _parameters(kernel) or len(tensors) - _parameters(kernel) not in (0, kernel.workspaces):
        return False
    if tiling_size is not None and kernel.tiling_size not in (None, tiling_size):
        return False
    return all(
        not tensor.shape or dtype_named(dtype).fits(math.prod(tensor.shape), tensor.size)
        for tensor, dtype in zip(tensors, kernel.inputs + kernel.outputs, strict=False)
    )


def _oddities(
    given: Sequence[KernelArgument], arguments: Sequence[Argument], kernels: Sequence[KernelInfo]
) -> list[str]:
    # Without metadata, outputs and workspaces are listed as inputs too, and may hold anything.
    inputs = min((len(kernel.inputs) for kernel in kernels), default=len(given))
    lines, zeros = [], []
    for at, (item, argument) in enumerate(zip(given, arguments, strict=True)):
        number = at if argument.arg_index is None else argument.arg_index
        count = math.prod(argument.shape)
        if (
            argument.shape
            and argument.size < count * max(dtype_named(argument.dtype or "").bits, 1) // 8 < 1 << 62
        ):
            lines.append(f"argument {number} has {counted(argument.size, 'byte')}, too few for its shape")
        if at >= inputs and argument.kind != "tiling data":
            continue
        if item.is_zero:
            zeros.append(number)
        dtype = argument.dtype or argument.inferred_dtype
        if (stats := item.readings.get(dtype or "")) and stats.non_finite:
            lines.append(f"argument {number} holds {stats.non_finite:,} NaN or Inf, read as {dtype}")
        elif stats and dtype in ("INT32", "INT64") and (stats.min < -1 or stats.max >= 1 << 30):
            lines.append(
                f"argument {number} ranges from {stats.min:.0f} to {stats.max:.0f}, unusual for indexes"
            )
    if zeros:
        what = listed("argument", zeros, "is", "are")
        lines.append(f"{what} all zeros, which is also how CANN saves memory that it cannot read")
    return lines


def _overlaps(message: str) -> list[str]:
    """An operator that works in place has equal addresses. A partial overlap has no such reason."""
    spans = sorted({(int(address, 16), int(size)) for address, size in _ADDRESS.findall(message)})
    return [
        f"the argument at {start:#x} ({counted(size, 'byte')}) overlaps the one at {later:#x}"
        for (start, size), (later, _) in pairwise(spans)
        if start < later < start + size
    ][:3]
