"""The CSV that a dump of statistics writes in place of an operator's tensors."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal

import msgspec

from gedump import _core
from gedump.formats.names import Name, name_of
from gedump.storage.batch import ReadError, call_core
from gedump.storage.file import File

# In the order in which the device writes them.
_COLUMNS = {
    "role": "Input/Output",
    "index": "Index",
    "size": "Data Size",
    "dtype": "Data Type",
    "format": "Format",
    "shape": "Shape",
    "max": "Max Value",
    "min": "Min Value",
    "mean": "Avg Value",
    "count": "Count",
    "nan": "Nan Count",
    "neg_inf": "Negative Inf Count",
    "pos_inf": "Positive Inf Count",
    "l2_norm": "l2norm",
}
_DESCRIBING = list(_COLUMNS)[:6]
_DEFAULT_FIELDS = list(_COLUMNS)[:-1]
_CHOICES = {
    "Max": "max",
    "Min": "min",
    "Avg": "mean",
    "Nan": "nan",
    "Negative Inf": "neg_inf",
    "Positive Inf": "pos_inf",
    "L2norm": "l2_norm",
}


class Row(msgspec.Struct, kw_only=True):
    """One tensor. A figure that the file does not hold is `None`."""

    role: Literal["input", "output"]
    index: int
    size: int
    dtype: str
    format: str
    shape: tuple[int, ...]
    max: float | None = None
    min: float | None = None
    mean: float | None = None
    l2_norm: float | None = None
    count: int | None = None
    nan: int | None = None
    neg_inf: int | None = None
    pos_inf: int | None = None


class _Table(msgspec.Struct):
    rows: list[Row]
    problem: str | None


class StatisticsDump:
    """A row for each input and output. A damaged file yields its sound rows, and `problem`."""

    kind = "statistics"

    def __init__(self, file: File, table: _Table) -> None:
        name = name_of(file) or Name("statistics", op_name=file.name)
        self.path, self._file = file.path, file
        self.op_name, self.op_type = name.op_name, name.op_type
        self.task_id, self.stream_id = name.task_id, name.stream_id
        self.rows, self.problem = table.rows, table.problem

    def __repr__(self) -> str:
        return f"<StatisticsDump {self.op_type} {self.op_name}: {len(self.rows)} tensors>"


def open_statistics(files: Sequence[File]) -> list[StatisticsDump | ReadError]:
    tables = call_core(_core.read_statistics, [file.span for file in files], _Table)
    return [
        table if isinstance(table, ReadError) else StatisticsDump(file, table)
        for file, table in zip(files, tables, strict=True)
    ]


def statistics_text(rows: Sequence[Row], chosen: Sequence[str] = ()) -> str:
    """`chosen` is a config's `dump_stats`. Any choice but the default one puts the count first."""
    figures = [field for name, field in _CHOICES.items() if name in chosen]
    is_default = not figures or figures == list(_CHOICES.values())[:-1]
    fields = _DEFAULT_FIELDS if is_default else [*_DESCRIBING, "count", *figures]

    def cell(row: Row, field: str) -> str:
        value = getattr(row, field)
        if field == "shape":
            return "x".join(map(str, value)) or "-"
        if field in ("role", "dtype"):
            return row.role.title() if field == "role" else f"DT_{value}"
        return "" if value is None else f"{value:g}" if isinstance(value, float) else str(value)

    lines = [[_COLUMNS[field] for field in fields], *([cell(row, field) for field in fields] for row in rows)]
    return "".join(",".join(line) + "\n" for line in lines)
