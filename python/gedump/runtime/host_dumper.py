"""The device's side of a dump: it follows a loaded `OpMappingInfo`, and writes one task's files."""

from __future__ import annotations

import errno
import hashlib
import math
import os
import threading
import time
from collections.abc import Callable, Sequence
from typing import Any

from gedump.config.rules import local_path
from gedump.config.steps import has_step, parse_steps
from gedump.errors import DeviceError, FileError
from gedump.formats.container import Contents, Layout, OriginalOp, Role, Tensor, write_container
from gedump.formats.dtypes import dtype_name, dtype_named, format_name
from gedump.formats.files import make_private_folder, write_file
from gedump.formats.mapping import append_mapping
from gedump.formats.names import MAX_NAME_SIZE, OVERFLOW_TYPE, escape
from gedump.formats.op_mapping import POINTER_ADDRESS, RAW_ADDRESS, Input, Op, OpMappingInfo, Output, Task
from gedump.formats.statistics_csv import Row, statistics_text
from gedump.formats.stats import stats_of
from gedump.runtime.host_memory import HostMemory


class _Clock:
    """Epoch microseconds that never repeat or go back, since readers take them for the order of execution."""

    def __init__(self) -> None:
        self._lock, self._latest = threading.Lock(), 0

    def now(self) -> int:
        with self._lock:
            self._latest = max(self._latest + 1, time.time_ns() // 1000)
            return self._latest


_clock = _Clock()


class LoadedMapping:
    def __init__(self, mapping: OpMappingInfo, memory: HostMemory, statistics: Sequence[str]) -> None:
        self.mapping, self.memory, self.statistics = mapping, memory, tuple(statistics)
        self.steps = parse_steps(mapping.dump_step)
        levels = [escape(mapping.model_name or ""), "" if mapping.model_id is None else str(mapping.model_id)]
        self.folder = os.path.abspath(os.path.join(local_path(mapping.dump_path), *levels))
        is_debug = (task for task in mapping.task if task.op and task.op.op_type == OVERFLOW_TYPE)
        self.debug_task = next(is_debug, None)

    def _step(self) -> int | None:
        mapping = self.mapping
        if mapping.step_id_addr is None:
            return None
        cells = (mapping.step_id_addr, mapping.iterations_per_loop_addr, mapping.loop_cond_addr)
        step, iterations, condition = (0 if addr is None else self.memory.read_u64(addr) for addr in cells)
        return (step * (iterations + 1) + condition) % (1 << 64)

    def dump(self, task: Task, named_after: Task | None = None) -> None:
        """Writes nothing for a step that is filtered out, or for a task without bytes."""
        step = self._step()
        if task.end_graph or (bool(self.steps) if step is None else not has_step(self.steps, step)):
            return
        tensors = [self._tensor("input", index, item) for index, item in enumerate(task.input)]
        tensors += [self._tensor("output", index, item) for index, item in enumerate(task.output)]
        tensors += [Tensor(role="workspace", size=item.size, address=item.data_addr) for item in task.space]
        if not any(tensor.size for tensor in tensors):
            return
        # Views, not copies: they share the buffers until the file is written.
        payloads = [
            self.memory.view(tensor.address, tensor.size if tensor.address else 0) for tensor in tensors
        ]
        folder = self.folder if step is None else os.path.join(self.folder, str(step))
        make_private_folder(folder)
        op, ids = task.op or Op(), named_after or task
        stem = f"{escape(op.op_type)}.{escape(op.op_name)}.{ids.task_id}.{ids.stream_id}"
        # An overflow record as statistics would say nothing, so it stays a record.
        if self.mapping.dump_data and task is not self.debug_task:
            rows = [
                _row(*pair) for pair in zip(tensors, payloads, strict=True) if pair[0].role != "workspace"
            ]
            text = statistics_text(rows, self.statistics).encode()
            _write_new(folder, stem, ".csv", lambda path, _: write_file(path, text, is_dump=True))
        else:
            _write_new(
                folder,
                stem,
                "",
                lambda path, now: write_container(
                    path, Contents(op_name=op.op_name, dump_time=now, tensors=tensors), payloads
                ),
            )

    def _tensor(self, role: Role, index: int, item: Input) -> Tensor:
        if item.addr_type not in (POINTER_ADDRESS, RAW_ADDRESS):
            raise DeviceError(f"address type {item.addr_type} is not supported", 207000)
        is_pointer = item.addr_type == POINTER_ADDRESS and item.address
        original = origin_format = None
        if isinstance(item, Output) and item.original_name:
            output_index = item.original_output_index % (1 << 32)
            original = OriginalOp(item.original_name, output_index, item.original_output_data_type)
            origin_format = format_name(item.original_output_format)
        shape, origin_shape = (message.dim if message else () for message in (item.shape, item.origin_shape))
        return Tensor(
            role=role,
            index=index,
            dtype=dtype_name(item.data_type),
            layout=Layout(
                format_name(item.format), shape, origin_shape, origin_format, item.format >> 8 & 0xFFFF
            ),
            size=item.size,
            address=self.memory.read_u64(item.address) if is_pointer else item.address,
            original_op=original,
        )


def _write_new(folder: str, stem: str, extension: str, write: Callable[[str, int], None]) -> None:
    while True:
        now = _clock.now()
        name = f"{stem}.{now}{extension}"
        if len(os.fsencode(name)) > MAX_NAME_SIZE:
            digest = hashlib.blake2b(os.fsencode(os.path.join(folder, name)), digest_size=8).digest()
            alias = str(int.from_bytes(digest, "little"))
            append_mapping(folder, alias, name)
            name = alias
        try:
            return write(os.path.join(folder, name), now)
        except FileError as error:
            # Another process took this microsecond.
            if error.errno != errno.EEXIST:
                raise


def _row(tensor: Tensor, payload: Any) -> Row:
    row = Row(
        role="input" if tensor.role == "input" else "output",
        index=tensor.index,
        size=tensor.size,
        dtype=tensor.dtype,
        format=tensor.format,
        shape=tensor.shape,
    )
    bits = dtype_named(tensor.dtype).bits
    if bits < 8 or not payload.size:
        return row
    stats = stats_of(payload[: math.prod(tensor.shape) * bits // 8], tensor.dtype)
    row.count, row.nan, row.neg_inf, row.pos_inf = stats.count, stats.nan, stats.neg_inf, stats.pos_inf
    infinities = [math.inf] * bool(stats.pos_inf) + [-math.inf] * bool(stats.neg_inf)
    extremes = infinities + ([stats.min, stats.max] if stats.min <= stats.max else [])
    row.min, row.max = min(extremes, default=math.nan), max(extremes, default=math.nan)
    row.mean = math.nan if stats.nan else (stats.sum + sum(infinities)) / max(stats.count, 1)
    row.l2_norm = math.nan if stats.nan else math.inf if infinities else math.sqrt(stats.squares)
    return row
