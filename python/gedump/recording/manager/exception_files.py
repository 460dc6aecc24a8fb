"""The files of a failed task: its arguments, and for an MC2 kernel its region."""

from __future__ import annotations

import errno
import os
from collections.abc import Callable, Iterator
from contextlib import suppress
from datetime import datetime, timedelta, timezone

from gedump._core import collect
from gedump.errors import FileError, FormatError
from gedump.formats.cann.container import Contents, write_container
from gedump.formats.names import EXCEPTION_FOLDER, MC2_PREFIX, escape, stamp
from gedump.recording.manager.tasks import SavedTask
from gedump.recording.runtime.protocol import Memory, TaskFailure
from gedump.recording.runtime.records import Om2L0ArgKind as Kind
from gedump.records.dtypes import dtype_name, format_name
from gedump.records.tensor import TILING_INPUT, Layout, Role, Tensor
from gedump.storage.writing import make_private_folder, write_file

_INPUT = 2
_MAX_TYPE_LENGTH = 48


def write_exception_files(root: str, memory: Memory, task: SavedTask, failure: TaskFailure) -> None:
    folder = os.path.join(root, EXCEPTION_FOLDER, str(failure.device_id))
    make_private_folder(folder)
    ids = f"{failure.stream_id}.{failure.task_id}"
    log = [f"{task.type} {task.name} failed with error {failure.error_code}. {failure.message}".strip()]
    # The region goes first: it is small, and it changes while other ranks still run.
    if region := task.info.mc2_region_addr:
        try:
            packed = collect(memory, region, exec_slots=task.info.mc2_exec_slots)
        except FormatError as error:
            log.append(f"The MC2 region was not collected: {error}")
        else:
            stem = f"{MC2_PREFIX}{escape(task.type)[:_MAX_TYPE_LENGTH] or 'MC2'}.{ids}"
            # CANN stamps this file in UTC, and the exception file in local time.
            _write_new(
                folder,
                stem,
                datetime.now(timezone.utc),
                lambda path: write_file(path, packed.data, is_dump=True),
            )
            if lost := [*packed.failed_sections, *(f"entry {entry}" for entry in packed.failed_entries)]:
                log.append(f"Unreadable in the MC2 region: {', '.join(lost)}")
    tensors, payloads = [], []
    for addr, tensor in _arguments(memory, task):
        # As in CANN, a null pointer is left out, and memory that cannot be read becomes zeros.
        if addr:
            line = f"Argument {tensor.arg_index} ({tensor.kind}): {tensor.size} bytes at {addr:#x}"
            try:
                payloads.append(memory.read(addr, tensor.size))
            except OSError:
                payloads.append(bytes(tensor.size))
                line += ", unreadable and saved as zeros"
            tensors.append(tensor)
            log.append(line)
    now, message = int(datetime.now().timestamp() * 1e6), "\n".join(log).encode(errors="replace").decode()
    contents = Contents(op_name=task.name, dump_time=now, dfx_message=message, tensors=tensors)
    _write_new(
        folder,
        f"exception_info.{ids}",
        datetime.now(),
        lambda path: write_container(path, contents, payloads),
    )


def _write_new(folder: str, stem: str, moment: datetime, write: Callable[[str], None]) -> None:
    while True:
        try:
            return write(os.path.join(folder, f"{stem}.{stamp(moment)}"))
        except FileError as error:
            if error.errno != errno.EEXIST:
                raise
            moment += timedelta(milliseconds=1)


def _pointer(memory: Memory, slot: int | None, default: int) -> int:
    if slot:
        with suppress(OSError):
            return int.from_bytes(bytes(memory.read(slot, 8)), "little")
    return default


def _arguments(memory: Memory, task: SavedTask) -> Iterator[tuple[int, Tensor]]:
    """Each argument's address and description, in the order of the payloads."""
    info = task.info
    slots = info.l0_exception_dump_info.args if info.l0_exception_dump_info else ()
    positions = {
        (slot.kind, slot.related_index if slot.kind == Kind.WORKSPACE else slot.args_offset): position
        for position, slot in enumerate(slots)
    }

    def tensors(role: Role, kind: Kind, first: int) -> Iterator[tuple[int, Tensor]]:
        for position, argument in enumerate(task.inputs if role == "input" else task.outputs, first):
            stated = argument.tensor
            shape = tuple(dim % (1 << 64) for dim in stated.shape_dims)
            origin_shape = tuple(dim % (1 << 64) for dim in stated.origin_shape)
            tensor = Tensor(
                role=role,
                dtype=dtype_name(stated.data_type),
                layout=Layout(
                    format_name(stated.format), shape, origin_shape, groups=stated.format >> 8 & 0xFFFF
                ),
                size=stated.size,
                arg_index=positions.get((kind, argument.offset), position),
                input_type=_INPUT if role == "input" else 0,
            )
            yield _pointer(memory, info.slot_address(argument.offset), stated.device_address), tensor

    yield from tensors("input", Kind.INPUT, 0)
    for position, slot in enumerate(slots):
        if slot.kind == Kind.TILING and info.args_base:
            tiling = Tensor(role="input", size=slot.value, arg_index=position, input_type=TILING_INPUT)
            yield _pointer(memory, info.args_base + slot.args_offset, 0), tiling
    yield from tensors("output", Kind.OUTPUT, len(task.inputs))
    for index, (addr, size) in enumerate(task.workspaces):
        position = positions.get((Kind.WORKSPACE, index), len(task.inputs) + len(task.outputs) + index)
        yield addr, Tensor(role="workspace", size=size, arg_index=position)
