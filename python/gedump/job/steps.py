"""The operators that one device ran in one step, in order."""

from __future__ import annotations

import heapq
import weakref
from array import array
from collections.abc import Iterator
from functools import cached_property
from typing import IO, Any

import msgspec
from msgspec.structs import astuple, fields, replace

from gedump.formats.cann.slices import missing_slices
from gedump.records.base import Execution, JoinedExecution, Part
from gedump.records.facts import Fact
from gedump.records.where import Moment, Where, natural_key
from gedump.storage.file import File, Folder

_IN_MEMORY = 20_000
# A step keeps each execution's file, and has one `Where` for all. The other fields go into the store.
_STORED_TYPES: Any = tuple(field.type for field in fields(Execution)[2:])
_decode_execution = msgspec.msgpack.Decoder(tuple[_STORED_TYPES]).decode


class ExecutionStore:
    """Keeps the first executions as they are, and the rest out of the way in a temporary file."""

    def __init__(self) -> None:
        self._first: list[Execution] = []
        self._ends = array("Q", [0])

    @cached_property
    def _file(self) -> IO[bytes]:
        import tempfile

        file = tempfile.TemporaryFile()  # noqa: SIM115
        weakref.finalize(self, file.close)
        return file

    def put(self, execution: Execution) -> int:
        """Returns the key that `get` takes. All executions are put before any is fetched."""
        if len(self._first) < _IN_MEMORY:
            self._first.append(execution)
            return len(self._first) - 1
        try:
            data = msgspec.msgpack.encode(astuple(execution)[2:])
        except UnicodeEncodeError:
            return self.put(_with_valid_names(execution))
        self._ends.append(self._ends[-1] + self._file.write(data))
        return _IN_MEMORY + len(self._ends) - 2

    def get(self, key: int, file: File, where: Where) -> Execution:
        if key < _IN_MEMORY:
            return replace(self._first[key], where=where)
        start = self._file.seek(self._ends[key - _IN_MEMORY])
        stored: Any = _decode_execution(self._file.read(self._ends[key - _IN_MEMORY + 1] - start))
        return Execution(file, where, *stored)


def _with_valid_names(execution: Execution) -> Execution:
    """Names that come from a file's name need not be UTF-8."""

    def valid(text: str) -> str:
        return text.encode(errors="backslashreplace").decode()

    part = execution.part and replace(execution.part, operator=valid(execution.part.operator))
    return replace(execution, op_name=valid(execution.op_name), op_type=valid(execution.op_type), part=part)


class Step:
    """A sequence of `Execution`s. It holds a few numbers for each, and builds one when it is asked for."""

    def __init__(self, first: Execution, store: ExecutionStore) -> None:
        self.folder: Folder = first.file.folder
        self.where = first.where
        self.at = Moment()
        """That of its first execution."""
        self.is_checked = self.is_clean = self.is_loose = True
        self._store = store
        self.files: list[File] = []
        self._keys, self._times, self._tasks = array("Q"), array("Q"), array("Q")
        self._parts: dict[int, Part] = {}
        self._array_slices: set[int] = set()
        self._api_calls: set[int] = set()
        self._order = array("Q")
        """For each execution, the row of its first file."""
        self._rows_of: dict[int, list[int]] = {}
        """For an execution in parts, all its rows."""

    def add(self, execution: Execution) -> None:
        if execution.part:
            self._parts[len(self.files)] = execution.part
        if execution.source == "array slice":
            self._array_slices.add(len(self.files))
        if execution.source == "API call":
            self._api_calls.add(len(self.files))
        self.files.append(execution.file)
        self._keys.append(self._store.put(execution))
        self._times.append(execution.at.micros)
        self._tasks.append(execution.task_id or 0)
        self.is_checked &= execution.is_checked
        self.is_clean &= execution.is_clean
        self.is_loose &= execution.source == "loose array"

    def finish(self) -> list[Fact]:
        """Puts the files in order and joins the parts. Returns what is missing of them."""
        rows = list(range(len(self.files)))
        if self.is_loose:
            rows.sort(key=lambda row: natural_key(self.files[row].name))
        else:
            rows.sort(key=self._tasks.__getitem__)
            rows.sort(key=self._times.__getitem__)
        self.at = Moment(min(filter(None, self._times), default=0))
        self._join_parts(self._without_calls_that_have_kernels(self._without_slices_of_whole_arrays(rows)))
        return [
            Fact("files.message", file=self.files[first].path, message=missing)
            for first, members in self._rows_of.items()
            if (missing := missing_slices([self._parts[row] for row in members]))
        ]

    def _without_slices_of_whole_arrays(self, rows: list[int]) -> list[int]:
        """`convert` writes a sliced operator's whole tensors beside their slices."""
        if not self._array_slices:
            return rows
        whole = {part for row, part in self._parts.items() if row not in self._array_slices}
        return [row for row in rows if row not in self._array_slices or self._parts[row] not in whole]

    def _without_calls_that_have_kernels(self, rows: list[int]) -> list[int]:
        if not self._api_calls:
            return rows
        call_of = {row: part.operator.partition("/")[0] for row, part in self._parts.items()}
        with_kernels = {call for row, call in call_of.items() if row not in self._api_calls}
        return [row for row in rows if row not in self._api_calls or call_of[row] not in with_kernels]

    def _join_parts(self, rows: list[int]) -> None:
        """An operator's next execution begins where one of its parts comes again."""
        latest: dict[str, tuple[list[int], set[int]]] = {}
        for row in rows:
            part = self._parts.get(row)
            if part is None:
                self._order.append(row)
                continue
            if part.operator not in latest or part.index in latest[part.operator][1]:
                self._order.append(row)
                self._rows_of[row] = []
                latest[part.operator] = self._rows_of[row], set()
            members, indexes = latest[part.operator]
            members.append(row)
            indexes.add(part.index)

    def _execution(self, row: int) -> Execution:
        return self._store.get(self._keys[row], self.files[row], self.where)

    def __len__(self) -> int:
        return len(self._order)

    def __getitem__(self, position: int) -> Execution:
        row = self._order[position]
        if row not in self._rows_of:
            return self._execution(row)
        parts = tuple(
            map(self._execution, sorted(self._rows_of[row], key=lambda row: self._parts[row].index))
        )
        joined = JoinedExecution(*astuple(self._execution(row)))
        joined.parts = parts
        joined.op_name = self._parts[row].operator
        joined.is_checked = all(part.is_checked for part in parts)
        joined.is_clean = all(part.is_clean for part in parts)
        return joined

    def __iter__(self) -> Iterator[Execution]:
        return map(self.__getitem__, range(len(self)))


def in_order(steps: list[Step]) -> Iterator[tuple[Step, int, Execution]]:
    """The executions of one device's steps by time, each with its step and its position there."""

    def rows(step: Step) -> Iterator[tuple[Step, int, Execution]]:
        return ((step, position, execution) for position, execution in enumerate(step))

    return heapq.merge(*map(rows, steps), key=lambda row: row[2].at.micros)
