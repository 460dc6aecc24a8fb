"""Everything that some paths hold, as records."""

from __future__ import annotations

import copy
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from typing import TypeVar, cast

from msgspec.structs import replace

from gedump.formats.rank_table import RankTable, rank_in
from gedump.formats.reader import Request
from gedump.job.hosts import host_names
from gedump.job.profiles import joined_profiles
from gedump.job.ranks import rank_finder
from gedump.job.selection import Selection
from gedump.job.starts import Start, watched_starts
from gedump.job.steps import ExecutionStore, Step
from gedump.records.base import Execution, Overflow, Record, TaskFault, Unread
from gedump.records.facts import Fact
from gedump.records.history import History
from gedump.records.profiles import Profile
from gedump.records.recordings import Recording
from gedump.records.where import Where, natural_key
from gedump.storage.file import Folder

_R = TypeVar("_R", bound=Record)


class Store:
    def __init__(self, request: Request, selection: Selection, table: RankTable | None = None) -> None:
        self.problems: list[Fact] = []
        """Those that no `Unread` record tells. Each has a file."""
        self.notes: list[Fact] = []
        self.files = 0
        self.hosts: list[str] = []
        self.request, self.selection, self.table = request, selection, table
        self.ignored: Counter[str] = Counter()
        """By ending."""
        self.workers: list[str] = []
        self.steps: list[Step] = []
        self.starts: list[Start] = []
        """Those that `watch` recorded."""
        self._open_steps: dict[tuple[str, Where], Step] = {}
        self.records: dict[type[Record], list[Record]] = defaultdict(list)
        self._executions = ExecutionStore()

    def of(self, kind: type[_R]) -> list[_R]:
        return cast(list[_R], self.records.get(kind, []))

    def add(self, records: Iterable[Record]) -> None:
        selection, step = self.selection, None
        for record in records:
            if not isinstance(record, Execution):
                self.records[type(record)].append(record)
            elif not selection.filters_operators or selection.has_operator(
                _whole_name(record), record.op_type
            ):
                if step is None or step.folder is not record.file.folder or step.where is not record.where:
                    step = self._step_of(record)
                step.add(record)

    def _step_of(self, execution: Execution) -> Step:
        key = execution.file.folder.location, execution.where
        if key not in self._open_steps:
            self._open_steps[key] = Step(execution, self._executions)
        return self._open_steps[key]

    def finish(self) -> None:
        self.steps = sorted(self._open_steps.values(), key=lambda step: natural_key(step.folder.location))
        self.starts = watched_starts(self.of(Recording), self.steps, self.of(History))
        if Profile in self.records:
            self.records[Profile] = list(joined_profiles(self.of(Profile), self.problems))
        self._name_hosts_and_ranks()
        if self.selection:
            self._narrow()
        self.problems += [problem for step in self.steps for problem in step.finish()]
        self.problems += [item.problem for item in self.of(Unread) if item.message]

    @property
    def executions(self) -> int:
        return sum(map(len, self.steps))

    def split(self, number_of: Callable[[Folder], int]) -> list[Store]:
        """A store for each number that the folders have, the lowest first."""
        stores: dict[int, Store] = {}

        def store_of(folder: Folder) -> Store:
            if (number := number_of(folder)) not in stores:
                own = stores[number] = copy.copy(self)
                own.steps, own.records = [], defaultdict(list)
            return stores[number]

        for step in self.steps:
            store_of(step.folder).steps.append(step)
        for kind, records in self.records.items():
            for record in records:
                store_of(record.file.folder).records[kind].append(record)
        return [stores[number] for number in sorted(stores)]

    def keep_latest_starts(self) -> bool:
        """Drops the steps of all but the latest start in each folder. Returns whether there were any."""
        latest: dict[str, Start] = {}
        earlier: set[Step] = set()
        for start in self.starts:
            earlier.update(
                step for step in start.steps if latest.setdefault(step.where.root, start) is not start
            )
        self.steps = [step for step in self.steps if step not in earlier]
        return bool(earlier)

    def close(self) -> None:
        self.request.spool.close()

    def _placed(self) -> list[Step | Record]:
        return [*self.steps, *(record for records in self.records.values() for record in records)]

    def _name_hosts_and_ranks(self) -> None:
        roots = {item.where.root for item in self._placed() if not isinstance(item, Unread)}
        names = host_names(roots)
        self.hosts = sorted(set(names.values()), key=natural_key)
        for item in self._placed():
            where, rank = item.where, item.where.rank
            if self.table and where.device is not None:
                rank = rank_in(self.table, where, is_only_host=len(roots) == 1)
            host = names.get(where.root, where.host)
            item.where = replace(where, host=host, rank=rank)

    def _narrow(self) -> None:
        """Waits between ranks stay whole, since a rank that was left out would pass for missing."""
        selection = self.selection
        rank_of = rank_finder(item.where for item in self._placed())

        def has_rank(where: Where) -> bool:
            return selection.has_rank(rank_of(where))

        def is_wanted(record: Record) -> bool:
            where = record.where
            if isinstance(record, TaskFault):
                return has_rank(where) and (not record.op_name or selection.has_operator(record.op_name))
            if isinstance(record, Recording | History):
                return where.rank is None or has_rank(where)
            if isinstance(record, Overflow) or (
                isinstance(record, Unread) and record.may_hold == "operators"
            ):
                return has_rank(where) and selection.has_step(where.step)
            return True

        self.steps = [
            step for step in self.steps if has_rank(step.where) and selection.has_step(step.where.step)
        ]
        for records in self.records.values():
            records[:] = filter(is_wanted, records)
        self.notes.append(Fact("files.filtered", selection=str(selection)))


def _whole_name(execution: Execution) -> str:
    return execution.part.operator if execution.part else execution.op_name
