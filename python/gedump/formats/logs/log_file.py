"""Turns a log into one record for each of its writers."""

from __future__ import annotations

import posixpath
import re
from collections.abc import Iterator, Sequence
from functools import lru_cache

import msgspec

from gedump.formats.logs.codes import look_up
from gedump.formats.logs.signatures import Signature, scanner, signatures
from gedump.formats.reader import Claim, Reader, Request, unread
from gedump.records.base import Record
from gedump.records.logs import Fields, LogEvent, LogStream, Role
from gedump.records.where import YEARLESS, Moment, Where
from gedump.storage.batch import Head, ReadError, call_core
from gedump.storage.file import File, Folder

_CANN_NAME = re.compile(r"(?:plog|device)-(?:app-)?(?P<pid>\d{1,9})_\d{17}.*\.log")
_LOG_NAME = re.compile(
    r".*\.(log|out|err|stdout|stderr)([._-][\d._-]+)?|std(out|err).*|.*\blogs?\b.*\.txt", re.I
)
_NO_LOG = re.compile(
    r".*\.(pyi?|ipynb|sh|c|cc|cpp|h|hpp|rs|go|java|js|ts|md|rst|html?|xml|ya?ml|toml|ini|[ct]sv|patch|diff)",
    re.I,
)
_LOOKS_LIKE_A_LOG = re.compile(
    rb"\[(ERROR|INFO|WARNING|EVENT)\]|\b(INFO|WARNING|ERROR)\b.{0,40}\d\d:\d\d:\d\d|\d\d:\d\d:\d\d.{0,60}\b(INFO|WARNING|ERROR)\b"
    rb"|\[ *\d+\.\d{6}\] |Traceback \(most recent"
    rb"|\[rank\d+\]:|[WEI]\d{4} \d\d:\d\d|\w+(Error|Warning): |\bE[0-9A-Z]\d{4}\)?: "
)
# CANN's own folders, and those that collectors put around them.
_LOG_FOLDERS = re.compile(
    r"(/(debug|run|security|plog|plogs|device-\d+|logs?|ascend|process_log|dfx|host|cann|console|rank_?\d+))*$",
    re.I,
)
_CODE_WEIGHTS = {
    "hardware": 90,
    "kernel_assert": 80,
    "hccl_mismatch": 75,
    "hccl_config": 72,
    "aicore_timeout": 70,
    "network": 70,
    "copy_error": 62,
    "aicpu_error": 57,
    "aicore_error": 56,
    "graph_capture": 52,
    "unsupported_operator": 44,
    "environment": 42,
    "out_of_memory": 40,
    "resource_limit": 37,
    "compile_error": 35,
    "bad_argument": 30,
}
_ROLES_WITHOUT_CAUSE: dict[str, Role] = {
    "(consequence)": "aftermath",
    "(none)": "detail",
    "(wrapper)": "wrapper",
}
_HEAVY = 50
"""No process goes on after a fault of this weight."""
_KEYWORDS = ("peer", "status")
"""Rules compare these fields with words. Signatures ignore case, so the rules must too."""
_Stamp = tuple[int, int]


class _Place(msgspec.Struct, gc=False):
    line: int
    stamp: _Stamp
    progress: int


class _Event(msgspec.Struct, gc=False):
    first: _Place
    last: _Place
    count: int
    text: str
    hits: list[tuple[int, list[tuple[str, str]]]]


class _Writer(msgspec.Struct, gc=False):
    pid: int | None
    rank: int | None
    label: str
    address: str
    attempt: int


class _Stream(msgspec.Struct, gc=False):
    writer: _Writer
    start: _Stamp
    last_activity: _Stamp
    events: list[_Event]
    last_events: list[_Event]
    dropped: int


class _Scan(msgspec.Struct):
    streams: list[_Stream]
    lines: int
    progress: int
    is_of_a_job: bool
    is_past_limits: bool


class LogFile:
    """The events of one log."""

    kind = "log"
    problem = None

    def __init__(self, file: File, streams: list[LogStream]) -> None:
        self.path, self.streams = file.path, streams

    def __repr__(self) -> str:
        return f"<LogFile {self.path}: {sum(len(stream.events) for stream in self.streams)} events>"


def _claims(file: File, head: Head, request: Request) -> Claim:
    # A log may hold a few bytes of anything, and a crash can leave a run of zeros in it.
    if b"\0" in head.data[:256] or (request.dtype and file.is_named):
        return Claim.NO
    looks_like_one = _LOOKS_LIKE_A_LOG.search(head.data) is not None
    if _LOG_NAME.fullmatch(file.name):
        return Claim.LIKELY if looks_like_one else Claim.MAYBE
    if file.is_named and not file.name.endswith((".npy", ".npz", ".bin", ".safetensors")):
        return Claim.TEXT
    return Claim.TEXT if looks_like_one and not _NO_LOG.fullmatch(file.name) else Claim.NO


@lru_cache(maxsize=1024)
def _where(folder: Folder) -> Where:
    root = _LOG_FOLDERS.sub("", folder.location, count=1) or folder.location
    device = re.search(r"/device-(\d{1,3})$", folder.location)
    return Where(
        root, posixpath.basename(root), device=int(device[1]) if device else None, aliases=folder.aliases
    )


@lru_cache(maxsize=4096)
def _whole_seconds(digits: int) -> int:
    return Moment.of_stamp(str(digits), "local").micros


class _Scanned:
    def __init__(self, file: File, scan: _Scan) -> None:
        self.file, self.scan = file, scan
        stamps = (
            stamp[0]
            for stream in scan.streams
            for stamp in (stream.start, *(e.first.stamp for e in stream.events))
        )
        # A device's own system logs errors all the time, and for no job.
        self.is_of_the_system = file.name.startswith(("device-os_", "event_"))
        dated = next((digits for digits in stamps if digits >= 2000 * 10**10), 0)
        self.year, self.month = divmod(dated // 10**8, 100)

    def moment(self, stamp: _Stamp) -> Moment:
        digits, fraction = stamp
        if 0 < digits < 10**10 and not self.year:
            return Moment(_whole_seconds(YEARLESS * 10**10 + digits) + fraction, "local")
        if digits < 10**10:
            # The year that puts it nearest to the file's dated lines.
            digits += (self.year + round((self.month - digits // 10**8) / 12)) * 10**10
        micros = _whole_seconds(digits)
        return Moment(micros + fraction, "local") if micros > 10**14 else Moment()

    def streams(self) -> Iterator[LogStream]:
        named = _CANN_NAME.match(self.file.name)
        for stream in self.scan.streams:
            writer = stream.writer
            yield LogStream(
                self.file,
                _where(self.file.folder),
                self.moment(stream.start),
                is_console=not named,
                # The lines of a device's log have the pid of a process on the device.
                pid=int(named["pid"]) if named else writer.pid,
                rank=writer.rank,
                label=writer.label,
                address=writer.address,
                attempt=writer.attempt,
                last_activity=self.moment(stream.last_activity),
                events=[
                    event for found in (*stream.events, *stream.last_events) for event in self._events(found)
                ],
                dropped=stream.dropped,
            )

    def _events(self, found: _Event) -> Iterator[LogEvent]:
        unknown = LogEvent(
            file=self.file,
            line=found.first.line,
            at=self.moment(found.first.stamp),
            last_at=self.moment(found.last.stamp),
            count=found.count,
            text=found.text,
            signature="",
            role="unknown",
            lasts=10,
            progress_after=self.scan.progress - found.last.progress,
            lines_after=self.scan.lines - found.last.line,
        )
        if not found.hits and not self.is_of_the_system:
            yield unknown
        for row, fields in found.hits:
            yield _matched(unknown, signatures()[row], _fields(fields))


def _fields(captured: list[tuple[str, str]]) -> Fields:
    """An expression cannot use one name twice, so the second has "_2"."""
    fields = Fields((name.removesuffix("_2"), text) for name, text in captured)
    fields.update((name, fields[name].lower()) for name in _KEYWORDS if name in fields)
    return fields


def _matched(line: LogEvent, signature: Signature, fields: Fields) -> LogEvent:
    event = msgspec.structs.replace(
        line,
        signature=signature.name,
        role=signature.role,
        cause=signature.cause,
        weight=signature.weight,
        lasts=signature.lasts,
        fields=fields,
    )
    if event.role == "code":
        _interpret_code(event)
    return event


def _interpret_code(event: LogEvent) -> None:
    known = look_up(event.fields["code"])
    cause = known.cause if known else "(wrapper)"
    if cause in _CODE_WEIGHTS:
        event.role, event.cause = "secondary" if cause in ("copy_error", "network") else "fault", cause
        # torch_npu's codes and HCCL's results are coarse, so anything more exact outweighs them.
        is_coarse = event.signature in ("torch-npu-code", "hccl-result")
        event.weight = 20 if is_coarse else _CODE_WEIGHTS[cause]
        event.lasts = None if event.weight >= _HEAVY else 30 if cause == "out_of_memory" else 600
    elif cause in ("hccl_timeout", "hccl_connect"):
        event.role, event.cause = "wait", cause
    elif event.fields["code"] == "507057":
        event.role, event.cause, event.weight = "secondary", "aicore_error", 45
    else:
        event.role, event.lasts = _ROLES_WITHOUT_CAUSE[cause], 600


def _requested_stop(events: list[LogEvent]) -> LogEvent | None:
    """The first order to stop, unless it only follows a failure."""
    stops = (event for event in events if event.role == "stop")
    if not (stop := min(stops, key=lambda event: event.line, default=None)):
        return None
    just_before = (
        item for item in events if item.line < stop.line and item.progress_after == stop.progress_after
    )
    follows_a_failure = any(item.role in ("fault", "wait", "exception", "aftermath") for item in just_before)
    return None if follows_a_failure else stop


def _is_of_teardown(event: LogEvent, stop: LogEvent) -> bool:
    return event.line >= stop.line and event.weight < _HEAVY and event.progress_after >= stop.progress_after


def _without_teardown(streams: list[LogStream]) -> list[LogStream]:
    """A server that is told to stop takes its workers down, and they complain."""
    if stop := _requested_stop([event for stream in streams for event in stream.events]):
        attempt = next(stream.attempt for stream in streams if stop in stream.events)
        for stream in (stream for stream in streams if stream.attempt == attempt):
            stream.events = [event for event in stream.events if not _is_of_teardown(event, stop)]
    return streams


def _scan(files: Sequence[File]) -> Iterator[tuple[File, _Scan | ReadError]]:
    items = [(file.span, _CANN_NAME.match(file.name) is not None) for file in files]
    for file, (_, is_cann_file), scan in zip(
        files, items, call_core(scanner().scan, items, _Scan), strict=True
    ):
        if isinstance(scan, _Scan) and not (scan.is_of_a_job or is_cann_file):
            yield file, ReadError("foreign", "a text with no sign of a job: no log lines, errors or progress")
        else:
            yield file, scan


def _read(files: Sequence[File], request: Request) -> Iterator[Record]:
    for file, scan in _scan(files):
        if isinstance(scan, ReadError):
            yield unread(file, scan, "nothing" if scan.kind == "foreign" else "logs")
            continue
        yield from _without_teardown(list(_Scanned(file, scan).streams()))
        if scan.is_past_limits:
            yield unread(file, ReadError("limit", "it has more writers than the limit of 50,000"), "logs")


def _open(files: Sequence[File], request: Request) -> list[LogFile | ReadError]:
    return [
        scan if isinstance(scan, ReadError) else LogFile(file, list(_Scanned(file, scan).streams()))
        for file, scan in _scan(files)
    ]


READER = Reader(
    name="logs",
    holds="logs",
    knows_name=lambda file: (
        file.name.startswith(("plog-", "device-")) and _CANN_NAME.fullmatch(file.name) is not None
    ),
    claims=_claims,
    read=_read,
    open=_open,
)
