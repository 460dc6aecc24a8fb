"""The events of one log."""

from __future__ import annotations

from typing import Literal

import msgspec

from gedump.formats.logs.log_file import LogFile


class EventView(msgspec.Struct, kw_only=True):
    line: int
    time: str | None
    pid: int | None
    rank: int | None
    count: int
    """How often it came."""
    role: str
    signature: str
    cause: str | None
    fields: dict[str, str]
    text: str


class LogView(msgspec.Struct, kw_only=True, tag="log", tag_field="kind"):
    schema: Literal[1] = 1
    file: str
    events: list[EventView]
    problems: list[str] = []


def log_view(log: LogFile) -> LogView:
    events = [
        EventView(
            line=event.line,
            time=event.at.iso() or event.at.time_of_day() or None,
            pid=stream.pid,
            rank=stream.rank,
            count=event.count,
            role=event.role,
            signature=event.signature,
            cause=event.cause or None,
            fields=event.fields,
            text=event.text,
        )
        for stream in log.streams
        for event in stream.events
    ]
    return LogView(file=log.path, events=sorted(events, key=lambda event: event.line))
