"""Each thread's device and context. The application's streams and models work only in its own context."""

from __future__ import annotations

import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from ctypes import byref, c_int32, c_void_p
from typing import Any, NamedTuple

from gedump.recording.runtime.acl_library import AclLibrary


class Context(NamedTuple):
    handle: int
    device_id: int


def torch_npu() -> Any:
    return sys.modules["torch"].npu if "torch_npu" in sys.modules and "torch" in sys.modules else None


class Contexts:
    def __init__(self, library: AclLibrary) -> None:
        self._library = library
        self._taken: list[Context] = []
        """One for each reference to a device that we hold."""
        self._replaced = threading.local()
        self.last_seen: dict[int, Context] = {}
        """By device."""

    def current(self) -> Context | None:
        handle, device = c_void_p(), c_int32()
        if not self._library.attempt("aclrtGetDevice", byref(device)):
            return None
        self._library.attempt("aclrtGetCurrentContext", byref(handle))
        context = self.last_seen[device.value] = Context(handle.value or 0, device.value)
        return context

    def _enter(self, context: Context | None) -> bool:
        return context is not None and self._library.attempt("aclrtSetCurrentContext", context.handle)

    def _take(self, device_id: int) -> None:
        self._library.call("aclrtSetDevice", device_id)
        self._taken.append(self.current() or Context(0, device_id))

    def set_device(self, device_id: int) -> None:
        # torch_npu caches each thread's device, and would not notice a change behind its back.
        if npu := torch_npu():
            npu.set_device(device_id)
            self.current()
            return
        previous = self.current()
        if previous not in self._taken:
            self._replaced.context = previous
        self._take(device_id)
        if previous and previous.device_id == device_id:
            self._enter(previous)

    @contextmanager
    def inside(self, context: Context | None) -> Iterator[None]:
        """If the context has been destroyed, the default one of its device stands in."""
        previous = self.current()
        if context in (None, previous):
            yield
            return
        try:
            if context and not self._enter(context):
                self._take(context.device_id)
            yield
        finally:
            self._enter(previous)

    def release(self) -> None:
        """A reset leaves the thread without a context, so it gets back the one that was not ours."""
        if not self._taken:
            return
        own = self.current()
        replaced = getattr(self._replaced, "context", None) if own in self._taken else None
        while self._taken:
            self._library.attempt("aclrtResetDevice", self._taken.pop().device_id)
        # If the device stays open for another user, so does its default context.
        if not self._enter(replaced):
            self._enter(own)
