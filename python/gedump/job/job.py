"""Everything that some paths hold, as records."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from types import TracebackType
from typing import Any, TypeVar, cast

from msgspec.structs import replace

from gedump.formats.rank_table import RankTable, rank_in
from gedump.formats.reader import Request
from gedump.job.operators import Operator
from gedump.job.ranks import assumed_ranks, device_of
from gedump.job.selection import Selection
from gedump.job.steps import ExecutionStore, Step
from gedump.records.base import Execution, Overflow, Problem, Record, TaskFault, Unread
from gedump.records.where import Where, host_names, natural_key
from gedump.wording import counted

_R = TypeVar("_R", bound=Record)


class Job:
    """What `gedump.load` returns. Iterate it for its operators in order, or index it by a name."""

    def __init__(self, request: Request, selection: Selection, table: RankTable | None = None) -> None:
        self.problems: list[Problem] = []
        self.notes: list[str] = []
        self.files = 0
        self.hosts: list[str] = []
        self._request, self._selection, self._table = request, selection, table
        self._ignored: Counter[str] = Counter()
        """By ending."""
        self._workers: list[str] = []
        self._steps: list[Step] = []
        self._open_steps: dict[tuple[str, Where], Step] = {}
        self._records: dict[type[Record], list[Record]] = defaultdict(list)
        self._store = ExecutionStore()

    def _of(self, kind: type[_R]) -> list[_R]:
        return cast(list[_R], self._records[kind])

    def _add(self, records: Iterable[Record]) -> None:
        selection, step = self._selection, None
        for record in records:
            if not isinstance(record, Execution):
                self._records[type(record)].append(record)
            elif not selection.filters_operators or selection.has_operator(
                _whole_name(record), record.op_type
            ):
                if step is None or step.folder is not record.file.folder or step.where is not record.where:
                    step = self._step_of(record)
                step.add(record)

    def _step_of(self, run: Execution) -> Step:
        key = run.file.folder.location, run.where
        if key not in self._open_steps:
            self._open_steps[key] = Step(run, self._store)
        return self._open_steps[key]

    def _finish(self) -> None:
        self._steps = sorted(self._open_steps.values(), key=lambda step: natural_key(step.folder.location))
        self._name_hosts_and_ranks()
        if self._selection:
            self._narrow()
        self.problems += [problem for step in self._steps for problem in step.finish()]
        self.problems += [Problem(item.file.path, item.message) for item in self._of(Unread) if item.message]
        self.problems = sorted(set(self.problems))

    def _placed(self) -> list[Step | Record]:
        return [*self._steps, *(record for records in self._records.values() for record in records)]

    def _name_hosts_and_ranks(self) -> None:
        roots = {item.where.root for item in self._placed() if not isinstance(item, Unread)}
        names = host_names(roots)
        self.hosts = sorted(set(names.values()), key=natural_key)
        for item in self._placed():
            where = item.where
            rank = rank_in(self._table, where, is_only_host=len(roots) == 1) if self._table else where.rank
            host = names.get(where.root, where.host)
            item.where = replace(where, host=host, rank=rank)

    def _narrow(self) -> None:
        """Waits between ranks stay whole, since a rank that was left out would pass for missing."""
        selection = self._selection
        assumed = assumed_ranks({device_of(item.where) for item in self._placed()})

        def has_rank(where: Where) -> bool:
            return selection.has_rank(assumed.get(device_of(where)) if where.rank is None else where.rank)

        def is_wanted(record: Record) -> bool:
            where = record.where
            if isinstance(record, TaskFault):
                return has_rank(where) and (not record.op_name or selection.has_operator(record.op_name))
            if isinstance(record, Overflow) or (
                isinstance(record, Unread) and record.may_hold == "operators"
            ):
                return has_rank(where) and selection.has_step(where.step)
            return True

        self._steps = [
            step for step in self._steps if has_rank(step.where) and selection.has_step(step.where.step)
        ]
        for records in self._records.values():
            records[:] = filter(is_wanted, records)
        self.notes.append(f"filtered by {selection}; the rest was not checked")

    def __iter__(self) -> Iterator[Operator]:
        return (Operator(run, position) for step in self._steps for position, run in enumerate(step))

    def __len__(self) -> int:
        return sum(map(len, self._steps))

    def __getitem__(self, name: str) -> Operator:
        """The first execution of the operator with this name."""
        for operator in self:
            if operator.op_name == name:
                return operator
        raise KeyError(name)

    def __contains__(self, name: object) -> bool:
        return any(operator.op_name == name for operator in self)

    def find(self, glob: str) -> list[Operator]:
        """Every execution of the operators whose name or type matches."""
        selection = Selection(glob)
        return [operator for operator in self if selection.has_operator(operator.op_name, operator.op_type)]

    def records(self) -> list[dict[str, Any]]:
        """A flat dict for each tensor, as `pandas.DataFrame` takes them."""
        return [record for operator in self for record in operator.records()]

    def close(self) -> None:
        """Removes what was unpacked from archives, whose tensors then cannot be read."""
        self._request.spool.close()

    def __enter__(self) -> Job:
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        self.close()

    def __repr__(self) -> str:
        counts = {
            "file": self.files,
            "host": len(self.hosts),
            "operator run": len(self),
            "problem": len(self.problems),
        }
        return f"<Job of {', '.join(counted(count, noun) for noun, count in counts.items())}>"


def _whole_name(run: Execution) -> str:
    return run.part.operator if run.part else run.op_name
