"""From the logs of a job to its failures, joined with the dumps of the same tasks."""

from __future__ import annotations

import os
import posixpath
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

from msgspec.structs import replace

from gedump.diagnosis.crash.attempts import Attempt, find_attempts
from gedump.diagnosis.crash.outcomes import Outcome
from gedump.diagnosis.crash.processes import Process, find_processes, take_spawn_index_for_rank
from gedump.diagnosis.crash.story import tell
from gedump.diagnosis.crash.verdict import Judge
from gedump.diagnosis.findings import Citation, ExceptionReport, Failure
from gedump.job.job import Job
from gedump.records.base import Record, TaskFault, Unread
from gedump.records.logs import LogStream
from gedump.records.mc2 import RankState
from gedump.records.where import CLOCK_SKEW_SECONDS, seconds_of, shared_start
from gedump.wording import counted, show_command


@dataclass
class LogFindings:
    failures: list[Failure] = field(default_factory=list)
    judges: list[Judge] = field(default_factory=list)
    """One for each failure."""
    attempts: list[Attempt] = field(default_factory=list)
    processes: int = 0
    notes: list[str] = field(default_factory=list)


def diagnose_logs(job: Job) -> LogFindings:
    streams = job._of(LogStream)
    processes = find_processes(streams)
    is_assumed = take_spawn_index_for_rank(processes)
    found = LogFindings(attempts=find_attempts(processes), processes=len(processes))
    if is_assumed:
        found.notes.append(
            "this is the local rank; with several hosts, add the host's first rank to get the global one"
        )
    has_unread_logs = any(record.may_hold in ("logs", "anything") for record in job._of(Unread))
    survived = []
    for age, attempt in enumerate(found.attempts):
        judge = Judge(attempt, has_unread_logs=has_unread_logs)
        verdict = judge.verdict()
        if verdict is None:
            survived += [event for outcome in judge.outcomes.values() for event in outcome.survived]
            continue
        failure = tell(judge, verdict)
        if job._selection.filters_ranks and not any(
            job._selection.has_rank(item.rank) for item in failure.members
        ):
            continue
        if age and not found.failures:
            failure.conclusion.evidence.append(Citation("the logs of a later run show no failure"))
        found.failures.append(failure)
        found.judges.append(judge)
    if survived and not found.failures:
        lines, first = {(event.file, event.line) for event in survived}, survived[0]
        found.notes.append(
            f"it continued after {counted(len(lines), 'error line')}, such as {first.file.path}:{first.line}"
        )
    if dropped := sum(stream.dropped for stream in streams):
        found.notes.append(f"{counted(dropped, 'error line')} past the limit were only counted")
    return found


def _on_same_device(record: Record, by_device: dict[int | None, list[Process]]) -> Process | None:
    """The process whose log lies nearest to a dump in the tree, and in time."""

    def nearness(process: Process) -> int:
        is_named = (
            process.server in record.where.host_names or process.where.host in record.where.host_names[:1]
        )
        return 1000 * is_named + len(
            shared_start([process.where.root.split("/"), record.where.root.split("/")])
        )

    def gap(process: Process) -> float:
        return abs(process.end.seconds - record.at.seconds) if process.end and record.at else 0

    candidates = [item for item in by_device.get(record.where.device, []) if gap(item) <= CLOCK_SKEW_SECONDS]
    best = max(map(nearness, candidates), default=0)
    nearest = [process for process in candidates if nearness(process) == best]
    is_one_host = len({(process.where.root, process.server) for process in nearest}) == 1
    return min(nearest, key=gap) if is_one_host else None


def give_ranks_to_dumps(job: Job, attempts: Sequence[Attempt]) -> bool:
    """Returns whether the logs tell the rank of every MC2 dump."""
    by_device = defaultdict(list)
    for process in (
        process for attempt in attempts for process in attempt.processes if process.rank is not None
    ):
        by_device[process.device].append(process)
    records: list[Record] = [*job._of(RankState), *job._of(TaskFault)]
    owners = (
        [_on_same_device(record, by_device) for record in records] if by_device and not job._table else []
    )
    # One host's log must not be taken for that of several hosts.
    roots = defaultdict(set)
    for record, owner in zip(records, owners, strict=False):
        roots[owner].add(record.where.root)
    for record, owner in zip(records, owners, strict=False):
        if owner and len(roots[owner]) == 1:
            record.where = replace(record.where, rank=owner.rank)
    return bool(owners) and all(state.where.rank is not None for state in job._of(RankState))


def _is_of_task(report: ExceptionReport, outcome: Outcome) -> bool:
    fields = outcome.fields
    if posixpath.basename(fields.get("dump", "")) == os.path.basename(report.file):
        return True
    # Task ids have 16 bits in one place and more in another.
    ids = [int(fields.get(name, "-1")[:9]) for name in ("stream", "task")]
    is_same_task = report.stream_id in (ids[0], None) and (report.task_id or 0) % 65536 == ids[1] % 65536
    event = outcome.event
    is_same_day = (
        not (report.time and event and event.at.iso())
        or abs(seconds_of(report.time) - event.at.seconds) <= CLOCK_SKEW_SECONDS
    )
    return (
        is_same_task and is_same_day and report.device in (outcome.process.device, outcome.process.physical)
    )


def join_exceptions(found: LogFindings, reports: Sequence[ExceptionReport]) -> None:
    """The log names the kernel and the rank, and the dump has the arguments."""
    by_device = defaultdict(list)
    for report in reports:
        by_device[report.device].append(report)
    for index, (failure, judge) in enumerate(zip(found.failures, found.judges, strict=True)):
        for outcome in (item for item in judge.outcomes.values() if item.fields):
            candidates = reports if "dump" in outcome.fields else by_device[outcome.process.device]
            own = [report for report in candidates if report.failure is None and _is_of_task(report, outcome)]
            if own:
                report = max(own, key=lambda report: report.time or "")
                report.failure = index
                if outcome.fault and "Dump" not in failure.details:
                    failure.details["Dump"] = [
                        f"{report.file}: {counted(len(report.arguments), 'argument')}",
                        *report.oddities,
                    ]
                    failure.conclusion.evidence.append(
                        Citation("the dump of this task holds its arguments", report.file)
                    )
                    failure.conclusion.advice.append(show_command(report.file))
