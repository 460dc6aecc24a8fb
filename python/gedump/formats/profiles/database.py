"""The two SQLite files of a profile. They are opened read-only, and none of their code is run."""

from __future__ import annotations

import os
import shutil
import sqlite3
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from itertools import chain, repeat
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from gedump.errors import FormatError
from gedump.formats.profiles import summaries
from gedump.formats.profiles.tasks import TASK_ROW, add_tasks
from gedump.records.profiles import NO_STEP, Profile
from gedump.records.where import MAX_RANK
from gedump.storage.file import File
from gedump.translation import tr
from gedump.values.intervals import Array

MAX_ROWS = 5_000_000
_OPERATIONS_PER_BYTE = 20
"""Our queries need less than one on the profiler's tables."""
_OPERATIONS_PER_LOOK = 10_000
_FUNCTIONS = ("ifnull", "substr")
_MAX_TIME = 1 << 62
_LONGEST_TASK = 86_400 * 10**9


def _integers(*columns: str) -> str:
    return ", ".join(f"ifnull(CAST({column} AS INTEGER), -1)" for column in columns)


def _texts(*columns: str) -> str:
    return ", ".join(f"substr(ifnull({column}, ''), 1, 256)" for column in columns)


def _authorize(action: int, first: str | None, second: str | None, _: str | None, view: str | None) -> int:
    is_reading = action in (sqlite3.SQLITE_SELECT, sqlite3.SQLITE_READ)
    is_ours = (action, first) == (sqlite3.SQLITE_PRAGMA, "table_xinfo") or (
        action == sqlite3.SQLITE_FUNCTION and second in _FUNCTIONS
    )
    return sqlite3.SQLITE_OK if view is None and (is_reading or is_ours) else sqlite3.SQLITE_DENY


class _Tables:
    def __init__(self, connection: sqlite3.Connection) -> None:
        self._connection = connection

    def has(self, table: str) -> bool:
        columns = self._connection.execute(f"PRAGMA table_xinfo({table})").fetchall()
        if any(is_hidden for *_, is_hidden in columns):
            raise FormatError(
                tr(
                    "the table {table} has columns that are computed, and gedump runs no such code",
                    table=table,
                )
            )
        return bool(columns)

    def rows(self, columns: str, *tables: str, rest: str = "") -> Iterator[tuple[Any, ...]]:
        """None if a table is missing."""
        if all(map(self.has, tables)):
            cursor = self._connection.execute(f"SELECT {columns} FROM {' JOIN '.join(tables)} {rest}")
            for count, rows in enumerate(iter(lambda: cursor.fetchmany(1000), [])):
                if count * 1000 >= MAX_ROWS:
                    raise FormatError(
                        tr(
                            "the table {table} is past the limit of {max_rows:,} rows",
                            table=tables[0],
                            max_rows=MAX_ROWS,
                        )
                    )
                yield from rows

    def numbers(self, columns: list[str], *tables: str, rest: str = "") -> Array:
        rows = self.rows(_integers(*columns), *tables, rest=rest)
        return np.fromiter(chain.from_iterable(rows), np.int64).reshape(-1, len(columns))


@contextmanager
def _opened(file: File) -> Iterator[_Tables]:
    with ExitStack() as stack:
        path = Path(os.fsdecode(file.span.source))
        if file.member:  # SQLite needs a file of its own.
            path = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="gedump-")), "copy.db")
            with file.span.open() as member, path.open("wb") as copy:
                shutil.copyfileobj(member, copy)
        # "immutable" also keeps SQLite from writing its lock files beside the database.
        address = f"{path.absolute().as_uri()}?mode=ro&immutable=1"
        connection = stack.enter_context(closing(sqlite3.connect(address, uri=True)))
        connection.text_factory = lambda data: data.decode(errors="replace")
        connection.executescript("PRAGMA trusted_schema = OFF; PRAGMA cell_size_check = ON")
        connection.set_authorizer(_authorize)
        looks = 1 + file.span.length() * _OPERATIONS_PER_BYTE // _OPERATIONS_PER_LOOK
        # A handler in Python would swallow Ctrl-C.
        connection.set_progress_handler(chain(repeat(0, looks), repeat(1)).__next__, _OPERATIONS_PER_LOOK)
        yield _Tables(connection)


def read_database(profile: Profile, *, with_tasks: bool) -> bool:
    """Returns whether it is one of the profiler's."""
    try:
        with _opened(profile.file) as tables:
            if tables.has("StepTraceTime") or tables.has("CommAnalyzerTime"):
                _read_sums(profile, tables, with_calls=with_tasks)
            elif tables.has("STRING_IDS") and tables.has("TASK"):
                _read_setup(profile, tables)
                if with_tasks:
                    _read_tasks(profile, tables)
            else:
                return False
    except sqlite3.Error as error:
        raise FormatError(tr("not a sound database of the profiler (SQLite: {error})", error=error)) from None
    return True


def _read_sums(profile: Profile, tables: _Tables, *, with_calls: bool) -> None:
    steps = tables.rows("step, computing, communication_not_overlapped, free", "StepTraceTime")
    summaries.add_stated_steps(profile, steps)
    links = tables.rows(
        "hccl_op_name, group_name, transport_type, transit_size, bandwidth", "CommAnalyzerMatrix"
    )
    summaries.add_bandwidths(profile, links)
    if with_calls:
        calls = tables.rows(
            "step, hccl_op_name, group_name, start_timestamp, elapse_time", "CommAnalyzerTime"
        )
        summaries.add_stated_calls(profile, calls)


def _read_setup(profile: Profile, tables: _Tables) -> None:
    for rank, device in tables.numbers(["rankId", "deviceId"], "RANK_DEVICE_MAP", rest="LIMIT 1").tolist():
        profile.device = device if device >= 0 else None
        if 0 <= rank < MAX_RANK:
            profile.where = msgspec.structs.replace(profile.where, rank=rank)
    for (name,) in tables.rows(_texts("hostName"), "HOST_INFO", rest="LIMIT 1"):
        profile.host_name = str(name)
    speeds = tables.numbers(["freq"], "AICORE_FREQ")
    profile.megahertz = np.unique(speeds[speeds > 0]).tolist()


def _read_tasks(profile: Profile, tables: _Tables) -> None:
    kernels = tables.numbers(
        ["name", "inputShapes", "startNs", "endNs"], "TASK", "COMPUTE_TASK_INFO", rest="USING (globalTaskId)"
    )
    calls = tables.numbers(["opName", "-1", "startNs", "endNs", "groupName"], "COMMUNICATION_OP")
    rows = np.concatenate([kernels, calls[:, :4]])
    starts, lengths = rows[:, 2], rows[:, 3] - rows[:, 2]
    is_sound = (starts > 0) & (starts < _MAX_TIME) & (lengths >= 0) & (lengths <= _LONGEST_TASK)
    if np.count_nonzero(~is_sound) > len(rows) / 100:
        raise FormatError(tr("its tasks have times that no profiler writes"))
    rows = rows[is_sound]
    ids, places = np.unique(rows[:, :2].ravel(), return_inverse=True)
    groups = set(calls[:, 4].tolist())
    wanted = groups.union(ids.tolist())
    strings = tables.rows(f"{_integers('id')}, {_texts('value')}", "STRING_IDS")
    text = {number: str(value) for number, value in strings if number in wanted}
    profile.used_groups = {summaries.group_hash(text[group]) for group in groups & text.keys()}

    words = [text.get(number, "") for number in ids.tolist()]
    pairs, labels = np.unique(places[::2] * len(ids) + places[1::2], return_inverse=True)
    tasks = np.empty(len(rows), TASK_ROW)
    tasks["label"], tasks["start"], tasks["end"] = labels, rows[:, 2], rows[:, 3]
    tasks["step"] = _steps_at(tasks["start"], tables)
    add_tasks(profile, [(words[pair // len(ids)], words[pair % len(ids)]) for pair in pairs.tolist()], tasks)


def _steps_at(times: Array, tables: _Tables) -> Array:
    steps = tables.numbers(["id", "startNs"], "STEP_TIME")
    if not len(steps):
        return np.full(len(times), NO_STEP)
    numbers, starts = steps[np.argsort(steps[:, 1])].T
    found: Array = numbers[np.maximum(np.searchsorted(starts, times, "right") - 1, 0)]
    return found
