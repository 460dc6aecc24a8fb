"""Turns a log into records: one for each of its writers, and those of its host."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import cast

import msgspec

from gedump.errors import FormatError
from gedump.formats.logs.claims import (
    has_log_name,
    is_text,
    pid_in_name,
    source_of,
    where_of_log,
)
from gedump.formats.logs.events import Hits, events_of
from gedump.formats.logs.notebook import outputs_of
from gedump.formats.logs.signatures import scanner, signatures
from gedump.formats.reader import Request, unread
from gedump.records.base import Record
from gedump.records.logs import Course, Fields, HostLog, Installed, LogEvent, LogStream, Loop, Sequel
from gedump.records.series import Quantity, Reading, Series
from gedump.records.where import YEARLESS, Moment
from gedump.storage.batch import HEAD_SIZE, ReadError, call_core
from gedump.storage.file import File, Span
from gedump.translation import tr

_UNKNOWN_ERROR_SECONDS = 10
_LINES_OF_A_PLAIN_LOG = 20
"""A script may print nothing but results."""
_FEW_FILES, _LITTLE_TEXT = 64, 1 << 18
_Stamp = tuple[int, int]


class _Place(msgspec.Struct, gc=False):
    line: int
    stamp: _Stamp
    offset: int
    work: int
    ordinary: int


class _Event(msgspec.Struct, gc=False):
    first: _Place
    last: _Place
    count: int
    text: str
    has_error_level: bool
    hits: Hits


class _Writer(msgspec.Struct, gc=False):
    pid: int | None
    rank: int | None
    label: str
    address: str
    attempt: int


class _Series(msgspec.Struct, gc=False):
    row: int
    readings: list[Reading]


class _Stream(msgspec.Struct, gc=False):
    writer: _Writer
    start: _Stamp | None
    last_activity: _Stamp
    ordinary: int
    series: list[_Series]
    events: list[_Event]
    last_events: list[_Event]
    dropped: int


class _Course(msgspec.Struct, gc=False):
    counters: list[Loop]
    step: int | None
    steps: int
    work_offset: int
    first_work: _Stamp
    last_work: _Stamp
    last_work_line: int
    last_work_text: str
    last_time: _Stamp


class _Scan(msgspec.Struct):
    streams: list[_Stream]
    courses: list[_Course]
    versions: list[tuple[str, str, int]]
    lines: int
    work: int
    is_of_a_job: bool
    is_past_limits: bool
    ends_in_zeros: bool


class LogFile:
    """The events of one log."""

    kind = "log"
    problem = None

    def __init__(self, file: File, streams: list[LogStream]) -> None:
        self.path, self.streams = file.path, streams

    def __repr__(self) -> str:
        return f"<LogFile {self.path}: {sum(len(stream.events) for stream in self.streams)} events>"


@lru_cache(maxsize=4096)
def _whole_seconds(digits: int) -> int:
    return Moment.of_stamp(str(digits), "local").micros


class _Scanned:
    def __init__(self, file: File, scan: _Scan) -> None:
        self.file, self.scan, self.source = file, scan, source_of(file)
        self.where = where_of_log(file.folder)
        stamps = (
            stamp[0]
            for stream in scan.streams
            for stamp in (stream.start or (0, 0), *(event.first.stamp for event in stream.events))
        )
        dated = next((digits for digits in stamps if digits >= 2000 * 10**10), 0)
        self.year, self.month = divmod(dated // 10**8, 100)
        self.courses = list(map(self._course, scan.courses))
        self.streams = list(map(self._stream, scan.streams))

    def records(self) -> Iterator[Record]:
        of_the_host = [stream for stream in self.streams if self._is_of_the_host(stream)]
        of_the_job = [stream for stream in self.streams if not self._is_of_the_host(stream)]
        if self._is_a_jobs_log(of_the_job):
            yield from of_the_job
        events = [event for stream in of_the_host for event in stream.events]
        events += [event for stream in of_the_job for event in stream.events if event.role == "state"]
        if events or of_the_host:
            yield HostLog(self.file, self.where, Moment(), _with_devices(events))
        for package, version, line in self.scan.versions:
            name = package.replace("vllm_", "vllm-")
            yield Installed(self.file, self.where, Moment(), name, version.rstrip("."), line)

    def _is_of_the_host(self, stream: LogStream) -> bool:
        return self.source == "system" or stream.label == "kernel"

    def _is_a_jobs_log(self, streams: list[LogStream]) -> bool:
        """Notes mention errors too, so more is asked of a file that is not called a log."""
        if self.scan.is_of_a_job or self.source == "unknown":
            return self.scan.is_of_a_job
        if events := [event for stream in streams for event in stream.events]:
            return any(event.role != "state" for event in events)
        is_plain = self.scan.lines >= _LINES_OF_A_PLAIN_LOG and not self.scan.versions
        return is_plain and has_log_name(self.file) and is_text(self.file.span.read(0, HEAD_SIZE))

    def moment(self, stamp: _Stamp | None) -> Moment:
        digits, fraction = stamp or (0, 0)
        if not digits:
            return Moment()
        if digits < 10**10 and not self.year:
            return Moment(_whole_seconds(YEARLESS * 10**10 + digits) + fraction, "local")
        if digits < 10**10:
            # The year that puts it nearest to the file's dated lines.
            digits += (self.year + round((self.month - digits // 10**8) / 12)) * 10**10
        micros = _whole_seconds(digits)
        return Moment(micros + fraction, "local") if micros > 10**14 else Moment()

    def _course(self, found: _Course) -> Course:
        return Course(
            loops=found.counters,
            step=found.step,
            steps=found.steps,
            first_work=self.moment(found.first_work),
            last_work=self.moment(found.last_work),
            last_work_line=found.last_work_line,
            last_work_text=found.last_work_text,
            end=self.moment(found.last_time),
            lines=self.scan.lines,
        )

    def _stream(self, stream: _Stream) -> LogStream:
        writer = stream.writer
        found = (*stream.events, *stream.last_events)
        return LogStream(
            self.file,
            self.where,
            self.moment(stream.start),
            is_console=self.source != "cann",
            # The lines of a device's log have the pid of a process on the device.
            pid=pid_in_name(self.file) or writer.pid,
            rank=writer.rank,
            label=writer.label,
            address=writer.address,
            attempt=writer.attempt,
            last_activity=self.moment(stream.last_activity),
            events=[event for line in found for event in self._events(line, stream)],
            dropped=stream.dropped,
            course=self.courses[writer.attempt],
            series=[
                Series(cast(Quantity, signatures()[item.row].name), self.file, item.readings)
                for item in stream.series
            ],
        )

    def _events(self, found: _Event, stream: _Stream) -> list[LogEvent]:
        last, writer = found.last, stream.writer
        line = LogEvent(
            file=self.file,
            line=found.first.line,
            at=self.moment(found.first.stamp),
            last_at=self.moment(last.stamp),
            count=found.count,
            text=found.text,
            signature="",
            role="unknown",
            lasts=_UNKNOWN_ERROR_SECONDS,
        )
        if self.source != "cann":
            work, reach = (
                self.scan.work - last.work,
                self.scan.courses[writer.attempt].work_offset - last.offset,
            )
            line.sequel, line.is_on_console = Sequel(work, reach, stream.ordinary - last.ordinary), True
            line.has_named_writer = bool(writer.label) or writer.rank is not None
        events = events_of(line, found.hits, has_error_level=found.has_error_level)
        # PyTorch puts the rank before an exception only if nothing caught it.
        for event in events if writer.rank is not None else ():
            if "type" in event.fields and "background" not in event.fields:
                event.fields["uncaught"] = "main"
        return events


def _with_devices(events: list[LogEvent]) -> list[LogEvent]:
    """Those with a cause. npu-smi names the device in its command line, and not with the codes."""
    device = Fields()
    for event in events:
        if event.signature == "health-command":
            device = event.fields
        elif event.signature == "health-codes":
            event.fields.update(device)
    return [event for event in events if event.cause]


def _span(file: File, request: Request) -> Span | ReadError:
    try:
        return outputs_of(file, request.spool) if file.name.endswith(".ipynb") else file.span
    except (OSError, FormatError) as error:
        return ReadError("io", ReadError.of(error).message)


def _is_much_text(spans: Sequence[Span]) -> bool:
    try:
        return len(spans) > _FEW_FILES or sum(span.length() for span in spans) > _LITTLE_TEXT
    except OSError:
        return True  # The scan reports the file.


def _scan(files: Sequence[File], request: Request) -> Iterator[tuple[File, _Scanned | ReadError]]:
    spans = [_span(file, request) for file in files]
    items = [
        (span, source_of(file)) for file, span in zip(files, spans, strict=True) if isinstance(span, Span)
    ]
    scans = iter(call_core(scanner(_is_much_text([span for span, _ in items])).scan, items, _Scan))
    for file, span in zip(files, spans, strict=True):
        scan = span if isinstance(span, ReadError) else next(scans)
        yield file, scan if isinstance(scan, ReadError) else _Scanned(file, scan)


def _no_log() -> ReadError:
    return ReadError("foreign", tr("a text with no sign of a job: no log lines, errors or progress"))


def _damage(scanned: _Scanned, has_records: bool) -> ReadError | None:
    if scanned.scan.is_past_limits:
        return ReadError("limit", tr("it has more writers than the limit of 50,000"))
    if scanned.scan.ends_in_zeros and (has_records or scanned.source != "unknown"):
        return ReadError("cut", tr("it ends in zeros, as a copy does that did not finish"))
    if has_records:
        return None
    if scanned.source == "cann":
        return ReadError("cut", tr("it holds no line of CANN, which makes a file only with its first line"))
    if ".log" in scanned.file.name and not is_text(scanned.file.span.read(0, HEAD_SIZE)):
        return ReadError("cut", tr("it is called a log, but holds no text"))
    return _no_log()


def read_files(files: Sequence[File], request: Request) -> Iterator[Record]:
    for file, scanned in _scan(files, request):
        if isinstance(scanned, ReadError):
            yield unread(file, scanned, "logs")
            continue
        yield from (records := list(scanned.records()))
        if damage := _damage(scanned, has_records=bool(records)):
            yield unread(file, damage, "nothing" if damage.kind == "foreign" else "logs")


def _opened(file: File, scanned: _Scanned | ReadError) -> LogFile | ReadError:
    if isinstance(scanned, ReadError):
        return scanned
    return LogFile(file, scanned.streams) if any(scanned.records()) else _no_log()


def open_files(files: Sequence[File], request: Request) -> list[LogFile | ReadError]:
    return [_opened(*pair) for pair in _scan(files, request)]
