"""`AclRuntime`: the same device calls on CANN's libraries. It has not run on an NPU."""

from __future__ import annotations

import atexit
import ctypes
import os
import threading
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from ctypes import byref, c_uint32, c_uint64, c_void_p
from functools import partial
from pathlib import Path
from typing import Any, Protocol
from weakref import WeakSet

import numpy as np
from numpy.typing import NDArray

from gedump._core import gather
from gedump.errors import DeviceError
from gedump.recording.runtime.acl_contexts import Contexts, torch_npu
from gedump.recording.runtime.acl_dump_server import DumpServer
from gedump.recording.runtime.acl_library import UNSUPPORTED, AclLibrary, ExceptionCallback
from gedump.recording.runtime.failures import Subscribers
from gedump.recording.runtime.launches import remember_device
from gedump.recording.runtime.protocol import INVALID_PARAMETER, FailureCallback, TaskFailure

_TO_DEVICE, _TO_HOST = 1, 2
_ALREADY_INITIALIZED = 100002
_LOWEST_ADDRESS = 1 << 16
_MAX_WIDTH, _MAX_HEIGHT = 5_000_000, 5_242_880
# CANN may still be inside a callback after it was unregistered, so none is ever freed.
_callbacks: list[object] = []


class _User(Protocol):
    def clear(self) -> None: ...


class _ExtInfo(ctypes.Structure):
    _fields_ = (("words", c_void_p), ("index", c_uint32))


def _address(array: NDArray[Any]) -> int:
    """`array.ctypes` imports a module, which fails while Python shuts down."""
    return int(array.__array_interface__["data"][0])


def _check_range(addr: int, size: int) -> None:
    # ctypes wraps a number that does not fit, which would name some other memory.
    if not 0 <= addr <= addr + size <= 1 << 64:
        raise DeviceError(f"{size} bytes at {addr:#x} are outside the address space")


class AclRuntime:
    """Loads CANN on first use. Beside torch_npu, it leaves start-up, shutdown and the device to that.

    Copies do not wait for running kernels; call `synchronize` first unless the device has failed.
    """

    def __init__(
        self, device_id: int | None = None, *, library_dir: str | os.PathLike[str] | None = None
    ) -> None:
        self._first_device = device_id
        self._library_dir = Path(library_dir) if library_dir else None
        self._lock = threading.RLock()
        self._loaded: AclLibrary | None = None
        self._initialized = False
        self._contexts: Contexts
        self._server: DumpServer | None = None
        self._subscribers = Subscribers()
        self.managers: WeakSet[_User] = WeakSet()
        """`close` clears them, while their buffers still exist."""
        self._unregister: Callable[[], object] | None = None

    def library(self) -> AclLibrary:
        with self._lock:
            if not self._loaded:
                # torch_npu must initialize first, or its own config is lost.
                if npu := torch_npu():
                    npu.init()
                library = AclLibrary(self._library_dir)
                if not npu:
                    # CANN may abort on a null path, and treats an empty one as none.
                    library.call("aclInit", b"", tolerate=_ALREADY_INITIALIZED)
                self._loaded, self._initialized, self._contexts = library, not npu, Contexts(library)
                if self._first_device is not None:
                    try:
                        self.set_device(self._first_device)
                    except DeviceError:
                        self.close()  # The next call must not go on with another device.
                        raise
            return self._loaded

    def _acl(self) -> AclLibrary:
        """The library, with a device on the calling thread."""
        self.get_device()
        return self.library()

    def get_device(self) -> int:
        self.library()
        if context := self._contexts.current():
            return context.device_id
        self.set_device(device_id := self._first_device or 0)
        return device_id

    def set_device(self, device_id: int) -> None:
        self.library()
        self._contexts.set_device(device_id)
        remember_device(device_id)

    def way_back(self) -> Callable[[], AbstractContextManager[None]]:
        """The result puts any thread in this thread's present context, for the length of a `with` block."""
        self.get_device()
        return partial(self._contexts.inside, self._contexts.current())

    @property
    def soc_name(self) -> str:
        return (self._acl().raw("aclrtGetSocName") or b"").decode(errors="replace")

    def synchronize(self) -> None:
        library = self._acl()
        # torch_npu queues operators on the host, where ACL does not see them.
        if npu := torch_npu():
            npu.synchronize()
        else:
            library.call("aclrtSynchronizeDevice")

    def malloc(self, size: int, policy: int = 0) -> int:
        _check_range(0, size)
        addr = c_void_p()
        self._acl().call("aclrtMalloc", byref(addr), size, policy)
        return addr.value or 0

    def free(self, addr: int) -> None:
        self._acl().call("aclrtFree", addr)

    def read(self, addr: int, size: int) -> bytes:
        _check_range(addr, size)
        out = ctypes.create_string_buffer(size)
        self._acl().call("aclrtMemcpy", out, size, addr, size, _TO_HOST)
        return out.raw

    def write(self, addr: int, data: Any) -> None:
        source = np.frombuffer(data, np.uint8)
        _check_range(addr, source.size)
        self._acl().call("aclrtMemcpy", addr, source.size, _address(source), source.size, _TO_DEVICE)

    def read_strided(self, addr: int, block_count: int, block_len: int, src_stride: int) -> NDArray[Any]:
        if not block_count or not block_len:
            return np.empty(0, np.uint8)
        _check_range(addr, span := (block_count - 1) * src_stride + block_len)
        # A 2-D copy cannot overlap its rows.
        if src_stride <= block_len or block_count == 1:
            return gather(self.read(addr, span), block_count, block_len, src_stride)
        library, out = self._acl(), np.empty((block_count, block_len), np.uint8)
        try:
            for column in range(0, block_len, _MAX_WIDTH):
                for row in range(0, block_count, _MAX_HEIGHT):
                    part = out[row : row + _MAX_HEIGHT, column : column + _MAX_WIDTH]
                    source, (height, width) = addr + row * src_stride + column, part.shape
                    library.call(
                        "aclrtMemcpy2d",
                        _address(part),
                        block_len,
                        source,
                        src_stride,
                        width,
                        height,
                        _TO_HOST,
                    )
        except DeviceError as error:
            if error.code != UNSUPPORTED:
                raise
            for row in range(block_count):
                out[row] = np.frombuffer(self.read(addr + row * src_stride, block_len), np.uint8)
        return out.reshape(-1)

    def load_dump_info(self, addr: int, size: int, statistics: Sequence[str] = ()) -> None:
        library = self._acl()
        with self._lock:
            self._server = self._server or DumpServer(library)
            self._server.hold()
        library.call("rtDatadumpInfoLoad", addr, size)

    def debug_register(self, model_handle: int, mode: int, addr: int) -> tuple[int, int]:
        # CANN follows the handle as a pointer.
        if not _LOWEST_ADDRESS <= model_handle < 1 << 64:
            message = f"a device needs the handle of a loaded model, and {model_handle} is none"
            raise DeviceError(message, INVALID_PARAMETER)
        stream_id, task_id = c_uint32(), c_uint32()
        self._acl().call("rtDebugRegister", model_handle, mode, addr, byref(stream_id), byref(task_id))
        return stream_id.value, task_id.value

    def debug_unregister(self, model_handle: int) -> None:
        self._acl().call("rtDebugUnRegister", model_handle)

    def report_argument_sizes(self, words: Sequence[int]) -> None:
        library, index, count = self._acl(), c_uint32(), len(words) + 2
        if not (space := library.raw("AdumpGetSizeInfoAddr", count, byref(index))):
            raise DeviceError(f"CANN has no room for {count} size words")
        (c_uint64 * count).from_address(space)[:] = [index.value, len(words), *words]
        library.call("rtSetExceptionExtInfo", byref(_ExtInfo(space, index.value)))

    def on_task_failure(self, callback: FailureCallback) -> Callable[[], None]:
        library = self._acl()
        with self._lock:
            if not self._unregister:
                self._unregister = self._register(library)
                # CANN would call into a Python that has ended.
                atexit.register(self._unregister)
        return self._subscribers.add(callback)

    def _register(self, library: AclLibrary) -> Callable[[], object]:
        """Not through `aclrtSetExceptionInfoCallback`, whose one slot another library may hold."""
        _callbacks.append(callback := ExceptionCallback(lambda info: self._on_failure(library, info)))
        if library.has("aclrtExceptionInfoCallbackRegister"):
            library.call("aclrtExceptionInfoCallbackRegister", callback)
            return partial(library.attempt, "aclrtExceptionInfoCallbackUnregister", callback)
        name = f"gedump{len(_callbacks)}".encode()
        library.call("rtRegTaskFailCallbackByModule", name, ctypes.cast(callback, c_void_p))
        return partial(library.attempt, "rtRegTaskFailCallbackByModule", name, None)

    def _on_failure(self, library: AclLibrary, info: int | None) -> None:
        if self._loaded is not library:
            return  # CANN had begun to call when `close` ran.
        device, stream, task, code = (
            library.raw(f"aclrtGet{field}FromExceptionInfo", info)
            for field in ("DeviceId", "StreamId", "TaskId", "ErrorCode")
        )
        # The thread is CANN's or the application's, so a context that it has is put back.
        with self._contexts.inside(self._contexts.last_seen.get(device)):
            self._subscribers.announce(
                TaskFailure(device_id=device, stream_id=stream, task_id=task, error_code=code)
            )

    def close(self) -> None:
        """Clears its managers, and gives back the references that it took. Some may be gone already."""
        for manager in list(self.managers):
            manager.clear()
        with self._lock:
            if not (library := self._loaded):
                return
            if self._unregister:
                atexit.unregister(self._unregister)
                self._unregister()
            self._contexts.release()
            if self._server:
                self._server.release()
            # `aclFinalize` would tear CANN down under its other users.
            if self._initialized:
                library.attempt("aclFinalizeReference", None)
            self._loaded = self._server = self._unregister = None

    def __enter__(self) -> AclRuntime:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<AclRuntime, {'loaded' if self._loaded else 'not loaded yet'}>"
