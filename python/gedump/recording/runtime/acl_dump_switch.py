"""Follows CANN's own dump switch, which `aclInit`, `aclmdlSetDump` and `aclmdlFinalizeDump` move."""

from __future__ import annotations

import atexit
import ctypes
from collections.abc import Callable

from gedump.recording.runtime.acl_library import REGISTER_DUMP_SWITCH, AclLibrary, SwitchCallback

# CANN keeps one pair of callbacks for each number, so the graph engine's 48 would displace the engine's.
_MODULE = int.from_bytes(b"gedu", "big")
# CANN may still be inside a callback that was replaced, so none is ever freed.
_callbacks: list[object] = []


def follow_dump_switch(
    library: AclLibrary, enable: Callable[[bytes, int], None], disable: Callable[[], None]
) -> None:
    """`enable` gets a config's text, which may be empty, and the switch's bits. It hears the present state
    at once."""

    def on_enable(switch: int, text: int | None, size: int) -> int:
        enable(ctypes.string_at(text, size) if text and size > 0 else b"", switch)
        return 0

    def on_disable(*_: object) -> int:
        disable()
        return 0

    _callbacks.append(pair := (SwitchCallback(on_enable), SwitchCallback(on_disable)))
    library.call(REGISTER_DUMP_SWITCH, _MODULE, *pair)
    # Nothing can be unregistered, and CANN may call after Python has ended. So a harmless C function follows.
    idle = ctypes.CDLL(None).sched_yield
    atexit.register(library.raw, REGISTER_DUMP_SWITCH, _MODULE, idle, idle)
