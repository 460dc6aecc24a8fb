"""How the manager calls a runtime."""

from __future__ import annotations

import logging
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from typing import TypeAlias

from gedump.errors import Status, StatusError
from gedump.recording.runtime.acl import AclRuntime
from gedump.recording.runtime.protocol import Runtime

log = logging.getLogger("gedump")
WayBack: TypeAlias = Callable[[], AbstractContextManager[None]]


@contextmanager
def device_calls(purpose: str) -> Iterator[None]:
    try:
        yield
    except StatusError:
        raise
    except Exception as error:
        raise StatusError(f"cannot {purpose}: {error}", Status.RT_FAILED) from error


@contextmanager
def only_logged(purpose: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        log.warning("cannot %s: %s", purpose, error)


def way_back(runtime: Runtime) -> WayBack:
    """What was set up in one place is undone there, whichever thread does it. For CANN, that is a context."""
    if isinstance(runtime, AclRuntime):
        return runtime.way_back()
    return partial(_on_device, runtime, runtime.get_device())


@contextmanager
def _on_device(runtime: Runtime, device_id: int) -> Iterator[None]:
    previous = runtime.get_device()
    if previous != device_id:
        runtime.set_device(device_id)
    try:
        yield
    finally:
        if previous != device_id:
            runtime.set_device(previous)


class Allocations:
    """Device buffers. One that cannot be freed is kept for the next `free_all`."""

    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._live: list[int] = []

    def new(self, size: int, policy: int = 0) -> int:
        self._live.append(self._runtime.malloc(size, policy))
        return self._live[-1]

    def holding(self, data: bytes, policy: int = 0) -> int:
        addr = self.new(len(data), policy)
        try:
            self._runtime.write(addr, data)
        except BaseException:
            self.free(addr)
            raise
        return addr

    def free(self, *addresses: int) -> None:
        for addr in addresses:
            if addr in self._live:
                with only_logged(f"free the buffer at {addr:#x}"):
                    self._runtime.free(addr)
                    self._live.remove(addr)

    def free_all(self) -> None:
        self.free(*reversed(self._live))
