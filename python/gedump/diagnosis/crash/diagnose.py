"""From the logs of a run to findings, joined with the dumps of the same tasks."""

from __future__ import annotations

from collections.abc import Iterator

from gedump.diagnosis.crash.crash import Crash
from gedump.diagnosis.crash.rules import RULES
from gedump.diagnosis.exception import inspected
from gedump.diagnosis.finding import Finding, first_that_applies, note
from gedump.job.attempts import Attempt
from gedump.job.runs import Run
from gedump.job.tasks import FailedTasks
from gedump.records.base import TaskFault, Unread
from gedump.records.facts import Fact


def crashes(run: Run) -> Iterator[Finding]:
    selection = run.store.selection
    for attempt in run.of(Attempt):
        crash = Crash(
            attempt, has_unread_logs=any(item.may_hold in ("logs", "anything") for item in run.of(Unread))
        )
        if not (finding := first_that_applies(RULES, crash)):
            yield from _survived(crash)
        elif selection.has_any_rank(item.process.rank for item in finding.endings):
            if finding.victims:
                finding.headline = Fact(
                    "logs.then_timed_out", claim=finding.headline, count=len(finding.victims)
                )
            _add_dumps(finding, crash, run)
            yield finding
        if any(process.has_local_rank for process in attempt.processes):
            yield note(Fact("logs.local_rank"))
        if dropped := sum(stream.dropped for process in attempt.processes for stream in process.streams):
            yield note(Fact("logs.past_the_limit", count=dropped))


def _survived(crash: Crash) -> Iterator[Finding]:
    if events := [event for log in crash.logs.values() for event in log.survived]:
        lines, first = {(event.file, event.line) for event in events}, events[0]
        yield note(Fact("logs.continued", count=len(lines), example=f"{first.file.path}:{first.line}"))


def _add_dumps(finding: Finding, crash: Crash, run: Run) -> None:
    """The log names the kernel and the rank, and the dump has the arguments."""
    tasks = FailedTasks(run.of(TaskFault))
    dumps = {
        log: dump for log in crash.logs.values() if (dump := tasks.named_in(log.fields, log.process, log.at))
    }
    faulted_first = sorted(dumps, key=lambda log: not log.fault)
    finding.explains = [dumps[log].file.path for log in faulted_first]
    for task in inspected([dumps[log] for log in faulted_first[:1] if log.fault], run):
        path = task.fault.file.path
        finding.facts += [
            Fact("logs.dump_has_arguments", file=path),
            Fact("logs.dump", path=path, arguments=len(task.arguments)),
            *(Fact("logs.oddity", oddity=oddity) for oddity in task.oddities()),
        ]
