"""What a log says, as far as a diagnosis needs it."""

from __future__ import annotations

from typing import Literal, TypeAlias

import msgspec

from gedump.records.base import Record
from gedump.records.where import Moment
from gedump.storage.file import File
from gedump.wording import counted

Role: TypeAlias = Literal[
    "fault",
    "secondary",
    "wait",
    "notice",
    "code",
    "exit",
    "aftermath",
    "detail",
    "identity",
    "exception",
    "handled",
    "background",
    "stop",
    "recovery",
    "begin",
    "harmless",
    "progress",
    "finish",
    "start",
    "sign",
    "wrapper",
    "unknown",
]
"""See `formats/logs/signatures.ini`. A wrapper says that a call failed, and not why."""


class LogEvent(msgspec.Struct, gc=False, kw_only=True):
    """One signature's match in one line, and its repeats."""

    file: File
    line: int
    at: Moment
    last_at: Moment
    count: int
    text: str
    signature: str
    role: Role
    cause: str = ""
    weight: int = 0
    lasts: int | None = None
    fields: dict[str, str] = {}
    progress_after: int = 0
    """The lines of progress that follow its last repeat in the file."""
    lines_after: int = 0


class LogStream(Record, kw_only=True):
    """What one writer put into one file. `at` is the time of its first line."""

    is_console: bool
    pid: int | None
    rank: int | None
    label: str
    address: str
    attempt: int
    """Counts the restarts inside its file."""
    last_activity: Moment
    """Its last line below the error level."""
    events: list[LogEvent]
    dropped: int

    def summary(self) -> str:
        writer = (
            f"process {self.pid}" if self.pid else "the job" if self.rank is None else f"rank {self.rank}"
        )
        errors = {event.line for event in self.events if event.role not in ("identity", "begin", "detail")}
        return f"log of {writer}: {counted(len(errors), 'error line')}"
