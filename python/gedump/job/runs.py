"""Splits a store into runs. A run is one start of one job.

The folders of `gedump run` keep its launches apart. Within those, and in all other files, each kind of
evidence shows in its own way where one run ends and the next begins (`attempts`, `starts`, `parts`).
One rule then joins the kinds: the latest part of each goes with the latest of the others, unless no clock
could be that far off.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from itertools import pairwise
from typing import TypeVar

import msgspec

from gedump.job import clocks
from gedump.job.attempts import Attempt, find_attempts
from gedump.job.launches import by_launch
from gedump.job.parts import (
    CallDump,
    Mc2Dump,
    RunPart,
    by_time,
    call_parts,
    final_parts,
    grouped,
    mc2_parts,
    operator_parts,
    part_of,
)
from gedump.job.processes import find_processes
from gedump.job.profiles import profile_parts
from gedump.job.ranks import RankSource, take_ranks_from_logs
from gedump.job.starts import starts_of
from gedump.job.store import Store
from gedump.job.tasks import FailedTasks, one_for_each_fault
from gedump.records.base import KernelInfo, Overflow, Record, TaskFault, Unread
from gedump.records.checks import CheckState
from gedump.records.collectives import CallTrace, FinalTrace, PythonStack
from gedump.records.history import History
from gedump.records.logs import WITH_A_CAUSE, HostLog, Installed, LogStream
from gedump.records.mc2 import RankState
from gedump.records.profiles import Profile
from gedump.records.recordings import Recording
from gedump.records.series import Quantity, Series
from gedump.records.setups import Setup
from gedump.records.standstills import Standstill
from gedump.records.where import Moment, Process

_SHARED = (Unread, KernelInfo, PythonStack, HostLog, Installed, Setup)
"""They do not show their run, so every run has them."""
_SPLIT_IN_THEIR_OWN_WAY = (
    LogStream,
    TaskFault,
    RankState,
    CallTrace,
    FinalTrace,
    Profile,
    Overflow,
    Recording,
    History,
    Standstill,
)
_TIMEOUT_SECONDS = 2 * clocks.SAME_RUN_SECONDS
"""A hang shows only after a timeout, which may itself take up to an hour."""
_T = TypeVar("_T")


class Run(msgspec.Struct, eq=False):
    store: Store
    parts: list[RunPart] = []
    failed_by: Moment = Moment()
    """The latest time at which it may have failed, going by the logs."""
    age: int = 0
    """0 for the latest run. Runs whose order nothing shows have the same age."""

    def of(self, kind: type[_T]) -> list[_T]:
        """Its records of one type, or its `Step`s, `Attempt`, `CallDump`s, `Mc2Dump`s or `Window`."""
        if issubclass(kind, _SHARED):
            return list(self.store.of(kind))
        return [item for part in self.parts for item in part.contents if isinstance(item, kind)]

    def has(self, kind: type) -> bool:
        return bool(self.series if kind is Series else self.of(kind))

    @property
    def processes(self) -> int:
        """The selected ones whose logs or recorded collectives it has."""
        ranks = [[process.rank for process in attempt.processes] for attempt in self.of(Attempt)]
        ranks += [list(dump.traces) for dump in self.of(CallDump)]
        ranks.append(list({trace.where.rank for trace in self.of(FinalTrace)}))
        return max((sum(map(self.store.selection.has_rank, own)) for own in ranks), default=0)

    @property
    def series(self) -> list[tuple[Process, list[Series]]]:
        """Those of each selected process that has any."""
        processes = (process for attempt in self.of(Attempt) for process in attempt.processes)
        return [
            (process.identity, stream.series)
            for process in processes
            for stream in process.streams
            if stream.series and self.store.selection.has_any_rank([process.rank])
        ]

    def series_in(self, history: History, quantity: Quantity) -> Series | None:
        """With the selected steps."""
        series, selection = history.series(quantity), self.store.selection
        if series and selection:
            series.readings = [reading for reading in series.readings if selection.has_step(reading.step)]
        return series if series and series.readings else None

    @property
    def mc2_states(self) -> list[RankState]:
        return [state for dump in self.of(Mc2Dump) for state in dump.states]

    @property
    def end(self) -> Moment:
        return clocks.latest(part.end for part in self.parts)


def split_into_runs(store: Store) -> list[Run]:
    """The latest first."""
    runs: list[Run] = []
    for launch in by_launch(store):
        own, first_age = _runs_of_launch(launch), runs[-1].age + 1 if runs else 0
        of_run: list[Record] = [item for item in launch.of(Recording) if item.state.tool == "run"]
        if of_run := of_run + list(launch.of(Standstill)):
            own = own or [Run(launch)]
            own[0].parts.append(part_of("launch", of_run))
        for run in own:
            run.age += first_age
        runs += own
    if not runs and any(store.of(kind) for kind in (HostLog, Installed)):
        return [Run(store)]
    return runs


def _runs_of_launch(store: Store) -> list[Run]:
    clocks.put_december_before_january(store.of(LogStream))
    processes = find_processes(store.of(LogStream))
    runs = list(_log_runs(find_attempts(processes), store))
    source: RankSource = "rank_table" if store.table else "assumed"
    if not store.table and take_ranks_from_logs([*store.of(RankState), *store.of(TaskFault)], processes):
        source = "logs"
    faults = one_for_each_fault(store.of(TaskFault))
    tasks = FailedTasks(faults)
    bursts = _join_by_task(by_time(faults), runs, lambda run: _named_in_logs(run, tasks))
    _join_all(mc2_parts(store.of(RankState), faults, store.of(Unread), source), runs, store)
    bursts = _join_by_task(bursts, runs, lambda run: tasks.written_with(run.mc2_states))
    _join_all([*(part_of(TaskFault, burst) for burst in bursts), *_other_parts(store)], runs, store)
    for later, run in pairwise(runs):
        run.age = later.age + _is_known_to_precede(run, later)
    return runs


def _log_runs(attempts: list[Attempt], store: Store) -> Iterator[Run]:
    next_start = Moment()
    for attempt in attempts:
        processes = attempt.processes
        errors = [event for process in processes for event in process.of(*WITH_A_CAUSE, "aftermath")]
        start = clocks.earliest(process.start for process in processes)
        end = clocks.latest(process.end for process in processes)
        hosts = {process.where.host for process in processes}
        part = RunPart(Attempt, [attempt], start, end, hosts, is_of_a_failure=bool(errors))
        # A job may log nothing for days after its start, and a traceback has no time.
        is_dated = any(event.at for event in errors) or clocks.is_before(next_start, end)
        yield Run(store, [part], failed_by=end if is_dated else next_start)
        next_start = start


def _other_parts(store: Store) -> Iterator[RunPart]:
    yield from call_parts(store.of(CallTrace), store.selection)
    yield from profile_parts(store.of(Profile))
    yield from final_parts(store.of(FinalTrace))
    yield from _recorded_parts(store)
    with_record = {history.file for start in store.starts for history in start.histories}
    if lone := [history for history in store.of(History) if history.file not in with_record]:
        yield part_of(History, lone, is_of_a_failure=False)
    watched = {step for start in store.starts for step in start.steps}
    yield from operator_parts([*(step for step in store.steps if step not in watched), *store.of(Overflow)])
    for kind, records in store.records.items():
        if kind not in _SHARED + _SPLIT_IN_THEIR_OWN_WAY:
            yield from (part_of(kind, burst) for burst in by_time(records))


def _recorded_parts(store: Store) -> Iterator[RunPart]:
    """`store` may hold only a part of each start."""
    steps, files = set(store.steps), {item.file for kind in (Recording, History) for item in store.of(kind)}
    checked = starts_of(store.of(Recording), "check")
    for start in [*store.starts, *checked]:
        recordings = [item for item in start.recordings if item.file in files]
        histories = sorted(
            (item for item in start.histories if item.file in files), key=lambda item: item.where.rank or 0
        )
        if contents := [*(step for step in start.steps if step in steps), *recordings, *histories]:
            began = clocks.earliest(Moment(round(item.state.began * 1e6)) for item in recordings)
            end, hosts = (
                clocks.latest(item.at for item in recordings),
                {item.where.host for item in recordings},
            )
            yield RunPart(
                CheckState if start in checked else Recording,
                contents,
                began,
                end,
                hosts,
                is_of_a_failure=False,
            )


def _named_in_logs(run: Run, tasks: FailedTasks) -> Iterator[TaskFault]:
    for process in (process for attempt in run.of(Attempt) for process in attempt.processes):
        yield from filter(None, (tasks.named_in(event.fields, process, event.at) for event in process.events))


def _join_by_task(
    bursts: list[list[TaskFault]], runs: list[Run], named_by: Callable[[Run], Iterable[TaskFault]]
) -> list[list[TaskFault]]:
    """An exception dump joins the run that names its task, and so do the dumps near it. Returns the rest."""
    run_of = {fault.file: run for run in reversed(runs if bursts else []) for fault in named_by(run)}
    rest = []
    for burst in bursts:
        if not (named := [fault for fault in burst if fault.file in run_of]):
            rest.append(burst)
            continue
        for fault in (fault for fault in burst if fault.file not in run_of):
            run_of[fault.file] = run_of[
                min(named, key=lambda other: clocks.distance(other.at, fault.at)).file
            ]
        for own in grouped(burst, lambda fault: run_of[fault.file]):
            run_of[own[0].file].parts.append(part_of(TaskFault, own))
    return rest


def _join_all(parts: Iterable[RunPart], runs: list[Run], store: Store) -> None:
    for of_one_kind in grouped(parts, lambda part: part.kind):
        at = -1
        for part in of_one_kind:
            at = _join(part, runs, at + 1, store)


def _join(part: RunPart, runs: list[Run], first: int, store: Store) -> int:
    """Adds a part to one of the runs from `first` on, or to a new run. Returns that run's index."""
    fitting = [at for at in range(first, len(runs)) if _may_join(part, runs[at])]
    if fitting:
        at = min(fitting, key=lambda at: _misfit(part, runs[at]))
    else:
        earlier = (at for at in range(first, len(runs)) if clocks.is_before(runs[at].end, part.end))
        runs.insert(at := next(earlier, len(runs)), Run(store))
    runs[at].parts.append(part)
    return at


def _may_join(part: RunPart, run: Run) -> bool:
    return all(other.kind != part.kind and _ends_near(part, other, run) for other in run.parts)


def _ends_near(part: RunPart, other: RunPart, run: Run) -> bool:
    is_one_host, end = not part.hosts.isdisjoint(other.hosts), other.end
    # Operator dumps show when their process began, and a new process would have logged its start.
    if other.kind is Attempt and (part.is_of_a_failure or not _is_too_late(part.start, end, is_one_host)):
        end = run.failed_by
    return not _is_too_late(part.end, end, is_one_host) and not _is_too_late(
        other.start, part.end, is_one_host
    )


def _is_too_late(moment: Moment, end: Moment, is_one_host: bool) -> bool:
    """Whether `moment` cannot be in a run that lasted until `end`."""
    slack = clocks.CLOCK_SKEW_SECONDS
    if is_one_host:
        slack = _TIMEOUT_SECONDS + (0 if moment.clock == end.clock else clocks.MAX_ZONE_SECONDS)
    return clocks.is_before(end, moment, slack)


def _misfit(part: RunPart, run: Run) -> tuple[bool, float]:
    """The dumps of a failure belong to a run that failed. Then the nearest on the same clock wins."""
    has_failed = any(other.is_of_a_failure for other in run.parts)
    gaps = (
        clocks.distance_to_span(part.start, other.start, other.end)
        for other in run.parts
        if part.start.clock == other.start.clock and not part.hosts.isdisjoint(other.hosts)
    )
    return part.is_of_a_failure and not has_failed, min(gaps, default=_TIMEOUT_SECONDS)


def _is_known_to_precede(run: Run, later: Run) -> bool:
    """By their records, their clocks, or the order of one file."""
    if all(any(part.kind in (Recording, CheckState) for part in item.parts) for item in (run, later)):
        return True
    return bool(clocks.distance(run.end, later.end)) or not _log_files(run).isdisjoint(_log_files(later))


def _log_files(run: Run) -> set[str]:
    processes = (process for attempt in run.of(Attempt) for process in attempt.processes)
    return {stream.file.path for process in processes for stream in process.streams}
