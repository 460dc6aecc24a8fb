"""Runs inside each process of a job that has imported torch. It needs only Python 3.8 and its library."""

from __future__ import annotations

import atexit
import json
import os
import sys
from contextlib import suppress
from typing import Any

from .monitor import Monitor, tell
from .pulse import Pulse
from .recorders import notice_captures


class _Helpers:
    def __init__(self, torch: Any) -> None:
        import multiprocessing.util

        self._torch = torch
        tools = json.loads(os.environ.get("GEDUMP_RUN_TOOLS", "{}"))
        # `watch` writes the set-up beside its own record.
        self._pulse = Pulse(torch, wants_setup="watch" not in tools)
        self._monitor: Monitor | None = Monitor(torch, self._pulse)
        self._blocks = list(filter(None, (_enter(*tool) for tool in tools.items())))
        os.register_at_fork(after_in_child=self._begin_in_child)
        # A forked worker ends without the handlers of atexit.
        multiprocessing.util.register_after_fork(
            self, lambda own: multiprocessing.util.Finalize(None, own.end, exitpriority=0)
        )

    def _begin_in_child(self) -> None:
        """A child of a rank, such as a loader's worker, has only a stale copy of the rank's recorder."""
        self._monitor = None
        self._pulse.begin()
        with suppress(Exception):
            if not self._torch.distributed.is_initialized():
                self._monitor = Monitor(self._torch, self._pulse)

    def end(self) -> None:
        error = sys.exc_info()[1] or getattr(sys, "last_value", None)
        if self._monitor:
            self._monitor.end(error)
        if not sys.modules["multiprocessing"].parent_process():
            self._pulse.introduce()
        for block in reversed(self._blocks):
            block.__exit__(None, error)


def _enter(tool: str, options: dict[str, Any]) -> Any:
    try:
        import gedump

        return getattr(gedump, tool)(None, os.environ["GEDUMP_RUN_FOLDER"], **options).__enter__()
    except ImportError as error:
        tell(f"--{tool} records nothing here; install gedump for {sys.executable} ({error})")
    except Exception as error:
        tell(f"--{tool} records nothing here: {error}")
    return None


_helpers: list[_Helpers] = []


def attach(imported: str) -> None:
    """Called after the import of torch and after that of torch_npu, in either order."""
    if "GEDUMP_RUN_FOLDER" not in os.environ:
        return
    if imported == "torch_npu":
        notice_captures(sys.modules[imported])
    elif not _helpers:
        _helpers.append(_Helpers(sys.modules["torch"]))
    # The last handler runs first, and torch_npu's shuts the device down.
    for helpers in _helpers:
        atexit.unregister(helpers.end)
        atexit.register(helpers.end)
