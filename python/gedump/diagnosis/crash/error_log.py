"""The errors of one process, judged from its own lines alone.

Its first error that it did not survive starts the failure. Of the faults in the two minutes from there,
the heaviest is the cause, since the first line is often only a wrapper.
"""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import takewhile

from msgspec.structs import replace

from gedump.diagnosis.crash.kernels import communicates, decoded_errors, is_trap
from gedump.job import clocks
from gedump.job.processes import ProcessLog
from gedump.records.logs import Fields, LogEvent
from gedump.records.where import Moment

_BURST_SECONDS = 120
_MESSAGE_LINES = 40
_PROGRESS_AFTER_A_FAULT = 10
_LINES_AFTER_AN_UNKNOWN_ERROR = 30
_OUTWEIGHS_AN_EARLIER_WAIT = 62
_OUTWEIGHS_A_LATER_WAIT = 50
_FROM_THE_NPU = re.compile(
    r"\b(NPU|ACL|HCCL|OPS) (\w+ )?(error|stream|failed)|call aclnn|Ascend Error|\b(acl|rt)[A-Z]\w+|\.cpp:\d+",
    re.I,
)
SIGNALS = {"-9": "SIGKILL", "-11": "SIGSEGV", "-7": "SIGBUS", "-4": "SIGILL", "-8": "SIGFPE"}
"""By exit status, those that no launcher sends after another process has failed."""
_ERRORS = ("fault", "secondary", "wait", "exception", "exit", "aftermath", "wrapper", "unknown")


@dataclass(eq=False)
class ErrorLog:
    process: ProcessLog
    fault: LogEvent | None = None
    """A cause of its own."""
    wait: LogEvent | None = None
    unexplained: LogEvent | None = None
    """Its first error of any kind, if it has neither of those."""
    has_died: bool = False
    fields: Fields = field(default_factory=Fields)
    """Those of the failure's lines. The first value of each counts."""
    events: list[LogEvent] = field(default_factory=list)
    """The failure's lines."""
    survived: list[LogEvent] = field(default_factory=list)

    @property
    def event(self) -> LogEvent | None:
        return self.fault or self.wait or self.unexplained

    @property
    def at(self) -> Moment:
        return self.event.at if self.event else Moment()

    @property
    def cause(self) -> str:
        return self.fault.cause if self.fault else ""


def error_log(process: ProcessLog, *, forgiving: bool = True) -> ErrorLog:
    """Without `forgiving`, only a reported recovery shows that an error was survived."""
    log = ErrorLog(process)
    recovered = max((at for at, event in enumerate(process.events) if event.role == "recovery"), default=-1)
    live = []
    for at, event in enumerate(process.events):
        if event.role in _ERRORS and (at < recovered or (forgiving and _was_survived(event, process))):
            log.survived.append(event)
        else:
            live.append(event)
    live = _with_own_faults(_without_background_errors(live))
    log.has_died = any(event.role in ("aftermath", "exit", "wrapper", "exception") for event in live)
    if first := next((event for event in live if event.role in ("fault", "secondary", "wait")), None):
        log.events = [event for event in live if _is_near(event, first)]
        log.fields = _fields_of(log.events)
        _choose(log, first)
    else:
        log.unexplained = _first_unexplained(live)
    return log


def _first_unexplained(events: Sequence[LogEvent]) -> LogEvent | None:
    # Only a failed task makes HCCL print what its heartbeats knew.
    errors = [event for event in events if event.role in _ERRORS or event.signature == "cluster-exception"]
    of_aftermath = {(event.file, event.line) for event in errors if event.role == "aftermath"}
    errors = [
        item for item in errors if item.role == "aftermath" or (item.file, item.line) not in of_aftermath
    ]
    return min(errors, key=lambda event: event.role in ("aftermath", "exit"), default=None)


def _fields_of(events: Sequence[LogEvent]) -> Fields:
    fields = Fields()
    for event in reversed(events):
        if event.role not in ("identity", "notice", "exception"):
            fields.update(event.fields)
    # In a model, the model's own task fails first, and only this line has the kernel's.
    fields.update(next((event.fields for event in events if event.signature == "kernel-failed"), {}))
    return fields


def _is_near(event: LogEvent, first: LogEvent) -> bool:
    is_same_message = event.file == first.file and 0 <= event.line - first.line <= _MESSAGE_LINES
    return is_same_message or clocks.distance(first.at, event.at) <= _BURST_SECONDS


def _was_survived(event: LogEvent, process: ProcessLog) -> bool:
    if (
        event.role == "unknown"
        and (event.progress_after or event.lines_after >= _LINES_AFTER_AN_UNKNOWN_ERROR)
        and _is_on_console(event, process)
    ):
        return True
    # PyTorch puts the rank before an exception only if nothing caught it.
    is_uncaught = any(stream.rank is not None and stream.is_console for stream in process.streams)
    may_be_caught = event.lasts is not None or event.role in ("exception", "aftermath")
    if may_be_caught and not is_uncaught and event.progress_after >= _PROGRESS_AFTER_A_FAULT:
        return True
    return event.lasts is not None and clocks.is_before(event.last_at, process.last_activity, event.lasts)


def _is_on_console(event: LogEvent, process: ProcessLog) -> bool:
    return any(stream.is_console and stream.file == event.file for stream in process.streams)


def _without_background_errors(events: Sequence[LogEvent]) -> list[LogEvent]:
    """A thread's exception may leave the job hanging, so it stays as an error of no known kind."""
    kept, background = [], None
    for event in events:
        if event.role == "background":
            background = event
        elif background and event.role == "exception":
            if "thread" in background.fields and not re.search("EOF|Pipe|Connection", event.fields["type"]):
                kept.append(replace(event, role="unknown"))
            background = None
        elif not (background and event.role == "wrapper" and event.line <= background.line + 8):
            kept.append(event)
    return kept


def _with_own_faults(events: Sequence[LogEvent]) -> list[LogEvent]:
    """Turns the exceptions and exits that nothing else explains into faults."""
    result = list(events)
    for at, event in enumerate(events):
        if event.role == "exception" and _is_plain(event, events[max(at - 8, 0) : at + 60]):
            result[at] = replace(event, role="fault", cause="host_error", weight=25)
        elif event.role == "exit" and event.fields["status"] in SIGNALS:
            result[at] = replace(event, role="fault", cause="process_exit", weight=15)
    return result


def _is_plain(exception: LogEvent, around: Sequence[LogEvent]) -> bool:
    """Whether it is the program's own, and neither carries a failure of the NPU nor follows another's."""
    same_file = [event for event in around if event.file == exception.file]
    if any(
        event.line == exception.line and event.role not in ("exception", "identity") for event in same_file
    ):
        return False
    after = [event for event in same_file if event.line > exception.line]
    if _is_handled(after):
        return False
    if not exception.fields["type"].endswith("RuntimeError"):
        return True
    message = [event for event in after if event.line <= exception.line + _MESSAGE_LINES]
    return not _names_a_cause(message) and not _FROM_THE_NPU.search(exception.fields.get("message", ""))


def _is_handled(after: Sequence[LogEvent]) -> bool:
    if len(after) < 2 or after[0].role != "handled":
        return False
    return all(event.role != "aftermath" for event in after[:3])


def _names_a_cause(message: Sequence[LogEvent]) -> bool:
    own = takewhile(lambda event: event.role != "exception", message)
    return any(
        event.role in ("fault", "secondary", "wait") and event.cause != "process_exit" for event in own
    )


def _choose(log: ErrorLog, first: LogEvent) -> None:
    if first.cause == "host_error":
        log.fault, log.fields = first, first.fields
        return
    waits = [event for event in log.events if event.role == "wait"]
    faults = [
        event for event in log.events if event.role in ("fault", "secondary") and event.cause != "host_error"
    ]
    fault = max(faults, key=lambda event: event.weight, default=None)
    fault = fault and _refined(fault, log.fields)
    if fault and fault.role == "wait":
        waits.append(fault)
        fault = None
    if fault and waits and _follows_from_a_wait(fault, first):
        fault = None
    log.fault = fault
    # A timeout in setting up a link also shows as one of the collective.
    log.wait = min(
        waits, key=lambda event: (event.cause != "hccl_connect", event.role != "wait"), default=None
    )


def _follows_from_a_wait(fault: LogEvent, first: LogEvent) -> bool:
    """A wait ends in errors of its own, such as a failed AI CPU kernel."""
    limit = _OUTWEIGHS_AN_EARLIER_WAIT if first.role == "wait" else _OUTWEIGHS_A_LATER_WAIT
    return fault.weight < limit


def _refined(fault: LogEvent, fields: dict[str, str]) -> LogEvent:
    """What a core's error bits and the kernel's name add."""
    if fault.cause not in ("aicore_error", "aicore_timeout", "aicpu_error", "kernel_assert"):
        return fault
    kinds = {error.kind for error in decoded_errors(fields)}
    if "hardware" in kinds:
        return replace(fault, role="fault", cause="hardware", weight=90)
    if is_trap(fields):
        return replace(fault, cause="kernel_assert")
    if communicates(fields.get("kernel", "")) and fault.cause in ("aicore_timeout", "aicpu_error"):
        return replace(fault, role="wait", cause="hccl_timeout")
    if communicates(fields.get("kernel", "")) or fields.get("code") == "507057":
        return replace(fault, role="secondary")
    return fault
