"""Joins the streams of all logs into processes, and finds what each process was."""

from __future__ import annotations

import bisect
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import takewhile

import msgspec
from msgspec.structs import replace

from gedump.job import clocks
from gedump.records.logs import Fields, LogEvent, LogStream, Role
from gedump.records.where import Moment, Process, Where

WORLD_GROUP = "hccl_world_group"
_NO_RANK = 4294967295
_MAX_GROUP = 1 << 20
_NEAR_LINES = 100


class ProcessLog(msgspec.Struct, eq=False):
    """What one process wrote, in all its files."""

    where: Where
    streams: list[LogStream] = []
    events: list[LogEvent] = []
    pid: int | None = None
    rank: int | None = None
    """The global one."""
    device: int | None = None
    physical: int | None = None
    server: str = ""
    label: str = ""
    addresses: set[str] = msgspec.field(default_factory=set)
    """Those of its device."""
    groups: dict[str, tuple[int, int]] = {}
    """For each communicator, its rank there and the size, or 0."""
    start: Moment = Moment()
    end: Moment = Moment()
    last_activity: Moment = Moment()
    identity: Process = msgspec.field(default_factory=Process)
    """Set when its attempt is whole."""
    has_local_rank: bool = False
    """Whether `rank` is only its index on its host."""

    def of(self, *roles: Role) -> list[LogEvent]:
        return [event for event in self.events if event.role in roles]

    def since_recovery(self, *roles: Role) -> list[LogEvent]:
        """Those after HCCL last resumed its communicators."""
        events = takewhile(lambda event: event.role != "recovery", reversed(self.of(*roles, "recovery")))
        return list(events)[::-1]

    @property
    def host_name(self) -> str:
        return self.server or self.where.root

    @property
    def physical_device(self) -> int | None:
        return self.device if self.physical is None else self.physical

    @property
    def is_worker(self) -> bool:
        """Launchers and child processes leave logs too."""
        return (
            self.rank is not None or bool(self.groups) or self.device is not None or self.physical is not None
        )


def find_processes(streams: Sequence[LogStream]) -> list[ProcessLog]:
    processes = list(_of_cann_files([stream for stream in streams if not stream.is_console]))
    by_pid = defaultdict(list)
    for process in processes:
        by_pid[process.pid].append(process)
    for pid, parts in _of_consoles([stream for stream in streams if stream.is_console]):
        same = _same_process(parts[0], by_pid.get(pid, []))
        if same is None:
            processes.append(same := ProcessLog(parts[0].where, pid=pid))
            if pid:
                by_pid[pid].append(same)
        same.streams += parts
    for process in processes:
        _describe(process)
    _take_spawn_index_for_rank(processes)
    return processes


def _take_spawn_index_for_rank(processes: Sequence[ProcessLog]) -> None:
    """torch.multiprocessing names a child by its index on the host. That is its rank in a job of one host."""
    named = [process for process in processes if _numbers(process.events, "spawn_index")]
    if len(named) != 1 or any(item.is_worker or item.where.root != named[0].where.root for item in processes):
        return
    named[0].rank, named[0].has_local_rank = _numbers(named[0].events, "spawn_index")[0], True


def _of_cann_files(streams: list[LogStream]) -> Iterator[ProcessLog]:
    """Containers reuse pids, so a file that starts afresh begins another process."""
    by_pid = defaultdict(list)
    for stream in streams:
        by_pid[stream.where.root, stream.pid].append(stream)
    for files in by_pid.values():
        process, firsts = None, set[str]()
        for stream in sorted(files, key=lambda stream: stream.at.micros):
            own = {
                event.fields.get("group", event.role)
                for event in stream.events
                if event.role == "begin" or ("size" in event.fields and event.role == "identity")
            }
            # Its run and its debug file may both tell of the same start.
            if process is None or (
                own & firsts
                and stream.at.seconds - _end(process.streams) > 0
                and stream.file.name.startswith("plog")
            ):
                process, firsts = ProcessLog(replace(stream.where, device=None), pid=stream.pid), set()
                yield process
            process.streams.append(stream)
            firsts |= own


def _end(streams: Iterable[LogStream]) -> float:
    moments = (
        moment
        for stream in streams
        for moment in (stream.at, stream.last_activity, *(e.last_at for e in stream.events[-1:]))
    )
    return max(moment.seconds for moment in moments)


def _same_process(stream: LogStream, namesakes: list[ProcessLog]) -> ProcessLog | None:
    """One with the same pid in another file of the same host, and near in time."""
    root = f"{stream.where.root}/"
    near = [
        process
        for process in namesakes
        if (root.startswith(f"{process.where.root}/") or process.where.root.startswith(root))
        and all(other.file != stream.file and not other.is_console for other in process.streams)
    ]
    if len({process.where.root for process in near}) != 1:
        return None
    return min(near, key=lambda process: abs(_end(process.streams) - _end([stream])))


def _of_consoles(streams: list[LogStream]) -> Iterator[tuple[int | None, list[LogStream]]]:
    """Yields each pid with its streams. A line that has both a pid and a rank ties the two."""
    by_attempt: dict[object, list[LogStream]] = defaultdict(list)
    for stream in streams:
        by_attempt[stream.file, stream.attempt] += _with_owners(stream)
    for parts in by_attempt.values():
        rank_of: dict[tuple[str, int], int] = {}
        for stream in parts:
            ranks = [stream.rank] if stream.rank is not None else _numbers(stream.events, "global_rank")
            for pid in [stream.pid] if stream.pid else _numbers(stream.events, "pid"):
                if ranks:
                    rank_of.setdefault((stream.address, pid), ranks[0])
        pid_of = {rank: pid for (_, pid), rank in reversed(rank_of.items())}
        joined: dict[tuple[object, ...], list[LogStream]] = defaultdict(list)
        for stream in parts:
            rank = rank_of.get((stream.address, stream.pid or 0)) if stream.rank is None else stream.rank
            if rank is None:
                joined[stream.pid, stream.address, "" if stream.pid else stream.label].append(stream)
            else:
                joined[pid_of.get(rank), rank].append(replace(stream, rank=rank))
        for (owner, *_), own in joined.items():
            yield owner if isinstance(owner, int) else None, own


def _numbers(events: Iterable[LogEvent], name: str) -> list[int]:
    return [number for event in events if (number := event.fields.number(name)) is not None]


def _with_owners(stream: LogStream) -> list[LogStream]:
    """Lines without a prefix belong to the nearest line that has a pid, and a launcher's to their subject."""
    is_shared = stream.pid is None and stream.rank is None
    marks = [event for event in stream.events if "pid" in event.fields] if is_shared else []
    lines = [mark.line for mark in marks]
    owned: dict[tuple[int | None, int | None], list[LogEvent]] = {(stream.pid, stream.rank): []}
    of_aftermath = {event.line for event in stream.events if event.role == "aftermath"}
    exit_rank = None
    for event in stream.events:
        owner = stream.pid, stream.rank
        if "exit_rank" in event.fields:
            exit_rank = event.fields.number("exit_rank")
        elif "target" in event.fields:
            owner, exit_rank = (event.fields.number("target"), exit_rank), None
        elif "own_rank" in event.fields:
            owner = None, event.fields.number("own_rank")
        elif marks and event.line not in of_aftermath:
            at = bisect.bisect_left(lines, event.line)
            # An exception's pid follows it, while an error block begins with its pid.
            near = marks[at : at + 1] if "type" in event.fields else marks[max(at - 1, 0) : at + 1]
            mark = min(near, key=lambda mark: abs(mark.line - event.line), default=None)
            if mark and abs(mark.line - event.line) <= _NEAR_LINES:
                owner = mark.fields.number("pid"), None
        owned.setdefault(owner, []).append(event)
    parts = [
        replace(stream, pid=pid, rank=rank, events=own, dropped=0, series=[])
        for (pid, rank), own in owned.items()
    ]
    parts[0].dropped, parts[0].series = stream.dropped, stream.series
    return parts


def _describe(process: ProcessLog) -> None:
    streams = process.streams
    events = [event for stream in streams for event in stream.events]
    is_one_file = all(stream.file == streams[0].file for stream in streams)
    events.sort(key=(lambda event: event.line) if is_one_file else (lambda event: clocks.order(event.at)))
    process.events = events
    moments = [stream.at for stream in streams] + [
        moment for event in events for moment in (event.at, event.last_at)
    ]
    process.last_activity = clocks.latest(stream.last_activity for stream in streams)
    moments.append(process.last_activity)
    process.start, process.end = clocks.earliest(moments), clocks.latest(moments)
    for stream in streams:
        process.rank = stream.rank if process.rank is None else process.rank
        process.device = stream.where.device if process.device is None else process.device
        process.label, process.server = process.label or stream.label, process.server or stream.address
    latest: dict[str, str] = {}
    for event in events:
        if event.role not in ("notice", "state"):
            _note_identity(process, event.fields)
        if event.role in ("identity", "wait"):
            latest = _note_group(process, event, latest)


def _note_identity(process: ProcessLog, fields: Fields) -> None:
    if process.rank is None:
        process.rank = fields.number("global_rank")
    if process.device is None:
        process.device = fields.number("device")
    if "physical" in fields:
        process.physical = fields.number("physical")
    if fields.get("server", "0.0.0.0") != "0.0.0.0":
        process.server = fields["server"]
    process.addresses.update(
        fields[name] for name in ("device_ip", "eid") if fields.get(name, "0.0.0.0") != "0.0.0.0"
    )


def _note_group(process: ProcessLog, event: LogEvent, before: dict[str, str]) -> dict[str, str]:
    """Some releases give the group and its size in one line, and the rank in the next."""
    own = event.fields
    fields = Fields(before | own) if event.role == "identity" and "size" not in own else own
    group = fields.get("group") or (WORLD_GROUP if "by_table" in fields else None)
    if group is None and event.signature == "communicator" and "size" in fields:
        group = f"a group of {fields['size']}"
    rank, size = fields.number("rank"), fields.number("size") or 0
    if group and rank is not None and rank < size <= _MAX_GROUP:
        process.groups[group] = rank, size
    elif group and rank is not None and rank != _NO_RANK and not size:
        process.groups.setdefault(group, (rank, 0))
    return {name: own[name] for name in ("group", "size") if name in own} if "rank" not in own else {}
