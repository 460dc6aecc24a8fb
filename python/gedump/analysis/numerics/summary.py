"""One execution of an operator as a small record."""

from __future__ import annotations

import math
from collections.abc import Sequence

import msgspec

from gedump import _core
from gedump.errors import FormatError, cause
from gedump.formats.container import Role, read_containers
from gedump.formats.dtypes import dtype_named
from gedump.formats.names import Name
from gedump.formats.operator_dump import read_operator_dumps
from gedump.formats.overflow_record import OverflowRecord
from gedump.formats.slices import Slice, slice_of, unpadded
from gedump.formats.statistics_csv import Row, StatisticsDump
from gedump.formats.stats import Stats, stats_of
from gedump.formats.tree import Dump, Problem

FLOAT16_MAX = 65504.0


class Scanned(msgspec.Struct, gc=False, array_like=True):
    role: Role
    index: int
    dtype: str
    shape: tuple[int, ...]
    address: int
    size: int
    stats: Stats | None
    is_mask: bool = False
    padding_unknown: bool = False
    undecided: str = ""
    """Why a fault could hide behind clean statistics."""


class Run(msgspec.Struct, gc=False, array_like=True):
    """The core fills in the fields without a default."""

    op_name: str
    time: int
    slice_info: str | None
    problem: str | None
    is_plain: bool
    """Every tensor has statistics, and none is NaN, infinite or float16 at its limit."""
    tensors: list[Scanned]
    file: str = ""
    folder: str = ""
    name: Name = Name("data")
    slice: Slice | None = None


class Overflow(msgspec.Struct):
    file: str
    folder: str
    name: Name
    record: OverflowRecord


_decode_scans = msgspec.msgpack.Decoder(list[Run | str]).decode


def scan_file(path: str) -> list[Scanned]:
    (run,) = _decode_scans(_core.scan_containers([path]))
    if isinstance(run, str):
        raise FormatError(f"{path}: {run}")
    return run.tensors


def summarize_tensors(dumps: Sequence[Dump], problems: list[Problem]) -> list[Run]:
    runs = []
    scans = _decode_scans(_core.scan_containers([dump.path for dump in dumps]))
    for dump, run in zip(dumps, scans, strict=True):
        name = dump.name
        if isinstance(run, str):
            if not name.doubtful:
                problems.append(Problem(dump.path, run))
            continue
        run.file, run.folder, run.name = dump.path, dump.folder, name
        run.op_name, run.time = run.op_name or name.op_name, name.time or run.time
        if run.slice_info:
            try:
                run.slice = slice_of(run.slice_info, run.op_name, name)
                _leave_out_padding(run, run.slice_info, run.slice.index)
            except (OSError, FormatError) as error:
                run.problem = run.problem or cause(error)
            run.slice_info = None
        if run.problem:
            problems.append(Problem(dump.path, run.problem))
        runs.append(run)
    return runs


def _leave_out_padding(run: Run, slice_info: str, thread: int) -> None:
    """The core scans a slice whole. Only one that looks bad is worth finding the padding of."""
    doubted = {(tensor.role, tensor.index): tensor for tensor in run.tensors if tensor.padding_unknown}
    if not doubted or isinstance(contents := read_containers([run.file])[0], str):
        return
    for stated in contents.tensors:
        scanned = doubted.get((stated.role, stated.index))
        if scanned and (real := unpadded(stated, slice_info, thread)) is not None:
            scanned.stats, scanned.padding_unknown = stats_of(real, stated.dtype), False


def summarize_statistics(dumps: Sequence[Dump], problems: list[Problem]) -> list[Run]:
    runs = []
    for dump in dumps:
        name = dump.name
        try:
            table = StatisticsDump(dump.path, name)
        except (OSError, FormatError) as error:
            if not name.doubtful:
                problems.append(Problem(dump.path, cause(error)))
            continue
        if table.problem:
            problems.append(Problem(dump.path, table.problem))
        tensors = [scan_row(row) for row in table.rows if row.size]
        runs.append(Run(name.op_name, name.time, None, None, False, tensors, dump.path, dump.folder, name))
    return runs


def scan_row(row: Row) -> Scanned:
    is_tiled = "C0" in row.format or "FRACTAL" in row.format
    tensor = Scanned(row.role, row.index, row.dtype, row.shape, 0, row.size, None, padding_unknown=is_tiled)
    figures = [value for value in (row.max, row.min, row.mean, row.l2_norm) if value is not None]
    if not figures and (row.nan, row.pos_inf, row.neg_inf) == (None, None, None):
        return tensor
    # Where a count was not chosen, the other figures show whether there is at least one.
    pos_inf = row.pos_inf if row.pos_inf is not None else int(math.inf in (row.max, row.mean))
    neg_inf = row.neg_inf if row.neg_inf is not None else int(-math.inf in (row.min, row.mean))
    if row.l2_norm == math.inf and (row.max, row.pos_inf) == (None, None) and not neg_inf:
        pos_inf = 1
    suspects = (row.max, row.min, row.l2_norm, None if pos_inf and neg_inf else row.mean)
    nan = row.nan if row.nan is not None else int(any(value != value for value in suspects))
    has_sum = (row.mean, row.l2_norm) != (None, None)
    shows_faults = has_sum or (row.nan is not None and (row.max, row.pos_inf) != (None, None))
    if dtype_named(row.dtype).is_float and not shows_faults and not (nan or pos_inf):
        tensor.undecided = "these statistics cannot rule out NaN and Inf; add Avg to dump_stats"
    count = row.count if row.count is not None else math.prod(row.shape[:32])
    low, high, mean, norm = (
        value if value is not None and math.isfinite(value) else math.nan
        for value in (row.min, row.max, row.mean, row.l2_norm)
    )
    is_half = row.dtype == "FLOAT16"
    at_limits = int(is_half and high >= FLOAT16_MAX), int(is_half and low <= -FLOAT16_MAX)
    count = min(count, 1 << 62)
    tensor.stats = Stats(count, low, high, mean * count, norm * norm, nan, pos_inf, neg_inf, *at_limits)
    # Nothing but the floor and zero is the one pattern of a mask that statistics can show.
    tensor.is_mask = bool(neg_inf or at_limits[1]) and high == 0
    return tensor


def summarize_overflows(dumps: Sequence[Dump], problems: list[Problem]) -> list[Overflow]:
    overflows = []
    for dump, opened in read_operator_dumps(dumps, problems):
        try:
            for record in opened.overflow_records():
                if not record.reporter:
                    raise FormatError("the overflow record is blank: no unit has a status")
                overflows.append(Overflow(dump.path, dump.folder, dump.name, record))
        except (OSError, FormatError) as error:
            if not opened.problem:
                problems.append(Problem(dump.path, cause(error)))
    return overflows
