"""Saved tasks as the entries of an `OpMappingInfo`."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from typing import TypeVar

from msgspec.structs import replace

from gedump.formats.cann.op_mapping import (
    POINTER_ADDRESS,
    RAW_ADDRESS,
    Input,
    Op,
    Output,
    Shape,
    Task,
    Workspace,
)
from gedump.formats.cann.overflow_record import RECORD_SIZE
from gedump.formats.names import OVERFLOW_NAME, OVERFLOW_TYPE
from gedump.recording.config.schema import Entry, Settings
from gedump.recording.manager.tasks import SavedArgument, SavedTask
from gedump.recording.runtime.records import FORMAT_ND

_UINT8 = 4
_POSITION = re.compile(r"(input|output)([0-9]{1,9})")
_Tensor = TypeVar("_Tensor", bound=Input)


def _shape(dims: Sequence[int]) -> Shape | None:
    return Shape(dim=tuple(dim % (1 << 64) for dim in dims)) if dims else None


def _tensor(kind: type[_Tensor], task: SavedTask, argument: SavedArgument) -> _Tensor:
    tensor, slot = argument.tensor, task.info.slot_address(argument.offset)
    return kind(
        data_type=tensor.data_type,
        format=tensor.format,
        shape=_shape(tensor.shape_dims),
        origin_shape=_shape(tensor.origin_shape),
        size=tensor.size,
        address=slot or tensor.device_address,
        addr_type=POINTER_ADDRESS if slot else RAW_ADDRESS,
    )


def _message(task: SavedTask, mode: str, dropped: set[tuple[str, int]]) -> Task:
    def tensors(role: str, kind: type[_Tensor], arguments: Sequence[SavedArgument]) -> tuple[_Tensor, ...]:
        kept = (item for index, item in enumerate(arguments) if (role, index) not in dropped)
        return tuple(_tensor(kind, task, item) for item in kept) if mode in (role, "all") else ()

    info = task.info
    return Task(
        task_id=info.task_id,
        stream_id=info.stream_id,
        context_id=info.context_id,
        thread_id=info.thread_id,
        op=Op(op_name=task.name, op_type=task.type),
        input=tensors("input", Input, task.inputs),
        output=tensors("output", Output, task.outputs),
    )


def _blacklisted(task: SavedTask, entries: Sequence[Entry]) -> set[tuple[str, int]]:
    items = [item for entry in entries for item in entry.optype_blacklist if item.name == task.type]
    items += [item for entry in entries for item in entry.opname_blacklist if item.name == task.name]
    matches = (_POSITION.fullmatch(position) for item in items for position in item.pos)
    return {(match[1], int(match[2])) for match in matches if match}


def task_messages(
    tasks: Sequence[tuple[SavedTask, bool]], settings: Settings, entries: Sequence[Entry]
) -> Iterator[Task]:
    """Each task comes with whether it is watched for overflow, which needs all its tensors."""
    by_name = {task.name: task for task, _ in tasks}
    for task, is_op_debug in tasks:
        if is_op_debug:
            spaces = tuple(Workspace(data_addr=addr, size=size) for addr, size in task.workspaces)
            yield replace(_message(task, "all", set()), space=spaces)
        elif settings.dump_scene == "watcher" and entries:
            yield from _watcher_messages(task, by_name, entries)
        else:
            yield _message(task, settings.dump_mode, _blacklisted(task, entries))


def _watcher_messages(
    task: SavedTask, by_name: dict[str, SavedTask], entries: Sequence[Entry]
) -> Iterator[Task]:
    """After a layer's task, the watched operators' outputs show whether it overwrote them."""
    own = _message(task, "output", _blacklisted(task, entries))
    if any(task.name in entry.watcher_nodes for entry in entries):
        yield own
    covering = (entry for entry in entries if not entry.layer or task.name in entry.layer)
    for name in dict.fromkeys(name for entry in covering for name in entry.watcher_nodes):
        if name != task.name and (watched := by_name.get(name)):
            outputs = _message(watched, "output", _blacklisted(watched, entries)).output
            yield replace(own, op=Op(op_name=f"{task.name}_To_{name}", op_type=task.type), output=outputs)


def debug_message(stream_id: int, task_id: int, pointer_cell: int) -> Task:
    record = Output(
        data_type=_UINT8,
        format=FORMAT_ND,
        shape=_shape([RECORD_SIZE]),
        size=RECORD_SIZE,
        address=pointer_cell,
        original_name=OVERFLOW_NAME,
        original_output_data_type=_UINT8,
        original_output_format=FORMAT_ND,
    )
    op = Op(op_name=OVERFLOW_NAME, op_type=OVERFLOW_TYPE)
    return Task(task_id=task_id, stream_id=stream_id, op=op, output=(record,))
