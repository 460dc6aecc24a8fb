"""The events of one log."""

from __future__ import annotations

from itertools import groupby
from typing import Literal

import msgspec

from gedump.formats.logs.log_file import LogFile
from gedump.report.terminal import paragraphs, table
from gedump.report.wording import levels, phrase
from gedump.translation import tr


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

    def text(self) -> str:
        rows: list[list[object]] = [
            [tr("line"), tr("time"), tr("writer"), tr("kind"), tr("times"), tr("text")]
        ]
        for (line, text), same_line in groupby(self.events, lambda event: (event.line, event.text)):
            first, *others = same_line
            kinds = ", ".join(dict.fromkeys(event.cause or event.role for event in (first, *others)))
            rows.append(
                [
                    line,
                    first.time or "",
                    levels(rank=first.rank, pid=first.pid),
                    kinds,
                    first.count,
                    text[:160],
                ]
            )
        return paragraphs(
            [
                [phrase("A log with {count:count event}", count=len(rows) - 1)],
                table(rows) if self.events else [],
            ]
        )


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
