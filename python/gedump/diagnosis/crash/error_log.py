"""The root error of one process, from its own lines alone.

Its first error with a cause starts the failure. Of the errors in the two minutes around that, the earliest
of the best tier is the root, since the first line is often only a wrapper.
"""

from __future__ import annotations

from collections.abc import Sequence

import msgspec
from msgspec.structs import replace

from gedump.diagnosis.crash.kernels import communicates, decoded_errors, is_trap
from gedump.formats.logs.signatures import causes
from gedump.job import clocks
from gedump.job.processes import ProcessLog
from gedump.records.logs import FAULTS, WITH_A_CAUSE, Fields, LogEvent, Tier
from gedump.records.where import Moment

_BURST_SECONDS = 120
_BLOCK_LINES = 200
"""An error block has two lines for each core."""
_MESSAGE_LINES = 40
_OF_A_KERNEL = ("aicore_error", "aicore_timeout", "aicpu_error", "kernel_assert")
_CARRIERS = ("RuntimeError", "InternalError", "SystemError", "Fail")
"""Frameworks raise these for an error of the platform, whose lines then follow."""
_MOST_TELLING = ("unknown", "wrapper", "aftermath")


class ErrorLog(msgspec.Struct, eq=False):
    process: ProcessLog
    root: LogEvent
    errors: list[LogEvent]
    """Those of the failure."""
    events: list[LogEvent]
    """The same, with the details around them."""
    fields: Fields
    """Those of its events. The first value of each counts."""

    @property
    def at(self) -> Moment:
        return self.root.at

    @property
    def cause(self) -> str:
        return self.root.cause

    @property
    def has_faulted(self) -> bool:
        return self.root.role in FAULTS

    def quotes(self) -> list[LogEvent]:
        """The root, the platform's own words, and both ends of a chain of exceptions. The best first."""
        reasons = [event for event in self.errors if "reason" in event.fields][:1]
        if self.root.tier <= Tier.MESSAGE:
            return _one_for_each_text([self.root, *reasons])
        unknown = [event for event in self.errors if event.role == "unknown"][:1]
        raised = [event for event in self.errors if "type" in event.fields and event.role != "aftermath"]
        # A code says less than the words that come with it.
        first = [self.root, *reasons] if self.root.role == "exception" else [*reasons, self.root]
        return _one_for_each_text([*first, *unknown, *raised[:1], *raised[-1:]])


def _one_for_each_text(events: Sequence[LogEvent]) -> list[LogEvent]:
    first = {event.text: event for event in reversed(events)}
    return [first[text] for text in dict.fromkeys(event.text for event in events)]


def error_log(process: ProcessLog, errors: list[LogEvent]) -> ErrorLog:
    """`errors` are those that it did not survive."""
    with_a_cause = [event for event in errors if event.role in WITH_A_CAUSE]
    first = (with_a_cause or sorted(errors, key=lambda event: _MOST_TELLING.index(event.role)))[0]
    errors = _until_the_program_raised([event for event in errors if _is_near(event, first)])
    relevant = {*errors, *process.of("detail")}
    events = [event for event in process.events if event in relevant and _is_near(event, first)]
    fields = Fields()
    for event in reversed(events):
        fields.update(event.fields)
    # In a model, the model's own task fails first, and only this line has the kernel's.
    fields.update(next((event.fields for event in events if event.signature == "kernel-failed"), {}))
    return ErrorLog(process, _refined(_root(errors, first), fields), errors, events, fields)


def _is_near(event: LogEvent, first: LogEvent) -> bool:
    is_same_message = event.file == first.file and 0 <= event.line - first.line <= _BLOCK_LINES
    return is_same_message or clocks.distance(first.at, event.at) <= _BURST_SECONDS


def _until_the_program_raised(errors: list[LogEvent]) -> list[LogEvent]:
    """What comes after the program's own exception cannot have led to it."""
    for at, event in enumerate(errors):
        if event.role == "exception" and "handled" not in event.fields:
            message = (later for later in errors[at + 1 :] if later.line - event.line <= _MESSAGE_LINES)
            is_carried = _may_carry(event) and any(map(_is_of_the_platform, message))
            return errors if is_carried else errors[: at + 1]
    return errors


def _may_carry(event: LogEvent) -> bool:
    return event.fields.get("type", "").endswith(_CARRIERS)


def _is_of_the_platform(event: LogEvent) -> bool:
    """torch_npu stamps every exception, so its own codes say nothing unless they have a cause."""
    is_code = not event.fields.get("code", "ERR").startswith("ERR")
    return event.role != "aftermath" and (event.tier < Tier.WRAPPER or is_code or not event.is_on_console)


def _root(errors: list[LogEvent], first: LogEvent) -> LogEvent:
    candidates = [event for event in errors if event.role in WITH_A_CAUSE]
    root = min(candidates, key=lambda event: event.tier, default=first)
    for event in candidates:
        if root.cause in causes()[event.cause].refines:
            root = event
    if root.role == "exception" and _may_carry(root):
        # An error of the platform led to it, even if that names no cause.
        return next(filter(_is_of_the_platform, errors), root)
    return root


def _refined(root: LogEvent, fields: Fields) -> LogEvent:
    """What a core's error bits and the kernel's name add."""
    if root.cause not in _OF_A_KERNEL:
        return root
    if "hardware" in {error.kind for error in decoded_errors(fields)}:
        return replace(root, role="fault", cause="hardware")
    if is_trap(fields):
        return replace(root, cause="kernel_assert")
    if not communicates(fields.get("kernel", "")):
        return replace(root, role="secondary") if fields.get("code") == "507057" else root
    if root.cause in ("aicore_timeout", "aicpu_error"):
        return replace(root, role="wait", cause="hccl_timeout")
    return replace(root, role="secondary")
