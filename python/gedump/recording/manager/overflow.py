"""The overflow part: registers a model for overflow detection."""

from __future__ import annotations

from typing import NamedTuple

from gedump.errors import DeviceError, StatusError
from gedump.formats.cann.op_mapping import Task
from gedump.formats.cann.overflow_record import RECORD_SIZE
from gedump.recording.manager.calls import Allocations, WayBack, device_calls, log, only_logged, way_back
from gedump.recording.manager.messages import debug_message
from gedump.recording.runtime.protocol import Runtime

_CORE_AND_ATOMIC = 3
_HIGH_BANDWIDTH = 0x1000
_NOT_REGISTERED = (107017, 507030)
"""The model is gone, or it is no longer watched."""


class _Registration(NamedTuple):
    way_back: WayBack
    model_handle: int
    buffer: int
    cell: int
    """It points to the buffer."""


class OverflowDump:
    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._buffers = Allocations(runtime)
        self._registered: list[_Registration] = []
        self.debug_task: Task | None = None

    def register(self, model_handle: int | None) -> None:
        if not model_handle:
            raise StatusError("overflow dump needs the model's rt_model_handle, which is null")
        buffer = cell = 0
        with device_calls("register for overflow detection"):
            try:
                back = way_back(self._runtime)
                buffer = self._buffers.new(RECORD_SIZE)
                cell = self._buffers.holding(buffer.to_bytes(8, "little"), _HIGH_BANDWIDTH)
                # The runtime gets the buffer, and the dump message the cell.
                stream_id, task_id = self._runtime.debug_register(model_handle, _CORE_AND_ATOMIC, buffer)
            except BaseException:
                self._buffers.free(buffer, cell)
                raise
        self._registered.append(_Registration(back, model_handle, buffer, cell))
        self.debug_task = debug_message(stream_id, task_id, cell)

    def unregister(self) -> None:
        """The device may write to a buffer that is still registered, so that stays for the next call."""
        self.debug_task = None
        for registration in list(self._registered):
            with only_logged("end overflow detection"), registration.way_back():
                self._end(registration.model_handle)
                self._registered.remove(registration)
                self._buffers.free(registration.buffer, registration.cell)
        if not self._registered:
            self._buffers.free_all()

    def _end(self, model_handle: int) -> None:
        try:
            self._runtime.debug_unregister(model_handle)
        except DeviceError as error:
            if error.code not in _NOT_REGISTERED:
                raise
            log.debug("overflow detection had already ended: %s", error)
