"""Follows CANN's own switches for dumps and for the profiler."""

from __future__ import annotations

import atexit
import ctypes
from collections.abc import Callable

from gedump._core import profiler_callback
from gedump.recording.runtime.acl_library import REGISTER_DUMP_SWITCH, AclLibrary, SwitchCallback

# CANN keeps one pair of dump callbacks for each number, so the graph engine's 48 would displace the engine's.
CONFIG_MODULE, SERVER_MODULE = (int.from_bytes(name, "big") for name in (b"gedu", b"geds"))
# The profiler keeps any number of callbacks for a module, and tells each module what concerns it.
_GRAPH_ENGINE = 45
# CANN may still be inside a callback that was replaced, so none is ever freed.
_callbacks: list[object] = []


def follow_dump_switch(
    library: AclLibrary, module: int, enable: Callable[[bytes, int], None], disable: Callable[[], None]
) -> None:
    """`aclInit`, `aclmdlSetDump` and `aclmdlFinalizeDump` move it.

    `enable` gets a config's text, which may be empty, and the switch's bits. It hears the present state
    at once.
    """

    def on_enable(switch: int, text: int | None, size: int) -> int:
        enable(ctypes.string_at(text, size) if text and size > 0 else b"", switch)
        return 0

    def on_disable(*_: object) -> int:
        disable()
        return 0

    _callbacks.append(pair := (SwitchCallback(on_enable), SwitchCallback(on_disable)))
    library.call(REGISTER_DUMP_SWITCH, module, *pair)
    # Nothing can be unregistered, and CANN may call after Python has ended. So a harmless C function follows.
    idle = ctypes.CDLL(None).sched_yield
    atexit.register(library.raw, REGISTER_DUMP_SWITCH, module, idle, idle)


def follow_profiler_switch(library: AclLibrary) -> None:
    """`gedump._core.profiler_switch` then gives its state."""
    library.call("MsprofRegisterCallback", _GRAPH_ENGINE, profiler_callback())
