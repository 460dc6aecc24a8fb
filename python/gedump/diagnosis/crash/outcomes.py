"""How one process ended, judged from its own lines alone.

Its first error that it did not survive starts the failure. Of the faults in the two minutes from there,
the heaviest is the cause, since the first line is often only a wrapper.
"""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass, field

from msgspec.structs import replace

from gedump.diagnosis.crash.kernels import communicates, decoded_errors, is_trap
from gedump.diagnosis.crash.processes import Process
from gedump.records.logs import LogEvent

_BURST_SECONDS = 120
_MESSAGE_LINES = 40
_PROGRESS_AFTER_A_FAULT = 10
_LINES_AFTER_AN_UNKNOWN_ERROR = 30
_OUTWEIGHS_A_WAIT = 62
_FROM_THE_NPU = re.compile(
    r"\b(NPU|ACL|HCCL|OPS) (\w+ )?(error|stream|failed)|call aclnn|Ascend Error|\b(acl|rt)[A-Z]\w+|\.cpp:\d+",
    re.I,
)
_KILLED = {
    "-9": "killed (SIGKILL), as when the host runs out of memory",
    "-11": "a crash (SIGSEGV)",
    "-7": "a crash (SIGBUS)",
    "-4": "a crash (SIGILL)",
    "-8": "a crash (SIGFPE)",
}
_ERRORS = ("fault", "secondary", "wait", "exception", "exit", "aftermath", "wrapper", "unknown")


@dataclass(eq=False)
class Outcome:
    process: Process
    fault: LogEvent | None = None
    """A cause of its own."""
    wait: LogEvent | None = None
    unexplained: LogEvent | None = None
    """Its first error of any kind, if it has neither of those."""
    has_died: bool = False
    fields: dict[str, str] = field(default_factory=dict)
    """Those of the failure's lines. The first value of each counts."""
    events: list[LogEvent] = field(default_factory=list)
    """The failure's lines."""
    survived: list[LogEvent] = field(default_factory=list)

    @property
    def event(self) -> LogEvent | None:
        return self.fault or self.wait or self.unexplained


def outcome_of(process: Process, *, forgiving: bool = True) -> Outcome:
    """Without `forgiving`, only the progress of the job shows that an error was survived."""
    outcome = Outcome(process)
    recovered = max((at for at, event in enumerate(process.events) if event.role == "recovery"), default=-1)
    live = []
    for at, event in enumerate(process.events):
        if event.role in _ERRORS and (at < recovered or (forgiving and _was_survived(event, process))):
            outcome.survived.append(event)
        else:
            live.append(event)
    live = _with_own_faults(_without_asides(live))
    outcome.has_died = any(event.role in ("aftermath", "exit", "wrapper", "exception") for event in live)
    first = next((event for event in live if event.role in ("fault", "secondary", "wait")), None)
    if first is None:
        # Only a failed task makes HCCL print what its heartbeats knew.
        errors = [event for event in live if event.role in _ERRORS or event.signature == "cluster-exception"]
        of_aftermath = {(event.file, event.line) for event in errors if event.role == "aftermath"}
        errors = [e for e in errors if e.role == "aftermath" or (e.file, e.line) not in of_aftermath]
        outcome.unexplained = min(errors, key=lambda event: event.role in ("aftermath", "exit"), default=None)
        return outcome
    outcome.events = [event for event in live if _is_near(event, first)]
    for event in outcome.events:
        if event.role not in ("identity", "notice", "exception"):
            outcome.fields = event.fields | outcome.fields
    # In a model, the model's own task fails first, and only this line has the kernel's.
    outcome.fields |= next(
        (event.fields for event in outcome.events if event.signature == "kernel-failed"), {}
    )
    _choose(outcome, first)
    return outcome


def _is_near(event: LogEvent, first: LogEvent) -> bool:
    if (
        not event.at
        or not first.at
        or (event.file == first.file and 0 <= event.line - first.line <= _MESSAGE_LINES)
    ):
        return True
    return abs(event.at.seconds - first.at.seconds) <= _BURST_SECONDS


def _was_survived(event: LogEvent, process: Process) -> bool:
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
    activity = process.last_activity
    return (
        event.lasts is not None
        and bool(event.last_at)
        and activity.seconds - event.last_at.seconds > event.lasts
    )


def _is_on_console(event: LogEvent, process: Process) -> bool:
    return any(stream.is_console and stream.file == event.file for stream in process.streams)


def _without_asides(events: Sequence[LogEvent]) -> list[LogEvent]:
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
        elif event.role == "exit" and event.fields["status"] in _KILLED:
            fields = event.fields | {"reason": _KILLED[event.fields["status"]]}
            result[at] = replace(event, role="fault", cause="process_exit", weight=15, fields=fields)
    return result


def _is_plain(exception: LogEvent, around: Sequence[LogEvent]) -> bool:
    """Whether it is the program's own, and neither carries a failure of the NPU nor follows another's."""
    same_file = [event for event in around if event.file == exception.file]
    if any(
        event.line == exception.line and event.role not in ("exception", "identity") for event in same_file
    ):
        return False
    after = [event for event in same_file if event.line > exception.line]
    if (
        len(after) > 1
        and after[0].role == "handled"
        and not any(event.role == "aftermath" for event in after[:3])
    ):
        return False
    if not exception.fields["type"].endswith("RuntimeError"):
        return True
    message = [event for event in after if event.line <= exception.line + _MESSAGE_LINES]
    end = next((at for at, event in enumerate(message) if event.role == "exception"), len(message))
    has_cause = any(
        event.role in ("fault", "secondary", "wait") and event.cause != "process_exit"
        for event in message[:end]
    )
    return not has_cause and not _FROM_THE_NPU.search(exception.fields.get("message", ""))


def _choose(outcome: Outcome, first: LogEvent) -> None:
    if first.cause == "host_error":
        outcome.fault, outcome.fields = first, first.fields
        return
    waits = [event for event in outcome.events if event.role == "wait"]
    faults = [
        event
        for event in outcome.events
        if event.role in ("fault", "secondary") and event.cause != "host_error"
    ]
    fault = max(faults, key=lambda event: event.weight, default=None)
    fault = fault and _refined(fault, outcome.fields)
    if fault and fault.role == "wait":
        waits.append(fault)
        fault = None
    # A wait ends in errors of its own, such as a failed AI CPU kernel.
    if fault and waits and (first.role == "wait" or fault.weight < 50) and fault.weight < _OUTWEIGHS_A_WAIT:
        fault = None
    outcome.fault = fault
    # A timeout in setting up a link also shows as one of the collective.
    outcome.wait = min(
        waits, key=lambda event: (event.cause != "hccl_connect", event.role != "wait"), default=None
    )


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
