"""The profiling part: records of a model's load and of its tasks, for a subscriber."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator
from typing import Any

import msgspec

from gedump._core import profiler_switch
from gedump.recording.manager.calls import only_logged
from gedump.recording.manager.tasks import SavedTask
from gedump.recording.runtime.records import ANY_ID, ModelDumpInfo

_MODEL_LEVEL, _NODE_LEVEL = 15000, 10000
_TENSORS_PER_RECORD, _MAX_DIMS, _NAMES_PER_RECORD = 5, 8, 8
_LOAD_BITS = 1 << 63
_TASK_BITS = 0x2 | 0x800 | 1 << 31
"""The two levels of task times, and the details of operators."""
_ENGINES = {
    **dict.fromkeys((0, 26, 44, 47, 48, 50), "AI_CORE"),
    5: "AI_CPU",
    39: "AIV",
    40: "AIV",
    30: "DSA",
    6: "HCCL",
}


class ProfilingRecord(msgspec.Struct, frozen=True):
    """`level` and `type` are the numbers that CANN's profiler has for `kind`."""

    kind: str
    level: int
    type: int
    fields: dict[str, Any]


class Profiler(msgspec.Struct, frozen=True):
    subscriber: Callable[[ProfilingRecord], object]
    model_load: bool
    tasks: bool
    commands: int = msgspec.field(default_factory=lambda: profiler_switch()[0])
    """How often CANN's profiler had started or stopped when the subscriber came."""

    def _is_on(self, asked: bool, needed_bits: int) -> bool:
        """CANN's profiler decides while it runs, and after its next stop."""
        commands, bits = profiler_switch()
        return bool(bits & needed_bits) if bits or commands != self.commands else asked

    def _send(self, records: Iterator[ProfilingRecord]) -> None:
        # Profiling must never cost a model its load.
        with only_logged("report to the profiler"):
            for record in records:
                self.subscriber(record)

    def report_load(self, model: ModelDumpInfo, is_end: bool) -> None:
        if self._is_on(self.model_load, _LOAD_BITS):
            self._send(_load_records(model, is_end))

    def report_task(self, task: SavedTask, model: ModelDumpInfo) -> None:
        if self._is_on(self.tasks, _TASK_BITS) and task.info.task_type in _ENGINES:
            self._send(_task_records(task, model))


def _load_records(model: ModelDumpInfo, is_end: bool) -> Iterator[ProfilingRecord]:
    if is_end:
        fields = {"graph_id": ANY_ID, "model_name": model.model_name or "", "model_id": model.model_id}
        yield ProfilingRecord("graph_id_map", _MODEL_LEVEL, 0, fields)
    yield ProfilingRecord(
        "model_load", _MODEL_LEVEL, 2, {"model_id": model.model_id, "time": time.monotonic_ns()}
    )


def _task_records(task: SavedTask, model: ModelDumpInfo) -> Iterator[ProfilingRecord]:
    info = task.info

    def record(kind: str, number: int, **fields: object) -> ProfilingRecord:
        return ProfilingRecord(
            kind, _NODE_LEVEL, number, {"op_name": task.name, "model_id": model.model_id} | fields
        )

    yield record(
        "basic_info", 0, op_type=task.type, engine=_ENGINES[info.task_type], block_dim=info.block_dim
    )
    tensors = [
        {
            "role": role,
            "data_type": tensor.data_type,
            "format": tensor.format,
            "shape": tensor.shape_dims[:_MAX_DIMS],
        }
        for role, arguments in (("input", task.inputs), ("output", task.outputs))
        for tensor in (argument.tensor for argument in arguments)
    ]
    for start in range(0, len(tensors), _TENSORS_PER_RECORD):
        yield record("tensor_info", 1, tensors=tensors[start : start + _TENSORS_PER_RECORD])
    sizes = {part: getattr(info, f"{part}_mem_size") for part in ("input", "output", "workspace", "weight")}
    names = list(filter(None, (info.original_op_names or "").split(";")))
    for start in range(0, len(names), _NAMES_PER_RECORD):
        original_names = names[start : start + _NAMES_PER_RECORD]
        yield record(
            "fusion_info", 2, original_names=original_names, memory=sizes | {"total": sum(sizes.values())}
        )
    if info.launch_begin:
        yield record("launch", 5, begin=info.launch_begin, end=time.monotonic_ns())
