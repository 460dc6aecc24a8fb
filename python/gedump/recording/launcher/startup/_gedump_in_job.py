"""Runs inside each process of a job that has imported torch.

A rank whose collective has been open too long rewrites a file in the shared folder. Every rank that
sees the file change saves its recorder and its stack.
"""

from __future__ import annotations

import atexit
import json
import os
import sys
import threading
import time
import traceback
from typing import Any

_POLL_SECONDS = 0.5


def attach(torch: Any) -> None:
    def start() -> None:
        threading.Thread(target=_Monitor(torch).run, name="gedump", daemon=True).start()

    start()
    os.register_at_fork(after_in_child=start)
    if os.environ.get("GEDUMP_RUN_WATCH"):
        import multiprocessing.util

        from gedump.recording.pytorch.watching import watch

        watching = watch(None, os.environ["GEDUMP_RUN_FOLDER"]).__enter__()
        atexit.register(watching.__exit__)
        # A forked worker ends without the handlers of atexit.
        multiprocessing.util.register_after_fork(
            watching, lambda _: multiprocessing.util.Finalize(None, watching.__exit__, exitpriority=0)
        )


class _Monitor:
    def __init__(self, torch: Any) -> None:
        self.torch, self.folder = torch, os.environ["GEDUMP_RUN_FOLDER"]
        self.request, self.limit = os.environ["GEDUMP_RUN_REQUEST"], float(os.environ["GEDUMP_RUN_STALL"])
        self.answered, self.reported = self._latest_request(), 0
        self.is_stopping, self.lock = False, threading.Lock()
        # A thread that is inside torch while the interpreter ends would abort the process.
        atexit.register(self._stop)

    def _stop(self) -> None:
        self.is_stopping = True
        self.lock.acquire(timeout=5)

    def run(self) -> None:
        next_look = 0.0
        try:
            while not self.is_stopping:
                time.sleep(_POLL_SECONDS)
                with self.lock:
                    if self.is_stopping or not self.torch.distributed.is_initialized():
                        continue
                    if time.monotonic() >= next_look:
                        next_look = time.monotonic() + self.limit / 4
                        self._report_stall()
                    if (latest := self._latest_request()) != self.answered:
                        self.answered = latest
                        self._save()
        except Exception as error:
            print(f"gedump: warning: cannot look for stalls in this process: {error!r}", file=sys.stderr)

    def _dump(self, ending: str, *options: bool) -> bytes:
        """An accelerator's recorder is apart from gloo's."""
        backend, native = str(self.torch.distributed.get_backend()), self.torch._C._distributed_c10d
        if "hccl" in backend:
            native, name = sys.modules["torch_npu"]._C._distributed_c10d, "_dump_hccl_trace"
        else:
            name = "_dump_nccl_trace" if "nccl" in backend else "_dump_fr_trace"
        return bytes(getattr(native, name + ending)(*options))

    def _latest_request(self) -> int:
        return os.path.getsize(self.request) if os.path.exists(self.request) else 0

    def _report_stall(self) -> None:
        entries = json.loads(self._dump("_json", True, True)).get("entries", [])
        oldest = min((entry["time_created_ns"] for entry in entries if not entry["retired"]), default=0)
        if oldest and oldest != self.reported and time.time() - oldest / 1e9 > self.limit:
            self.reported = oldest
            with open(self.request, "a") as file:
                file.write(f"{self.torch.distributed.get_rank()}\n")

    def _save(self) -> None:
        path = os.path.join(self.folder, "stall", f"trace_rank_{self.torch.distributed.get_rank()}")
        stack = traceback.format_stack(sys._current_frames().get(threading.main_thread().ident or 0))
        text = f"pid: {os.getpid()}\nthread <_MainThread(MainThread)>:\n{''.join(stack)}"
        os.makedirs(os.path.dirname(path), exist_ok=True)
        for ending, content in ("_py_traceback", text.encode(errors="replace")), ("", self._dump("")):
            unfinished = os.path.join(self.folder, f".{os.getpid()}")
            with open(unfinished, "wb") as file:
                file.write(content)
            os.replace(unfinished, path + ending)
