"""A checked copy of a task, which later changes by its caller cannot reach."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from operator import index

import msgspec
from msgspec.structs import replace

from gedump.errors import StatusError
from gedump.recording.runtime.records import NO_OFFSET, Om2TaskInfo, Om2TaskIoEntry, Om2Tensor

_MAX_RANK = 32


class SavedArgument(msgspec.Struct, frozen=True, gc=False):
    tensor: Om2Tensor
    offset: int


class SavedTask(msgspec.Struct, frozen=True, gc=False):
    name: str
    type: str
    info: Om2TaskInfo
    inputs: tuple[SavedArgument, ...]
    outputs: tuple[SavedArgument, ...]
    workspaces: tuple[tuple[int, int], ...]


def unsigned(value: int, bits: int) -> int:
    number = index(value)
    if number >> bits:
        raise ValueError(f"{number} is not an unsigned {bits}-bit number")
    return number


def _dims(shape: Iterable[int]) -> tuple[int, ...]:
    dims = tuple(map(index, shape))
    if len(dims) > _MAX_RANK:
        raise ValueError(f"a rank of {len(dims)} is past the limit of {_MAX_RANK}")
    return dims


def _arguments(items: Sequence[Om2TaskIoEntry | Om2Tensor]) -> tuple[SavedArgument, ...]:
    arguments = []
    for item in items:
        tensor, offset = (item.tensor, item.offset) if isinstance(item, Om2TaskIoEntry) else (item, NO_OFFSET)
        if not isinstance(tensor, Om2Tensor):
            raise ValueError("an input or output has no tensor")
        copy = Om2Tensor(
            unsigned(tensor.device_address, 64),
            unsigned(tensor.size, 64),
            unsigned(tensor.data_type, 31),
            unsigned(tensor.format, 31),
            _dims(tensor.shape_dims),
            _dims(tensor.origin_shape),
        )
        arguments.append(SavedArgument(copy, unsigned(offset, 64)))
    return tuple(arguments)


def save_task(task: Om2TaskInfo) -> SavedTask:
    name, op_type, l0 = task.op_name or "", task.op_type or "", task.l0_exception_dump_info
    try:
        (name + op_type).encode()
        if len(task.workspace_addrs) != len(task.workspace_sizes):
            raise ValueError("workspace_addrs and workspace_sizes differ in length")
        pairs = zip(task.workspace_addrs, task.workspace_sizes, strict=True)
        info = replace(
            task,
            task_id=unsigned(task.task_id, 32),
            stream_id=unsigned(task.stream_id, 32),
            context_id=unsigned(task.context_id, 32),
            thread_id=unsigned(task.thread_id, 32),
            args_base=unsigned(task.args_base, 64),
            l0_exception_dump_info=l0 and replace(l0, args=tuple(l0.args)),
            inputs=(),
            outputs=(),
        )
        workspaces = tuple((unsigned(addr, 64), unsigned(size, 64)) for addr, size in pairs)
        return SavedTask(name, op_type, info, _arguments(task.inputs), _arguments(task.outputs), workspaces)
    except (TypeError, ValueError) as error:
        raise StatusError(f"the task of {name!r} is invalid: {error}") from None
