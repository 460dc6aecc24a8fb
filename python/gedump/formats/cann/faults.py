"""An exception file as a record, with a look at the values of each argument."""

from __future__ import annotations

import math

from msgspec.structs import replace

from gedump.formats.cann.operator_dump import OperatorDump
from gedump.formats.folders import where_of
from gedump.formats.mc2.window import add_window, workspace_window
from gedump.records.base import KernelArgument, TaskFault
from gedump.records.dtypes import dtype_named
from gedump.records.mc2 import RankState
from gedump.records.tensor import Layout, Tensor, scan_tensors
from gedump.records.where import Moment

_MAX_MESSAGE = 16384
_USUAL_DTYPES = ("FLOAT", "FLOAT16", "BF16", "INT32", "INT64")


def task_fault(dump: OperatorDump) -> TaskFault:
    return TaskFault(
        dump.file,
        where_of(dump.file.folder, device_only=True),
        Moment(dump.dump_time) or dump.file_name.at,
        op_name=dump.op_name,
        op_type=dump.op_type,
        task_id=dump.task_id,
        stream_id=dump.stream_id,
        stamp=dump.file_name.at,
        arguments=[_argument(tensor) for tensor in dump.tensors],
        message=dump.dfx_message[:_MAX_MESSAGE],
    )


def window_states(dump: OperatorDump, fault: TaskFault) -> list[RankState]:
    """The state of Dispatch and Combine V2, if that is the task that failed."""
    workspaces = [item for item in dump.tensors if item.role == "workspace" and item.state == "intact"]
    if not workspaces:
        return []
    window = workspace_window(fault.file.span.part(workspaces[-1].offset, workspaces[-1].size))
    state = RankState(
        fault.file,
        fault.where,
        fault.at,
        operator=fault.op_type if fault.op_type.startswith("MoeDistribute") else "MoeDistribute",
        task_id=fault.task_id,
        stream_id=fault.stream_id,
        family="",
        soc="Ascend910_93",
        is_from_workspace=True,
    )
    return [add_window(state, window)] if window else []


def _argument(tensor: Tensor) -> KernelArgument:
    if tensor.role != "input" or tensor.state != "intact" or not tensor.size:
        return KernelArgument(tensor, False, {})
    count = math.prod(tensor.shape)
    dtypes = [tensor.dtype] if dtype_named(tensor.dtype).bits else []
    if tensor.dtype == "UNDEFINED" and tensor.shape:
        dtypes = [name for name in _USUAL_DTYPES if dtype_named(name).fits(count, tensor.size)]
    as_bytes = replace(tensor, dtype="UINT8", layout=Layout("ND", (tensor.size,)))
    readings = [replace(tensor, dtype=name) for name in dtypes]
    scan_tensors([as_bytes, *readings])
    is_zero = as_bytes.stats is not None and as_bytes.stats.max == 0
    return KernelArgument(tensor, is_zero, {item.dtype: item.stats for item in readings if item.stats})
