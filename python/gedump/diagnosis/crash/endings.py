"""Which errors a job survived, and how it ended if none is left.

Only later work or an exit status forgives an error. A script's last word, a health check and output that
lay in a buffer do not.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from enum import IntEnum, auto

import msgspec

from gedump.job import clocks
from gedump.job.attempts import Attempt
from gedump.job.consoles import Console
from gedump.job.processes import ProcessLog
from gedump.records.logs import ERRORS, WITH_A_CAUSE, LogEvent, Loop

_WORK_THAT_FORGIVES = 10
_FINISH = 1000
"""The scan counts a job's own word of its end as this much work."""
_BUFFERED_BYTES = 16 << 10
"""Python may write this much of its output after the traceback that ended it."""
_SIGNS_OF_LIFE = 3
_LINES_THAT_MOVE_ON = 20
_LINES_THAT_FORGIVE_THE_UNKNOWN = 30
_LINES_THAT_FORGIVE_MERE_WORDS = 2
_STALL_SECONDS = 600
_STALL_STEPS = 20
_STALL_REPORTS = 2
_LINES_AFTER_A_LAST_LOOP = 20


class Outcome(IntEnum):
    """How a console without an error ends. Of several consoles, the first of these counts."""

    STALLED = auto()
    STOPPED = auto()
    UNFINISHED = auto()
    FINISHED = auto()
    NOT_SHOWN = auto()


class Errors(msgspec.Struct):
    """Those of an attempt."""

    standing: dict[ProcessLog, list[LogEvent]] = {}
    """They may have led to the ending."""
    survived: list[LogEvent] = []
    stops: dict[Console, LogEvent] = {}
    """Those that came from outside, and not after a failure."""


def errors_of(attempt: Attempt, consoles: list[Console]) -> Errors:
    errors, unforgiven = Errors(), set(_unforgiven(attempt, consoles))
    teardown: set[LogEvent] = set()
    for console in consoles:
        events = list(filter(unforgiven.__contains__, console.events))
        if stop := _stop_from_outside(events):
            errors.stops[console] = stop
        ends = [*filter(None, [stop]), *(event for event in console.events if "of_the_job" in event.fields)]
        last_line = min((event.line for event in ends), default=math.inf)
        teardown.update(event for event in events if event.line > last_line)
    # Of errors that nothing forgives, the job may still have moved on from the earlier ones.
    decisive = {
        *errors.stops.values(),
        *(event for event in unforgiven - teardown if event.role in WITH_A_CAUSE),
    }
    limit = min(map(_lines_after, decisive), default=math.inf) + _LINES_THAT_MOVE_ON
    for process in attempt.processes:
        for event in (event for event in process.of(*ERRORS) if event not in teardown):
            if event in unforgiven and _lines_after(event) < limit:
                errors.standing.setdefault(process, []).append(event)
            else:
                errors.survived.append(event)
    return errors


def _stop_from_outside(events: list[LogEvent]) -> LogEvent | None:
    """A stop after a failure follows from it. A program may also shut its server down, and fail later."""
    first = next(filter(_ends_the_job, events), None)
    if not first or first.role != "stop":
        return None
    has_raised = any(event.fields.get("uncaught") == "main" for event in events)
    return None if has_raised and "of_a_server" in first.fields else first


def _lines_after(event: LogEvent) -> int:
    """The lines after the end of a process are another's."""
    return 0 if event.is_last_of_its_process else event.sequel.ordinary


def _ends_the_job(event: LogEvent) -> bool:
    return event.role != "unknown" and _lines_after(event) < _LINES_THAT_MOVE_ON


def _unforgiven(attempt: Attempt, consoles: list[Console]) -> Iterator[LogEvent]:
    """An unknown error that a process has survived once is harmless the next time too."""
    last_work = clocks.latest(console.course.last_work for console in consoles)
    has_finished = any(console.last_role == "finish" for console in consoles)
    has_exit_zero = attempt.has_exit_zero
    for process in attempt.processes:
        activity = clocks.latest([process.last_activity, last_work])
        harmless = set()
        for event in process.since_recovery(*ERRORS, "stop"):
            if event.lasts is None:
                is_survived = False
            elif event.is_on_console:
                is_survived = _is_followed_by_work(event, has_exit_zero)
            else:
                is_survived = has_finished or clocks.is_before(event.last_at, activity, event.lasts)
            if is_survived:
                harmless.add(event.shape)
            elif event.role != "unknown" or event.shape not in harmless:
                yield event


def _is_followed_by_work(event: LogEvent, has_exit_zero: bool) -> bool:
    sequel = event.sequel
    if event.role == "unknown":
        lines = (
            _LINES_THAT_FORGIVE_MERE_WORDS if "is_weak" in event.fields else _LINES_THAT_FORGIVE_THE_UNKNOWN
        )
        return sequel.work > 0 or sequel.ordinary >= lines
    is_uncaught, is_alive = "uncaught" in event.fields, sequel.ordinary >= _SIGNS_OF_LIFE
    if event.has_named_writer and "type" in event.fields and not is_alive:
        return sequel.work >= _FINISH and not is_uncaught  # The work is that of other writers.
    if is_uncaught:
        # A script may also catch an exception in its outermost frame.
        return sequel.reach > _BUFFERED_BYTES or (has_exit_zero and sequel.work > _FINISH)
    return sequel.work >= (_SIGNS_OF_LIFE if "logged" in event.fields else _WORK_THAT_FORGIVES)


def outcome_of(console: Console, stop: LogEvent | None) -> Outcome:
    if stall_report(console):
        return Outcome.STALLED
    if console.of("serving") or (stop and "of_a_server" in stop.fields):
        return Outcome.FINISHED if stop else Outcome.NOT_SHOWN
    if any(event.sequel.work == 0 for event in console.of("finish")):
        return Outcome.FINISHED
    is_open = bool(open_loop(console))
    is_complete = any(loop.total for loop in _current_loops(console)) and not is_open
    if not is_complete and _has_paused_too_long(console):
        return Outcome.STALLED
    if stop:
        return Outcome.STOPPED
    if is_open:
        return Outcome.UNFINISHED
    return (
        Outcome.FINISHED if console.of("last_word") or (is_complete and console.trains) else Outcome.NOT_SHOWN
    )


def _current_loops(console: Console) -> list[Loop]:
    """Those that the log ends in, and a training's epochs and longest loop. Jobs leave others early."""
    loops = sorted(console.loops, key=lambda loop: loop.line)
    latest = max([console.course.lines - _LINES_AFTER_A_LAST_LOOP, *(loop.line for loop in loops)])
    last = [loop for loop in loops if loop.line == latest]
    if not console.trains:
        return last
    longest = sorted(loops, key=lambda loop: loop.line - loop.first_line)[-1:]
    return [loop for loop in loops if loop.unit == "epoch" and loop.total][-1:] + longest + last


def open_loop(console: Console) -> Loop | None:
    return next((loop for loop in _current_loops(console) if loop.is_open), None)


def pause_of(console: Console) -> float:
    """The seconds from its last work to its last line."""
    return clocks.delay(console.course.last_work, console.course.end)


def _has_paused_too_long(console: Console) -> bool:
    course = console.course
    step_seconds = clocks.distance(course.first_work, course.last_work) / max(course.steps - 1, 1)
    return course.steps >= _SIGNS_OF_LIFE and pause_of(console) > max(
        _STALL_SECONDS, _STALL_STEPS * step_seconds
    )


def stall_report(console: Console) -> LogEvent | None:
    """The job's own word, again and again, that it waits."""
    reports = (event for event in console.of("stall") if event.count >= _STALL_REPORTS)
    return next((event for event in reports if event.sequel.work == 0), None)
