"""The data part: saves tasks, and loads the message that tells the device to dump them."""

from __future__ import annotations

from gedump.errors import ArgumentError, StatusError
from gedump.formats.cann.op_mapping import LOAD, UNLOAD, OpMappingInfo, Task
from gedump.recording.config.dump_config import DumpConfig
from gedump.recording.manager.calls import Allocations, WayBack, device_calls, way_back
from gedump.recording.manager.messages import task_messages
from gedump.recording.manager.tasks import SavedTask
from gedump.recording.runtime.protocol import Runtime
from gedump.recording.runtime.records import ModelDumpInfo


class DataDump:
    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._buffers = Allocations(runtime)
        self.tasks: list[tuple[SavedTask, bool]] = []
        """Each with whether it is watched for overflow."""
        self.step = 0
        self._step_cell = 0
        self._loaded: tuple[WayBack, int, bytes] | None = None
        """Where the message was loaded, its buffer, and the message that undoes it."""

    def load(self, config: DumpConfig, model: ModelDumpInfo, debug_task: Task | None) -> None:
        settings, model_name = config.settings, model.model_name or ""
        tasks = (
            *task_messages(self.tasks, settings, config.entries(model_name)),
            *filter(None, [debug_task]),
        )
        if not tasks:
            return
        self.unload()
        with device_calls("load the dump message"):
            back = way_back(self._runtime)
            if not model.step_id_addr:
                self._step_cell = self._buffers.holding(self.step.to_bytes(8, "little"))
            mapping = OpMappingInfo(
                dump_path=f"{config.run_path}{model.device_id}/",
                model_name=model_name,
                model_id=model.model_id,
                step_id_addr=model.step_id_addr or self._step_cell,
                iterations_per_loop_addr=model.iterations_per_loop_addr or None,
                loop_cond_addr=model.loop_cond_addr or None,
                flag=LOAD,
                task=tasks,
                dump_step=settings.dump_step,
                dump_data=int(settings.dump_data == "stats"),
            )
            ids = tuple(Task(task_id=task.task_id, stream_id=task.stream_id) for task in tasks)
            message, undo = map(
                _serialized, (mapping, OpMappingInfo(model_id=model.model_id, flag=UNLOAD, task=ids))
            )
            buffer = self._buffers.holding(message)
            try:
                self._runtime.load_dump_info(buffer, len(message), settings.dump_stats or ())
            except BaseException:
                self._buffers.free(buffer)
                raise
            self._loaded = back, buffer, undo

    def unload(self) -> None:
        """The device reads our buffers until it is told to stop, so they stay if that fails."""
        if self._loaded:
            back, buffer, undo = self._loaded
            # The undoing message is the shorter one, so unloading needs no new memory.
            with device_calls("unload the dump message"), back():
                self._runtime.write(buffer, undo)
                self._runtime.load_dump_info(buffer, len(undo))
                self._loaded = None
                self._buffers.free_all()
        else:
            self._buffers.free_all()
        self._step_cell = 0

    def next_step(self) -> int:
        if self._loaded and self._step_cell:
            back, _, _ = self._loaded
            with device_calls("advance the step"), back():
                self._runtime.write(self._step_cell, (self.step + 1).to_bytes(8, "little"))
        self.step += 1
        return self.step


def _serialized(mapping: OpMappingInfo) -> bytes:
    try:
        return mapping.to_bytes()
    except (ArgumentError, OverflowError, TypeError, UnicodeError) as error:
        raise StatusError(f"the model's dump message cannot be serialized: {error}") from None
