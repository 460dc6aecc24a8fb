"""`ModelDumpManager`: one model's dumps, from its load to its unload."""

from __future__ import annotations

from collections.abc import Callable
from typing import NoReturn

from gedump.recording.config.dump_config import DumpConfig
from gedump.recording.manager.calls import log, only_logged
from gedump.recording.manager.data import DataDump
from gedump.recording.manager.exception import ExceptionRecords
from gedump.recording.manager.overflow import OverflowDump
from gedump.recording.manager.process import ConfigSource, as_config, process
from gedump.recording.manager.profiling import Profiler, ProfilingRecord
from gedump.recording.manager.selection import OperatorChoice
from gedump.recording.manager.tasks import save_task
from gedump.recording.runtime.acl import AclRuntime
from gedump.recording.runtime.protocol import Runtime
from gedump.recording.runtime.records import ModelDumpInfo, Om2TaskInfo, OpDescInfo, OpDescInfoId


class ModelDumpManager:
    """Call `set_model_dump_info`, then `add_om2_task_info` for each task in order, then `dispatch_dump_info`.

    Without a config of its own it reads the process-wide one afresh on each call. A failed call raises
    `StatusError`. One thread at a time may use a manager.
    """

    def __init__(
        self, model_id: int, *, config: ConfigSource | None = None, runtime: Runtime | None = None
    ) -> None:
        own = None if config is None else as_config(config)
        self.model_id = model_id
        self.runtime = runtime or process.runtime()
        # The parts never refer back to the manager, so that dropping it clears it at once.
        self._config: Callable[[], DumpConfig] = (lambda: own) if own else process.config
        self._model = ModelDumpInfo(model_id)
        self._selection = OperatorChoice()
        self._data = DataDump(self.runtime)
        self._overflow = OverflowDump(self.runtime)
        self._exceptions = ExceptionRecords(self.runtime, self._config)
        if isinstance(self.runtime, AclRuntime):
            self.runtime.managers.add(self)

    @staticmethod
    def global_init(config: ConfigSource | None = None, runtime: Runtime | None = None) -> None:
        """Resets the process-wide config to `config`, else to `enable_dump`'s, else to the environment.

        With an `AclRuntime`, the config and the profiling then follow CANN's own switches.
        """
        process.reset(config, runtime)

    @staticmethod
    def enable_dump(config: ConfigSource | None = None, *, switch: int = 0) -> None:
        """Replaces the process-wide config, unless the new one asks for nothing. Loaded models are not told.

        Without a config, bit 0x8 of `switch` asks for a normal exception dump, and 0x4 for a brief one.
        """
        process.enable(config, switch)

    @staticmethod
    def disable_dump() -> None:
        process.disable()

    @staticmethod
    def enable_profiling(
        subscriber: Callable[[ProfilingRecord], object], *, model_load: bool = True, tasks: bool = True
    ) -> None:
        process.profiler = Profiler(subscriber, model_load, tasks)

    @staticmethod
    def disable_profiling() -> None:
        process.profiler = None

    @property
    def config(self) -> DumpConfig:
        return self._config()

    def set_model_dump_info(self, model_info: ModelDumpInfo) -> None:
        if self._overflow.debug_task:
            self._data.unload()  # The loaded message points into the registration's buffers.
        self._overflow.unregister()
        self._model = model_info
        self._exceptions.device_id = model_info.device_id
        if self.config.exception_enabled:
            self._warn_of_other_device(model_info.device_id)
        if self.config.overflow_enabled:
            self._overflow.register(model_info.rt_model_handle)

    def _warn_of_other_device(self, device_id: int) -> None:
        with only_logged("ask for the thread's device"):
            if (own := self.runtime.get_device()) != device_id:
                message = (
                    "the model has device_id %d, but this thread is on device "
                    "%d; no exception file will be written"
                )
                log.warning(message, device_id, own)

    def report_model_load_begin(self) -> None:
        if profiler := process.profiler:
            profiler.report_load(self._model, is_end=False)

    def report_model_load_end(self) -> None:
        if profiler := process.profiler:
            profiler.report_load(self._model, is_end=True)

    def is_data_dump_enabled(self, op_name: str | None) -> bool:
        """The dump flag for the operator's launch. Overflow plays no part."""
        return self._selection.selects(self.config, self._model.model_name or "", op_name or "")

    def preprocess_om2_task_info(self, task_info: Om2TaskInfo) -> None:
        """Before a launch, reports its argument sizes if a brief exception dump needs them."""
        if info := task_info.l0_exception_dump_info:
            self._exceptions.report_sizes(save_task(task_info), info)

    def add_om2_task_info(self, task_info: Om2TaskInfo) -> None:
        task, config, model_name = save_task(task_info), self.config, self._model.model_name or ""
        self._exceptions.subscribe()
        if config.overflow_enabled or self._selection.selects(config, model_name, task.name):
            self._data.tasks.append((task, self._overflow.debug_task is not None))
        self._selection.advance(config, model_name, task.name)
        self._exceptions.save(task)
        if profiler := process.profiler:
            profiler.report_task(task, self._model)

    def dispatch_dump_info(self) -> None:
        """Tells the device what to dump, in place of its last message. With no task, that one stays."""
        config = self.config
        if config.data_enabled or config.overflow_enabled:
            self._data.load(config, self._model, self._overflow.debug_task)

    def next_step(self) -> int:
        """Ends a run, and returns the next step's number. A model with a `step_id_addr` counts for itself."""
        return self._data.next_step()

    def get_op_desc_info(self, op_id: OpDescInfoId) -> OpDescInfo | None:
        """The earliest task that matches."""
        return self._exceptions.describe(op_id)

    def clear(self) -> None:
        """Safe to repeat. A runtime's failure is logged, and the next call tries that step again."""
        self._data.tasks, self._data.step, self._selection = [], 0, OperatorChoice()
        self._exceptions.clear()
        with only_logged("clear the model's dumps"):
            self._data.unload()
            self._overflow.unregister()

    def __enter__(self) -> ModelDumpManager:
        return self

    def __exit__(self, *exception: object) -> None:
        self.clear()

    def __del__(self) -> None:
        if hasattr(self, "_exceptions"):
            self.clear()

    def __reduce__(self) -> NoReturn:
        raise TypeError("a ModelDumpManager owns device memory, and cannot be copied")

    def __repr__(self) -> str:
        return f"<ModelDumpManager of model {self.model_id}: {len(self._data.tasks)} tasks to dump>"
