"""The overflow part: registers a model for overflow detection."""

from __future__ import annotations

from gedump.errors import StatusError
from gedump.formats.cann.op_mapping import Task
from gedump.formats.cann.overflow_record import RECORD_SIZE
from gedump.recording.manager.calls import Allocations, device_calls, on_device, only_logged
from gedump.recording.manager.messages import debug_message
from gedump.recording.runtime.protocol import Runtime

_CORE_AND_ATOMIC = 3
_HIGH_BANDWIDTH = 0x1000


class OverflowDump:
    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._buffers = Allocations(runtime)
        self._registered: tuple[int, int, int, int] | None = None
        """The device, the model's handle, the record's buffer, and the cell that points to it."""
        self.debug_task: Task | None = None

    def register(self, model_handle: int | None) -> None:
        if not model_handle:
            raise StatusError("overflow dump needs the model's rt_model_handle, which is null")
        buffer = cell = 0
        with device_calls("register for overflow detection"):
            try:
                device = self._runtime.get_device()
                buffer = self._buffers.new(RECORD_SIZE)
                cell = self._buffers.holding(buffer.to_bytes(8, "little"), _HIGH_BANDWIDTH)
                # The runtime gets the buffer, and the dump message the cell.
                stream_id, task_id = self._runtime.debug_register(model_handle, _CORE_AND_ATOMIC, buffer)
            except BaseException:
                self._buffers.free(buffer, cell)
                raise
        self._registered = device, model_handle, buffer, cell
        self.debug_task = debug_message(stream_id, task_id, cell)

    def unregister(self) -> None:
        """A refusal is only a warning: it usually means that the model is already gone."""
        registered, self._registered, self.debug_task = self._registered, None, None
        if registered:
            device, model_handle, buffer, cell = registered
            with only_logged("end overflow detection"), on_device(self._runtime, device):
                self._runtime.debug_unregister(model_handle)
            self._buffers.free(buffer, cell)
        self._buffers.free_all()
