"""What a log says, as far as a diagnosis needs it."""

from __future__ import annotations

from typing import Literal, TypeAlias

import msgspec

from gedump.records.base import Record
from gedump.records.facts import Fact
from gedump.records.where import Moment, Process
from gedump.storage.file import File

_MAX_DIGITS = 20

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


class Fields(dict[str, str]):
    """What the named groups of signatures have captured."""

    def number(self, name: str) -> int | None:
        """`None` if the field is absent or no number. A log may hold digits of any length."""
        text = self.get(name, "")
        return int(text) if text.isascii() and text.isdigit() and len(text) <= _MAX_DIGITS else None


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
    fields: Fields = msgspec.field(default_factory=Fields)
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

    def summary(self) -> Fact:
        writer = Process(pid=self.pid) if self.pid else Process(rank=self.rank)
        errors = {event.line for event in self.events if event.role not in ("identity", "begin", "detail")}
        return Fact("files.log", writer=writer, errors=len(errors))
