"""The Flight Recorders of one process. Each backend has its own."""

from __future__ import annotations

import functools
import json
import math
import os
import sys
from contextlib import suppress
from typing import Any, NamedTuple

_DEFAULT_HCCL_TIMEOUT = 1836


class OpenCall(NamedTuple):
    identity: object
    is_p2p: bool = False


class Recorder:
    """That of gloo or NCCL, whose entries are safe to read at any time."""

    def __init__(self, backend: str, native: Any, function: str) -> None:
        self.backend = backend
        self.status: dict[str, dict[str, Any]] = {}
        """For each group, its counts of calls at the last look."""
        self._pickle, self._json = getattr(native, function), getattr(native, f"{function}_json")

    def open_calls(self) -> dict[OpenCall, float]:
        """Each with its timeout in seconds."""
        dump = json.loads(self._json(True, True))
        self.status = dump.get("pg_status") or {}
        entries = [entry for entry in dump.get("entries", []) if not entry["retired"]]
        return {self._call_of(entry): _timeout_of(entry) for entry in entries}

    def _call_of(self, entry: dict[str, Any]) -> OpenCall:
        """A receive may be posted hours early, so it counts as new whenever another call is made."""
        if entry.get("is_p2p"):
            return OpenCall((entry["time_created_ns"], str(self.status)), is_p2p=True)
        return OpenCall(entry["time_created_ns"])

    def tells_failures(self) -> bool:
        """Older gloo ends a call that has failed like any other."""
        return any(entry.get("state") == "completed" for entry in json.loads(self._json()).get("entries", []))

    def dump(self) -> bytes | None:
        """For stacks, torch imports its compiler, whose modules would then keep the job's group alive."""
        with_stacks = "torch._inductor.codecache" in sys.modules
        return bytes(self._pickle(True, with_stacks, False))

    def dump_at_the_end(self) -> bytes | None:
        """Only the times are wanted. `None` if the job has not used this backend."""
        self.open_calls()
        return bytes(self._pickle(True, False, False)) if self.status else None


def _timeout_of(entry: dict[str, Any]) -> float:
    return float(entry.get("timeout_ms") or math.inf) / 1000


class HcclRecorder(Recorder):
    """An entry points to an event, which is freed too early unless the watchdog has the call.

    The watchdog does not get calls that are captured in a graph, nor any with error handling off. So only the
    counts are polled, and the entries are read only at a stall and at the end, in a process that has
    neither.
    """

    has_captured = False

    def open_calls(self) -> dict[OpenCall, float]:
        self.status = json.loads(self._json(False)).get("pg_status") or {}
        counts = {
            group: (int(own["last_completed_collective"]), int(own["last_enqueued_collective"]))
            for group, own in self.status.items()
        }
        return {
            OpenCall((group, done)): _hccl_timeout()
            for group, (done, issued) in counts.items()
            if issued > done
        }

    def tells_failures(self) -> bool:
        return True

    def dump(self) -> bytes | None:
        return super().dump() if self._is_watched() else None

    def dump_at_the_end(self) -> bytes | None:
        """A group that was destroyed with an open call may have freed that call's event."""
        is_destroyed = not sys.modules["torch"].distributed.is_initialized()
        if not self._is_watched() or (is_destroyed and self.open_calls()):
            return None
        return super().dump_at_the_end()

    def _is_watched(self) -> bool:
        is_unwatched = _setting("HCCL_ASYNC_ERROR_HANDLING", "0") or _setting("HCCL_BLOCKING_WAIT", "1")
        return not (self.has_captured or is_unwatched)


def _setting(name: str, value: str) -> bool:
    return value in (os.environ.get(name, "").strip(), os.environ.get(f"TORCH_{name}", "").strip())


def _hccl_timeout() -> float:
    timeouts = [_DEFAULT_HCCL_TIMEOUT]
    with suppress(ValueError):
        timeouts = [int(os.environ.get("HCCL_EXEC_TIMEOUT", "")) or _DEFAULT_HCCL_TIMEOUT]
    with suppress(Exception):  # Not every release shows its options.
        torch = sys.modules["torch"]
        backend = torch.distributed.group.WORLD._get_backend(torch.device("npu"))
        timeouts.append(backend.options._timeout.total_seconds())
    return min(timeouts)


def notice_captures(torch_npu: Any) -> None:
    if not (graph := getattr(getattr(torch_npu, "npu", None), "NPUGraph", None)):
        return
    begin = graph.capture_begin

    @functools.wraps(begin)
    def capture_begin(*args: Any, **kwargs: Any) -> Any:
        HcclRecorder.has_captured = True
        return begin(*args, **kwargs)

    graph.capture_begin = capture_begin


def recorders_of(torch: Any) -> list[Recorder]:
    """All that exist, since a group's backend may be unnamed, and its subgroups may have another."""
    native, recorders = torch._C._distributed_c10d, []
    if hasattr(native, "_dump_fr_trace_json"):
        recorders.append(Recorder("gloo", native, "_dump_fr_trace"))
    if hasattr(native, "_dump_nccl_trace_json") and torch.version.cuda:
        recorders.append(Recorder("nccl", native, "_dump_nccl_trace"))
    if hasattr(of_npu := _native_of_npu(), "_dump_hccl_trace_json"):
        recorders.append(HcclRecorder("hccl", of_npu, "_dump_hccl_trace"))
    return recorders


def _native_of_npu() -> Any:
    return getattr(getattr(sys.modules.get("torch_npu"), "_C", None), "_distributed_c10d", None)


def what_is_missing(torch: Any, recorders: list[Recorder]) -> str | None:
    """Why the stalls of the job's main backend cannot be seen."""
    backend, found = str(torch.distributed.get_backend()), [recorder.backend for recorder in recorders]
    uses_hccl = "hccl" in backend or (backend == "undefined" and "torch_npu" in sys.modules)
    if uses_hccl and "hccl" not in found:
        return "stalls of HCCL are seen only with torch_npu of release 7.1 or later"
    if not uses_hccl and backend in ("gloo", "undefined") and "gloo" not in found:
        return f"stalls of gloo are not seen, since torch {torch.__version__} has no Flight Recorder for it"
    return None
