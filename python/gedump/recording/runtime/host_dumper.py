"""The device's side of a dump: it follows a loaded `OpMappingInfo`, and writes one task's files."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence

from gedump.errors import DeviceError
from gedump.formats.cann.op_mapping import (
    POINTER_ADDRESS,
    RAW_ADDRESS,
    Input,
    Op,
    OpMappingInfo,
    Output,
    Task,
)
from gedump.formats.cann.writer import write_operator
from gedump.formats.names import OVERFLOW_TYPE, Name, escape
from gedump.recording.config.rules import local_path
from gedump.recording.config.steps import has_step, parse_steps
from gedump.recording.runtime.host_memory import HostMemory
from gedump.records.dtypes import dtype_name, format_name
from gedump.records.tensor import Layout, OriginalOp, Role, Tensor


class LoadedMapping:
    def __init__(
        self,
        mapping: OpMappingInfo,
        memory: HostMemory,
        statistics: Sequence[str],
        output_names: Mapping[str, Sequence[str]],
    ) -> None:
        self.mapping, self.memory, self.statistics = mapping, memory, tuple(statistics)
        self.output_names = output_names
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
        op, ids = task.op or Op(), named_after or task
        # An overflow record as statistics would say nothing, so it stays a record.
        as_statistics = self.mapping.dump_data and task is not self.debug_task
        write_operator(
            folder,
            Name("data", op.op_type, op.op_name, ids.task_id, ids.stream_id),
            tensors,
            payloads,
            statistics=self.statistics if as_statistics else None,
            output_names=self.output_names.get(op.op_name, ()),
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
