"""Splits each kind of dump into parts. A part is what that kind shows of one run. The latest comes first."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from itertools import pairwise
from typing import TypeVar

import msgspec
from msgspec.structs import replace

from gedump.job import clocks
from gedump.job.clocks import CLOCK_SKEW_SECONDS, MAX_ZONE_SECONDS, SAME_RUN_SECONDS
from gedump.job.hosts import without_stall
from gedump.job.ranks import HostDevice, RankSource, device_of
from gedump.job.selection import Selection
from gedump.job.steps import Step
from gedump.records.base import Overflow, Record, TaskFault, Unread
from gedump.records.collectives import CallTrace, FinalTrace
from gedump.records.mc2 import RankState
from gedump.records.where import Moment

MAX_LAUNCH_GAP = 2
"""The ranks of one hang differ by at most this many executions."""
_RESTART_SECONDS = 60
_R = TypeVar("_R", bound=Record)
_T = TypeVar("_T")


class RunPart(msgspec.Struct, eq=False):
    kind: Hashable
    """A run has one part of each kind."""
    contents: Sequence[object]
    start: Moment
    end: Moment
    hosts: set[str]
    is_of_a_failure: bool = True
    """Only a run that fails leaves it."""


class CallDump(msgspec.Struct):
    """The recorded collectives of one moment."""

    traces: dict[int, CallTrace]
    """By rank."""


class Mc2Dump(msgspec.Struct):
    """The files that one family of MC2 kernels left."""

    states: list[RankState]
    lost: list[Record]
    """Files and folders that may hold the states of further ranks."""
    rank_source: RankSource


def grouped(items: Iterable[_T], key: Callable[[_T], Hashable]) -> list[list[_T]]:
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return list(groups.values())


def part_of(
    kind: Hashable, records: Sequence[Record], content: object = None, *, is_of_a_failure: bool = True
) -> RunPart:
    end, hosts = clocks.latest(record.at for record in records), {record.where.host for record in records}
    return RunPart(kind, [content] if content else records, end, end, hosts, is_of_a_failure)


def _roots(records: Iterable[Record]) -> set[str]:
    return {record.where.root for record in records}


def by_time(records: Iterable[_R], fit: Callable[[list[_R], list[_R]], bool] | None = None) -> list[list[_R]]:
    """Bursts of files. Those that only their hosts' clocks set apart are joined, latest with latest."""
    joined: list[list[_R]] = []
    recent: list[list[_R]] = []
    for burst in reversed(clocks.bursts(records)):
        recent = [
            later for later in recent if later[0].at.seconds - burst[-1].at.seconds <= CLOCK_SKEW_SECONDS
        ]
        for later in recent:
            if _roots(later).isdisjoint(_roots(burst)) and (fit is None or fit(later, burst)):
                later[:0] = burst
                break
        else:
            joined.append(burst)
            recent.append(burst)
    return joined


def mc2_parts(
    states: Sequence[RankState], faults: Sequence[TaskFault], unread: Sequence[Unread], source: RankSource
) -> Iterator[RunPart]:
    states = sorted(_with_true_times(_one_for_each_task(states), faults), key=lambda state: state.file.path)
    unread = [record for record in unread if record.may_hold in ("ranks", "anything")]
    for family in grouped(states, lambda state: state.family):
        bursts = by_time(family, _are_one_launch)
        for burst in bursts:
            lost: list[Record] = [record for record in unread if _may_belong(record, burst)]
            # A clock may even be days off. Such files are not joined, but their ranks are not missing.
            lost += [state for other in bursts if _completes(other, burst) for state in other]
            for own in _by_restart(burst):
                yield part_of(family[0].family, own, Mc2Dump(own, lost, source))


def _one_for_each_task(states: Sequence[RankState]) -> list[RankState]:
    """A window may be both in a file of its own and in the task's exception file."""

    def task(state: RankState) -> Hashable:
        return device_of(state.where), state.task_id, state.execution

    own_files = {task(state) for state in states if not state.is_from_workspace}
    return [state for state in states if not state.is_from_workspace or task(state) not in own_files]


def _with_true_times(states: Sequence[RankState], faults: Sequence[TaskFault]) -> Iterator[RankState]:
    """CANN stamps MC2 files in UTC, but gedump's format version 1 used local time.

    An exception file has local time in its name and UTC in its header, so it gives the difference.
    """
    stamped = {(device_of(item.where), item.task_id): item for item in faults if item.stamp and item.at}
    for state in states:
        fault = stamped.get((device_of(state.where), state.task_id))
        if fault and abs(fault.stamp.seconds - state.at.seconds) < 60:
            zone = round((fault.stamp.seconds - fault.at.seconds) / 900) * 900
            if abs(zone) <= MAX_ZONE_SECONDS:
                state = replace(state, at=Moment(state.at.micros - zone * 10**6))
        yield state


def _may_belong(lost: Record, burst: list[RankState]) -> bool:
    slack = SAME_RUN_SECONDS if lost.where.root in _roots(burst) else CLOCK_SKEW_SECONDS
    return not lost.at or burst[0].at.seconds - slack <= lost.at.seconds <= burst[-1].at.seconds + slack


def _are_one_launch(some: list[RankState], others: list[RankState]) -> bool:
    """Going by the world size and the count of executions."""
    launches = {(item.world_size, item.execution) for item in some}
    gaps = range(-MAX_LAUNCH_GAP, MAX_LAUNCH_GAP + 1)
    return any((item.world_size, item.execution + gap) in launches for item in others for gap in gaps)


def _completes(others: list[RankState], burst: list[RankState]) -> bool:
    if any(len(states) % (states[0].world_size or 1) == 0 for states in (burst, others)):
        return False
    return _roots(burst).isdisjoint(_roots(others)) and _are_one_launch(burst, others)


def _by_restart(burst: list[RankState]) -> Iterator[list[RankState]]:
    """A job that was restarted and hung again has devices that wrote twice, with a clear pause between."""

    def most_writes(states: list[RankState]) -> int:
        return max(Counter((device_of(item.where), item.rank) for item in states).values())

    waiting = [burst]
    while waiting:
        states = waiting.pop()
        gaps = [later.at.seconds - earlier.at.seconds for earlier, later in pairwise(states)]
        if max(gaps, default=0) >= _RESTART_SECONDS:
            cut = gaps.index(max(gaps)) + 1
            if max(most_writes(states[:cut]), most_writes(states[cut:])) < most_writes(states):
                waiting += states[:cut], states[cut:]
                continue
        yield states


def call_parts(traces: Iterable[CallTrace], selection: Selection) -> Iterator[RunPart]:
    """Each has at most one file for a rank. Folders with different ranks are the hosts of one job."""
    dumps: list[dict[int, CallTrace]] = []
    for layer in sorted(_layers(traces), key=lambda layer: -max(item.at.micros for item in layer.values())):
        fitting = [dump for dump in dumps if _belong_together(dump, layer)]
        if fitting:
            # A host may have a dump for each backend.
            max(fitting, key=lambda dump: _series(dump) == _series(layer)).update(layer)
        else:
            dumps.append(layer)
    for dump in (dump for dump in dumps if selection.has_any_rank(dump)):
        own = list(dump.values())
        part = part_of((own[0].source == "status", own[0].series), own, CallDump(dump))
        if own[0].source == "status":
            part.start = part.end = Moment()  # A status file has only the time at which its job began.
        yield part


def _layers(traces: Iterable[CallTrace]) -> Iterator[dict[int, CallTrace]]:
    """Of each series in a folder: every rank's newest file, then every rank's next."""
    newest_first = sorted(traces, key=lambda trace: -trace.at.micros)
    for series in grouped(newest_first, lambda item: (item.where.root, item.series, item.source == "status")):
        pickled = {trace.where.rank for trace in series if trace.source == "pickle"}
        layers: dict[int, dict[int, CallTrace]] = defaultdict(dict)
        seen: Counter[int] = Counter()
        for trace in series:
            if trace.source != "json" or trace.where.rank not in pickled:
                rank = trace.where.rank or 0
                layers[seen[rank]][rank] = trace
                seen[rank] += 1
        yield from layers.values()


def _series(dump: dict[int, CallTrace]) -> str:
    return next(iter(dump.values())).series


def _belong_together(some: dict[int, CallTrace], others: dict[int, CallTrace]) -> bool:
    one, other = next(iter(some.values())), next(iter(others.values()))
    # The names may differ, since a prefix can hold the name of the host.
    is_same_kind = (one.source == "status") == (other.source == "status")
    is_near = clocks.distance(one.at, other.at) <= CLOCK_SKEW_SECONDS
    root = other.where.root
    hosts = {without_stall(trace.where.root) for trace in some.values() if trace.where.root != root}
    is_other_stall = root != without_stall(root) and without_stall(root) in hosts
    return is_same_kind and is_near and not is_other_stall and some.keys().isdisjoint(others)


def final_parts(traces: Iterable[FinalTrace]) -> Iterator[RunPart]:
    """A launch may run one job after another. On one host, the calls of a job's ranks overlap in time."""
    jobs: dict[int, list[FinalTrace]] = defaultdict(list)
    for own in grouped(traces, lambda trace: (trace.where.root, trace.backend)):
        # Files of several hosts may have been copied into one folder, and then their clocks say nothing.
        has_several = len({trace.where.rank for trace in own}) < len(own)
        age, began = -1, None
        for trace in clocks.latest_first(own, lambda trace: trace.at, exactly=True):
            if began is None or (has_several and clocks.is_before(trace.at, began)):
                age, began = age + 1, trace.began
            began = clocks.earliest([began, trace.began])
            jobs[age].append(trace)
    for job in jobs.values():
        yield part_of(FinalTrace, job, is_of_a_failure=False)


class _Starts(msgspec.Struct):
    """The processes of one run that dumped operators."""

    latest: Moment
    by_host: dict[str, float] = {}
    devices: set[HostDevice] = msgspec.field(default_factory=set)
    contents: list[Step | Overflow] = []

    def admits(self, device: HostDevice, start: float) -> bool:
        if device.root in self.by_host:
            return device not in self.devices and self.by_host[device.root] - start <= SAME_RUN_SECONDS
        return self.latest.seconds - start <= CLOCK_SKEW_SECONDS


def operator_parts(dumped: Sequence[Step | Overflow]) -> Iterator[RunPart]:
    """Each process has its own start time, and each host its own clock.

    So a device's latest process goes with the other devices' latest, unless no clock could be that far off.
    """

    def start_of(own: list[Step | Overflow]) -> Moment:
        folder = own[0].where.run
        return Moment.of_stamp(folder, "local") if folder else clocks.earliest(item.at for item in own)

    runs: list[_Starts] = []
    processes = grouped(dumped, lambda item: (device_of(item.where), item.where.run))
    for own in sorted(processes, key=lambda own: -start_of(own).micros):
        device, start = device_of(own[0].where), start_of(own)
        if not (run := next((run for run in runs if run.admits(device, start.seconds)), None)):
            runs.append(run := _Starts(start))
        run.by_host.setdefault(device.root, start.seconds)
        run.devices.add(device)
        run.contents += own
    given_order = {id(item): at for at, item in enumerate(dumped)}
    for run in runs:
        contents = sorted(run.contents, key=lambda item: given_order[id(item)])
        end, hosts = clocks.latest(item.at for item in contents), {item.where.host for item in contents}
        yield RunPart(Step, contents, run.latest, end, hosts, is_of_a_failure=False)


def most_starts(steps: Sequence[Step], models: set[str | None]) -> int:
    """How often one device dumped the same step. Models that are not among `models` count as one."""
    folders = defaultdict(set)
    for step in steps:
        where = step.where
        top = step.folder.location.removeprefix(where.root).lstrip("/").partition("/")[0]
        folders[device_of(where), where.model if where.model in models else None, where.step].add(top)
    return max(map(len, folders.values()))
