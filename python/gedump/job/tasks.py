"""Whether two files tell of the same task. Task ids recur in every run, so the times must agree too."""

from __future__ import annotations

import posixpath
from collections import defaultdict
from collections.abc import Iterable, Sequence

from msgspec.structs import replace

from gedump.job import clocks
from gedump.job.processes import ProcessLog
from gedump.job.ranks import device_of
from gedump.records.base import TaskFault
from gedump.records.logs import Fields
from gedump.records.mc2 import RankState
from gedump.records.where import Moment

_WRITING_SECONDS = 900
"""Writing a task's files can take minutes."""
_SAME_FAULT_SECONDS = 60
_TASK_IDS = 1 << 16
"""Task ids have 16 bits in one place and more in another."""


class FailedTasks:
    """Exception dumps, found by what other files say of their tasks."""

    def __init__(self, faults: Iterable[TaskFault]) -> None:
        self._by_name: dict[str, list[TaskFault]] = defaultdict(list)
        self._by_task: dict[tuple[int | None, int], list[TaskFault]] = defaultdict(list)
        for fault in faults:
            for file in filter(None, (fault.file, fault.second_file)):
                self._by_name[file.name].append(fault)
            self._by_task[fault.where.device, (fault.task_id or 0) % _TASK_IDS].append(fault)

    def named_in(self, fields: Fields, process: ProcessLog, at: Moment) -> TaskFault | None:
        """The dump whose file or task a log names. Of several, the latest."""
        found = self._by_name.get(posixpath.basename(fields.get("dump", "")), [])
        if not found and (task := fields.number("task")) is not None:
            found = [
                fault
                for device in (process.device, process.physical)
                for fault in self._by_task.get((device, task % _TASK_IDS), [])
                if fault.stream_id in (fields.number("stream"), None)
                and clocks.distance(fault.at, at) <= clocks.CLOCK_SKEW_SECONDS
            ]
        return max(found, key=lambda fault: fault.at.micros, default=None)

    def written_with(self, states: Sequence[RankState]) -> list[TaskFault]:
        """The dumps of the tasks that also wrote these MC2 files."""
        return [
            fault
            for state in states
            for fault in self._by_task.get((state.where.device, (state.task_id or 0) % _TASK_IDS), [])
            if _is_same_task(fault, state)
        ]


def one_for_each_fault(faults: Sequence[TaskFault]) -> list[TaskFault]:
    """CANN and gedump may both dump a failed task. Only gedump's file names the operator, so that leads."""

    def task_of(fault: TaskFault) -> object:
        return device_of(fault.where), fault.stream_id, (fault.task_id or 0) % _TASK_IDS

    unnamed = defaultdict(list)
    for fault in faults:
        if not fault.op_name:
            unnamed[task_of(fault)].append(fault)
    merged = {fault.file: fault for fault in faults}
    for fault in faults:
        if not fault.op_name or not (others := unnamed.get(task_of(fault))):
            continue
        second = min(others, key=lambda other: clocks.distance(other.at, fault.at))
        if clocks.distance(second.at, fault.at) <= _SAME_FAULT_SECONDS:
            others.remove(second)
            del merged[second.file]
            message = f"{fault.message}\n{second.message}".strip()
            merged[fault.file] = replace(fault, message=message, second_file=second.file)
    return list(merged.values())


def _is_same_task(fault: TaskFault, state: RankState) -> bool:
    """One form of exception file has no stream in its name."""
    if device_of(fault.where) != device_of(state.where) or fault.stream_id not in (state.stream_id, None):
        return False
    return any(abs(state.at.seconds - at.seconds) <= _WRITING_SECONDS for at in (fault.at, fault.stamp))
