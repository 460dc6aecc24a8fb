"""One call of `gedump run`. Whatever happens to the evidence, the job runs."""

from __future__ import annotations

import glob
import math
import os
import shlex
import signal
import socket
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

from gedump.errors import cause
from gedump.formats.record_file import FOLDERS_OF_RECORDS, LOG_OF_ERRORS, OF_RUN, RecordWriter
from gedump.recording.launcher.output import Output, reserve_closed_streams
from gedump.recording.launcher.process import run_job
from gedump.recording.launcher.settings import (
    Tools,
    claim_host_folder,
    evidence_settings,
    files_in_users_places,
    helper_settings,
)
from gedump.recording.launcher.signals import Signals
from gedump.recording.launcher.stalls import Stalls
from gedump.recording.launcher.standstill import Standstills
from gedump.recording.launcher.startup._gedump_in_job.messages import has_all_ranks, ranks_in
from gedump.recording.launcher.startup._gedump_in_job.monitor import tell
from gedump.recording.launcher.status_files import StatusFiles
from gedump.records.recordings import RecordState
from gedump.translation import tr

_POLL_SECONDS = 0.2
_HEARTBEAT_SECONDS = 2
_GRACE_SECONDS = 2
"""After the last step's limit, the time for other hosts to save, and for a collective to count as stalled."""
Explain = Callable[[str, list[str]], None]
"""Gets a title, and the paths of the job's evidence."""


def launch(command: Sequence[str], root: str, explain: Explain, *, stall: float, tools: Tools) -> int:
    """Returns the job's status as a shell gives it."""
    reserve_closed_streams()
    with Signals() as signals:
        try:
            evidence = _Evidence(root, explain, stall)
        except OSError as error:
            tell(
                tr(
                    "cannot keep evidence in {folder}, so the job runs without it: {why}",
                    folder=root,
                    why=cause(error),
                )
            )
            return _as_a_shell_gives_it(run_job(command, os.environ, None, signals))
        code = evidence.run(command, signals, tools=tools)
    status = _as_a_shell_gives_it(code)
    with suppress(KeyboardInterrupt):
        if status or "check" in tools:  # A job with a wrong kernel mostly ends well.
            explain(tr("the job ended with status {status}", status=status), evidence.paths())
        elif evidence.has_times():
            tell(
                tr(
                    "saved the times of the ranks; gedump analyze {folder} looks for a slow one",
                    folder=shlex.quote(root),
                )
            )
    if code == -signal.SIGINT:  # A shell ends its loop only if the command died of the signal.
        signal.signal(signal.SIGINT, signal.SIG_DFL)
        signal.raise_signal(signal.SIGINT)
    return status


def _as_a_shell_gives_it(code: int) -> int:
    return code if code >= 0 else 128 - code


def _records_in(root: str) -> dict[str, bytes]:
    """By the name of each host's folder."""
    records = {}
    for path in Path(root).glob(f"*/{OF_RUN}"):
        with suppress(OSError):
            records[path.parent.name] = path.read_bytes()
    return records


class _Evidence:
    def __init__(self, root: str, explain: Explain, stall: float) -> None:
        self._root, self._explain, self._stall = root, explain, stall
        self._records_at_start = _records_in(root)
        self._folder, now = claim_host_folder(root), time.time()
        state = RecordState(tool="run", host=socket.gethostname(), pid=os.getpid(), began=now, updated=now)
        self._record = RecordWriter(os.path.join(self._folder, OF_RUN), state)
        self._stalls = Stalls(self._folder, self._folders_of_job)
        self._output = Output(self._folder)
        self._status_files: StatusFiles | None = None
        self._standstills: Standstills | None = None
        with suppress(OSError):
            self._status_files = StatusFiles()
            self._standstills = Standstills(self._status_files.folder, self._folder, stall)
        self._standstill_is_due = math.inf
        self._has_ended = threading.Event()

    def run(self, command: Sequence[str], signals: Signals, *, tools: Tools) -> int:
        status_folder = self._status_files.folder if self._status_files else None
        settings = evidence_settings(self._folder, status_folder, os.environ)
        for name, value in settings.items():
            tell(tr("set {name}={value}", name=name, value=value))
        tell(tr("added a start-up hook to the front of PYTHONPATH"))
        environ = (
            os.environ
            | settings
            | helper_settings(self._folder, status_folder, os.environ, self._stall, tools)
        )
        attendant = threading.Thread(target=self._attend, daemon=True)
        attendant.start()
        code = run_job(command, environ, self._output, signals)
        self._has_ended.set()
        attendant.join()
        self._finish(code, tools=tools)
        return code

    def _attend(self) -> None:
        next_heartbeat = 0.0
        while not self._has_ended.wait(_POLL_SECONDS):
            if time.monotonic() > next_heartbeat:
                next_heartbeat = time.monotonic() + _HEARTBEAT_SECONDS
                self._save()
            if self._stalls.remove_passed():
                tell(tr("the job got past the stall, so no rank is to blame for it"))
            if self._stalls.is_new_one_saved():
                self._tell_of_a_stall(tr("a collective has stalled"))
            if self._standstills:
                self._follow_steps(self._standstills)

    def _follow_steps(self, standstills: Standstills) -> None:
        """The report on a stalled collective has the stacks too."""
        was_saved = standstills.is_saved
        standstills.look()
        if standstills.is_saved and not was_saved:
            self._standstill_is_due = time.monotonic() + _GRACE_SECONDS
        elif was_saved and not standstills.is_saved:
            if self._standstill_is_due == math.inf:
                tell(tr("the job makes steps again"))
            self._standstill_is_due = math.inf
        elif time.monotonic() > self._standstill_is_due and not self._stalls.is_one_awaited():
            self._tell_of_a_stall(tr("the job has made no step for {seconds:g} s", seconds=self._stall))

    def _tell_of_a_stall(self, title: str) -> None:
        self._standstill_is_due = math.inf
        self._save()
        self._explain(tr("{stall}. The job runs on", stall=title), self.paths())

    def _save(self) -> None:
        if self._status_files:
            self._status_files.copy_to(self._folder)
        with suppress(OSError):
            self._record.save()

    def _finish(self, code: int, *, tools: Tools) -> None:
        state, failure = self._record.state, self._output.finish()
        try:
            with open(os.path.join(self._folder, LOG_OF_ERRORS), "a", encoding="ascii") as log:
                log.write(f"\ngedump: the job ended with exit code {code}\n")
        except OSError as error:
            failure = failure or cause(error)
        if failure:
            state.reason = f"the copy of the output is not whole ({failure})"
        elif idle := [tool for tool in tools if not Path(self._folder, FOLDERS_OF_RECORDS[tool]).is_dir()]:
            state.reason = (
                f"--{idle[0]} saw no PyTorch model; a script that sets PYTHONPATH must keep its old value"
            )
        if state.reason:
            tell(state.reason)
        state.exit_status, state.ending = code, "stopped" if state.reason else "finished"
        self._stalls.remove_passed()
        if self._standstills:
            self._standstills.finish(has_succeeded=not code)
        self._save()
        if self._status_files:
            self._status_files.remove()

    def _folders_of_job(self) -> list[str]:
        """Ours, and those whose records have changed meanwhile, unless ours already has all ranks."""
        ranks, (root, own) = ranks_in(self._folder), os.path.split(self._folder)
        if has_all_ranks(self._folder):
            return [self._folder]
        names = [name for name, now in _records_in(root).items() if now != self._records_at_start.get(name)]
        # Without ranks, another folder of this host is that of another job.
        others = [name for name in names if name != own and (ranks or not self._is_of_this_host(name))]
        return [self._folder, *(os.path.join(root, name) for name in others)]

    def _is_of_this_host(self, name: str) -> bool:
        return self._record.state.host in (name, name.rpartition(".")[0])

    def has_times(self) -> bool:
        return bool(glob.glob(os.path.join(glob.escape(self._folder), "*_times_rank_*")))

    def paths(self) -> list[str]:
        folders = [os.path.join(self._root, os.path.basename(folder)) for folder in self._folders_of_job()]
        return [*folders, *files_in_users_places(os.environ, self._record.state.began, self._folder)]
