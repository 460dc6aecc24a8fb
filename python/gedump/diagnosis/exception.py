"""What a kernel was given when it failed."""

from __future__ import annotations

import math
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import pairwise

import msgspec

from gedump.diagnosis.finding import Finding, Level
from gedump.job import clocks
from gedump.job.ranks import device_of
from gedump.job.runs import Run
from gedump.job.tasks import FailedTasks
from gedump.records.base import KernelArgument, KernelInfo, TaskFault
from gedump.records.dtypes import dtype_named
from gedump.records.facts import Fact
from gedump.records.tensor import TILING_INPUT, Tensor
from gedump.records.where import Process, natural_key

_ADDRESS = re.compile(r"addr:\s*(0x[0-9a-f]{1,16});\s*size:\s*(\d{1,19})")
_KERNEL_HASH = re.compile(r"_[0-9a-f]{32,}.*")
_LARGEST_INDEX = 1 << 30
_MAX_OVERLAPS = 3


class Given(msgspec.Struct):
    """One argument."""

    argument: KernelArgument
    index: int | None
    inferred_dtype: str | None = None

    @property
    def dtype(self) -> str | None:
        stated = self.argument.tensor.dtype
        return None if stated == "UNDEFINED" else stated

    @property
    def shape(self) -> list[int]:
        tensor = self.argument.tensor
        return list(tensor.shape) if tensor.role in ("input", "output") else []


class FailedTask:
    def __init__(self, fault: TaskFault, described: Sequence[KernelInfo]) -> None:
        """`described` are the kernels whose descriptions lie beside the dump."""
        self.fault = fault
        # Only a kernel with argument metadata has indexes; elsewhere they are all 0.
        is_indexed = any(item.tensor.arg_index or item.tensor.input_type for item in fault.arguments)
        ordered = sorted(fault.arguments, key=lambda item: item.tensor.arg_index)
        self.arguments = [Given(item, item.tensor.arg_index if is_indexed else None) for item in ordered]
        tiling = [item.tensor.size for item in ordered if item.tensor.input_type == TILING_INPUT]
        self.tiling_size = sum(tiling) if tiling else None
        self._data = [item for item in self.arguments if item.argument.tensor.input_type != TILING_INPUT]
        self.kernels = [] if fault.op_name else list(filter(self._fits, described))
        self._infer_dtypes()

    def _fits(self, kernel: KernelInfo) -> bool:
        """A kernel takes its inputs, its outputs, its workspaces and its tiling data, in that order."""
        dtypes, tensors = kernel.inputs + kernel.outputs, [item.argument.tensor for item in self._data]
        if not dtypes or len(tensors) - len(dtypes) not in (0, kernel.workspaces):
            return False
        if self.tiling_size is not None and kernel.tiling_size not in (None, self.tiling_size):
            return False
        return all(map(_may_have_dtype, tensors, dtypes))

    def _infer_dtypes(self) -> None:
        for at, item in enumerate(self._data):
            dtypes = {
                dtype for kernel in self.kernels for dtype in (kernel.inputs + kernel.outputs)[at : at + 1]
            }
            if len(dtypes) == 1 and not item.dtype:
                item.inferred_dtype = dtypes.pop()

    def oddities(self) -> list[Fact]:
        # Without metadata, outputs and workspaces are listed as inputs too, and may hold anything.
        inputs = min((len(kernel.inputs) for kernel in self.kernels), default=len(self.arguments))
        facts: list[Fact] = []
        zeros = []
        for at, item in enumerate(self.arguments):
            number, tensor = at if item.index is None else item.index, item.argument.tensor
            needed = math.prod(item.shape) * max(dtype_named(tensor.dtype).bits, 1) // 8
            if item.shape and tensor.size < needed < 1 << 62:
                facts.append(Fact("exception.too_small", number=number, size=tensor.size))
            if at < inputs or tensor.input_type == TILING_INPUT:
                facts += _odd_values(item, number)
                zeros += [number] if item.argument.is_zero else []
        if zeros:
            facts.append(Fact("exception.zeros", numbers=zeros))
        return facts + _overlaps(self.fault.message)


def _may_have_dtype(tensor: Tensor, dtype: str) -> bool:
    return not tensor.shape or dtype_named(dtype).fits(math.prod(tensor.shape), tensor.size)


def _odd_values(item: Given, number: int) -> list[Fact]:
    dtype = item.dtype or item.inferred_dtype
    if not (stats := item.argument.readings.get(dtype or "")):
        return []
    if stats.non_finite:
        return [Fact("exception.non_finite", number=number, count=stats.non_finite, dtype=dtype)]
    if dtype in ("INT32", "INT64") and (stats.min < -1 or stats.max >= _LARGEST_INDEX):
        return [Fact("exception.odd_indexes", number=number, low=stats.min, high=stats.max)]
    return []


def _overlaps(message: str) -> list[Fact]:
    """An operator that works in place has equal addresses. A partial overlap has no such reason."""
    spans = sorted({(int(address, 16), int(size)) for address, size in _ADDRESS.findall(message)})
    return [
        Fact("exception.overlap", start=start, size=size, other=later)
        for (start, size), (later, _) in pairwise(spans)
        if start < later < start + size
    ][:_MAX_OVERLAPS]


def operator_of(kernels: Sequence[str]) -> str | None:
    """If all the kernels have the same."""
    operators = {_KERNEL_HASH.sub("", name) for name in kernels}
    return operators.pop() if len(operators) == 1 else None


def inspected(faults: Sequence[TaskFault], run: Run) -> list[FailedTask]:
    described = defaultdict(list)
    for kernel in run.of(KernelInfo) if faults else ():
        described[kernel.file.folder.location].append(kernel)
    return [FailedTask(fault, described[fault.file.folder.location]) for fault in faults]


def failed_tasks(run: Run) -> Iterator[Finding]:
    """The latest first. A task that waits for a peer fails too, so only a lone device is to blame."""
    by_name = sorted(run.of(TaskFault), key=lambda fault: natural_key(fault.file.path))
    faults = clocks.latest_first(by_name, lambda fault: fault.at)
    is_alone = len({device_of(fault.where) for fault in faults}) == 1 and not FailedTasks(
        faults
    ).written_with(run.mc2_states)
    for task in inspected(faults, run):
        fault, where, kernels = task.fault, task.fault.where, [kernel.name for kernel in task.kernels]
        inferred = [Fact("exception.kernel_inferred", kernels=kernels)] if kernels else []
        second = [Fact("exception.second_file", file=fault.second_file.path)] if fault.second_file else []
        yield Finding(
            cause="exception",
            level=Level.FAILED_TASK,
            certainty="inferred" if kernels else "shown",
            facts=[Fact("exception.task_failed"), *inferred, *second, *task.oddities()],
            culprits=[Process(rank=where.rank, host=where.host, device=where.device)] if is_alone else [],
            operator=fault.op_name or operator_of(kernels),
            at=fault.at,
            file=fault.file.path,
            details=task,
        )
