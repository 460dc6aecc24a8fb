"""The output of one attempt in each of its consoles, whoever wrote the lines."""

from __future__ import annotations

import msgspec

from gedump.job.attempts import Attempt
from gedump.job.parts import grouped
from gedump.records.logs import ERRORS, Course, LogEvent, Loop, Role
from gedump.storage.file import File


class Console(msgspec.Struct, eq=False):
    file: File
    course: Course
    events: list[LogEvent]
    """In the order of their lines."""
    trains: bool
    """Whether it shows a loss."""

    def of(self, *roles: Role) -> list[LogEvent]:
        return [event for event in self.events if event.role in roles]

    @property
    def last_role(self) -> Role:
        """That of its last error or finish."""
        roles: list[Role] = [event.role for event in self.of(*ERRORS, "finish")]
        return roles[-1] if roles else "detail"

    @property
    def loops(self) -> list[Loop]:
        """Those since its last finish."""
        start = max((event.line for event in self.of("finish")), default=0)
        return [loop for loop in self.course.loops if loop.line > start]


def consoles_of(attempt: Attempt) -> list[Console]:
    streams = (stream for process in attempt.processes for stream in process.streams if stream.is_console)
    return [
        Console(
            own[0].file,
            own[0].course,
            sorted((event for stream in own for event in stream.events), key=lambda event: event.line),
            any(series.quantity == "loss" for stream in own for series in stream.series),
        )
        for own in grouped(streams, lambda stream: stream.file)
    ]
