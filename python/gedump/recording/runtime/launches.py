"""`LaunchManager`: a bounded record of each device's kernel launches."""

from __future__ import annotations

import copy
import itertools
import os
import threading
from collections import OrderedDict, deque
from contextlib import suppress
from typing import ClassVar

from gedump.errors import ArgumentError
from gedump.recording.runtime.launch_records import (
    ArgsContext,
    FuncContext,
    LaunchContext,
    OpMemInfo,
    StreamInfo,
)
from gedump.recording.runtime.protocol import Memory, Runtime
from gedump.recording.runtime.replay import save_launch

HISTORY_LIMIT = 4096

_thread = threading.local()


def remember_device(device_id: int) -> None:
    """Runtimes call this, so that `LaunchManager.local()` follows the calling thread."""
    _thread.device_id = device_id


def _thread_device() -> int:
    return getattr(_thread, "device_id", 0)


class LaunchManager:
    """Thread-safe. It keeps the latest `history_limit` launches, and their ids keep rising."""

    # Reentrant, because a collected `ModelDumpManager` may call its runtime at any allocation.
    _shared_lock: ClassVar = threading.RLock()
    _managers: ClassVar[dict[int, LaunchManager]] = {}
    _streams: ClassVar[OrderedDict[tuple[int, int | None], StreamInfo]] = OrderedDict()
    _handles: ClassVar = itertools.count(1)
    _registry: ClassVar[dict[int, FuncContext | ArgsContext]] = {}

    def __init__(self, device_id: int = 0, *, history_limit: int = HISTORY_LIMIT) -> None:
        if history_limit < 1:
            raise ArgumentError("history_limit must be at least 1")
        self.device_id = device_id
        self.simt_ub_dynamic_size = 0
        self._lock = threading.RLock()
        self._contexts: deque[LaunchContext] = deque(maxlen=history_limit)
        self._history: deque[OpMemInfo] = deque(maxlen=history_limit)
        self._mem_info = OpMemInfo()
        self._is_refilled = False
        self._next_id = 0
        self._mine = threading.local()

    @classmethod
    def local(cls, runtime: Runtime | None = None) -> LaunchManager:
        """The manager of the calling thread's device: as `runtime` reports it, or else as last known."""
        if runtime:
            with suppress(OSError):
                remember_device(runtime.get_device())
        device_id = _thread_device()
        if device_id not in cls._managers:
            cls._managers.setdefault(device_id, cls(device_id))
        return cls._managers[device_id]

    @classmethod
    def register(cls, context: FuncContext | ArgsContext) -> int:
        """A process-wide handle for a function or for arguments."""
        handle = next(cls._handles)
        cls._registry[handle] = context
        return handle

    @classmethod
    def unregister(cls, handle: int) -> None:
        cls._registry.pop(handle, None)

    @classmethod
    def get_or_create_stream_info(cls, stream: int | None) -> StreamInfo:
        """Process-wide, except that each device has a default stream of its own."""
        return cls._stream_info(stream, _thread_device())

    @classmethod
    def _stream_info(cls, stream: int | None, device_id: int) -> StreamInfo:
        key = (stream, None) if stream else (0, device_id)
        with cls._shared_lock:
            if key not in cls._streams:
                if len(cls._streams) >= HISTORY_LIMIT:
                    # An entry with neither flag says nothing that a new one would not.
                    idle = (old for old, info in cls._streams.items() if not (info.binded or info.subscribed))
                    cls._streams.pop(next(idle, key), None)
                cls._streams[key] = StreamInfo()
            return cls._streams[key]

    @classmethod
    def forget_stream(cls, stream: int) -> None:
        """For a destroyed stream, whose handle may be given out again."""
        with cls._shared_lock:
            cls._streams.pop((stream, None), None)

    def create_context(
        self,
        func_handle: int | FuncContext,
        block_dim: int,
        stream: int | None,
        cfg: object,
        args: int | ArgsContext | None,
    ) -> LaunchContext | None:
        """`args` is a handle or an `ArgsContext`. An unknown handle gives `None`, and uses no id."""
        is_sink = self._stream_info(stream, self.device_id).binded
        function = self._registry.get(func_handle) if isinstance(func_handle, int) else func_handle
        arguments = self._registry.get(args) if isinstance(args, int) else args
        if not isinstance(function, FuncContext) or not isinstance(arguments, ArgsContext):
            return None
        cfg = cfg and copy.deepcopy(cfg)
        with self._lock:
            context = LaunchContext(
                self._next_id, self.device_id, function, arguments, block_dim, stream, is_sink, cfg
            )
            self._next_id += 1
            self._contexts.append(context)
            # What was archived for an earlier launch must not pass for this one's, unless it was filled in
            # again.
            if not self._is_refilled and self._history and self._history[-1] == self._mem_info:
                self._mem_info.clear()
        self._mine.context = context
        return context

    def get_context(self, launch_id: int) -> LaunchContext | None:
        """`None` for a launch that has not happened, or that the history has dropped."""
        with self._lock:
            index = launch_id - (self._next_id - len(self._contexts))
            return self._contexts[index] if 0 <= index < len(self._contexts) else None

    def get_last_context(self) -> LaunchContext | None:
        with self._lock:
            return self._contexts[-1] if self._contexts else None

    def get_current_mem_info(self) -> OpMemInfo:
        """The device's working copy, to be filled in and archived."""
        self._is_refilled = True
        return self._mem_info

    def get_mem_info_history(self) -> list[OpMemInfo]:
        with self._lock:
            return list(self._history)

    def archive_mem_info(self, mem_info: OpMemInfo | None = None) -> None:
        """Archives a copy of the current info, for the calling thread's latest launch.

        Threads that share a device pass a `mem_info` of their own instead.
        """
        with self._lock:
            archived = (mem_info or self._mem_info).copy()
            self._history.append(archived)
            self._is_refilled = False
            if context := vars(self._mine).pop("context", None):
                context.mem_info = archived

    def save_launch(self, launch_id: int, directory: str | os.PathLike[str], memory: Memory) -> str:
        """Writes the launch in the replay layout of CANN's operator tools, and returns its new folder."""
        if not (context := self.get_context(launch_id)):
            raise ArgumentError(f"launch {launch_id} of device {self.device_id} is not in the history")
        return save_launch(context, os.fspath(directory), memory)

    def clear(self) -> None:
        """Forgets this device's launches and every device's streams. Ids start again at 0."""
        with self._lock:
            self._contexts.clear()
            self._history.clear()
            self._mem_info.clear()
            self._next_id = self.simt_ub_dynamic_size = 0
            self._mine = threading.local()
        with self._shared_lock:
            self._streams.clear()

    def __repr__(self) -> str:
        return f"<LaunchManager of device {self.device_id}: {self._next_id} launches>"
