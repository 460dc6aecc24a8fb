"""The device calls that recording needs."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, Protocol, TypeAlias, runtime_checkable

import msgspec

INVALID_PARAMETER = 107000
AI_CORE_TIMEOUT = 507014
AI_CORE_EXCEPTION = 507015


class TaskFailure(msgspec.Struct, frozen=True, kw_only=True):
    device_id: int
    stream_id: int
    task_id: int
    error_code: int
    message: str = ""


FailureCallback: TypeAlias = Callable[[TaskFailure], object]


class Memory(Protocol):
    def read(self, addr: int, size: int) -> bytes:
        """Raises `OSError` for a range that cannot be read."""


@runtime_checkable
class Runtime(Memory, Protocol):
    """Calls act on the calling thread's device, and fail with `DeviceError`."""

    def get_device(self) -> int: ...

    def set_device(self, device_id: int) -> None: ...

    def malloc(self, size: int, policy: int = 0) -> int: ...

    def free(self, addr: int) -> None: ...

    def write(self, addr: int, data: Any) -> None:
        """`data` is any contiguous buffer."""

    def load_dump_info(self, addr: int, size: int, statistics: Sequence[str] = ()) -> None:
        """Applies the serialized `OpMappingInfo` at `addr`. `statistics` is the config's `dump_stats`."""

    def debug_register(self, model_handle: int, mode: int, addr: int) -> tuple[int, int]:
        """Starts overflow detection into the buffer at `addr`. Returns its stream id and task id."""

    def debug_unregister(self, model_handle: int) -> None: ...

    def report_argument_sizes(self, words: Sequence[int]) -> None:
        """Describes the next launch's arguments for a brief exception dump."""

    def on_task_failure(self, callback: FailureCallback) -> Callable[[], None]:
        """Subscribes; the result unsubscribes. The callback may run on any thread."""
