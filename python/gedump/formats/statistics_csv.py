"""The CSV that a dump of statistics writes in place of an operator's tensors."""

from __future__ import annotations

import csv
import re
from collections.abc import Sequence
from typing import Literal

import msgspec

from gedump.errors import FormatError
from gedump.formats.files import read_text
from gedump.formats.names import Name

_MAX_SIZE = 16 << 20
# Spreadsheets and people put lines above the header, and choose the delimiter.
_HEADER = re.compile(r'Input/Output"? *(?P<after>[,;\t])|(?P<before>[,;\t]) ?"?Input/Output', re.IGNORECASE)
_NO_VALUE = ("", "na", "-")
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
_FIELDS = {column.lower(): field for field, column in _COLUMNS.items()}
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
_FLOATS = ("max", "min", "mean", "l2_norm")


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


class StatisticsDump:
    """A row for each input and output. A damaged file yields its sound rows, and `problem`."""

    def __init__(self, path: str, name: Name) -> None:
        self.path = path
        self.op_name, self.op_type = name.op_name, name.op_type
        self.task_id, self.stream_id = name.task_id, name.stream_id
        self.rows: list[Row] = []
        self.problem: str | None = None
        text = read_text(path, _MAX_SIZE)
        if not (header := _HEADER.search(text)):
            raise FormatError("not a statistics file: it has no column Input/Output")
        skipped = len(text[: header.end()].splitlines()) - 1
        delimiter = header["after"] or header["before"]
        reader = csv.reader(text.splitlines()[skipped:], delimiter=delimiter, skipinitialspace=True)
        try:
            fields = [_FIELDS.get(column.strip().lower()) for column in next(reader)]
            if absent := [_COLUMNS[field] for field in _DESCRIBING if field not in fields]:
                raise FormatError(f"the column {absent[0]} is missing")
            # Spreadsheets that separate with semicolons write decimal commas.
            point = "," if delimiter == ";" else "."
            for cells in reader:
                cleaned = [cell.strip().replace(point, ".") for cell in cells]
                self._add(fields, cleaned, skipped + reader.line_num)
        except csv.Error as error:
            raise FormatError(f"line {skipped + reader.line_num}: {error}") from None
        if not self.rows and not self.problem:
            self.problem = "cut short: there is a header and no row"

    def _add(self, fields: list[str | None], cells: list[str], line: int) -> None:
        if not any(cells) or "input/output" in map(str.lower, cells):
            return
        named = max(at for at, field in enumerate(fields, 1) if field)
        try:
            if len(cells) < named or any(cells[len(fields) :]):
                raise FormatError(f"{len(cells)} cells under {len(fields)} columns")
            values = {field: _value(field, cell) for field, cell in zip(fields, cells, strict=False) if field}
            self.rows.append(msgspec.convert(values, Row))
        except (FormatError, msgspec.ValidationError) as error:
            self.problem = self.problem or f"line {line}: {error}"

    def __repr__(self) -> str:
        return f"<StatisticsDump {self.op_type} {self.op_name}: {len(self.rows)} tensors>"


def _value(field: str, cell: str) -> object:
    try:
        if field in ("role", "dtype", "format"):
            return cell.lower() if field == "role" else cell.removeprefix("DT_")
        if field == "shape":
            return () if cell in ("", "-") else tuple(map(_integer, cell.split("x")))
        if cell.lower() in _NO_VALUE:
            return None
        return float(cell) if field in _FLOATS else _integer(cell)
    except ValueError:
        hint = "; a spreadsheet took -inf for a formula" if cell.startswith(("#", "=")) else ""
        raise FormatError(f"{_COLUMNS[field]} is {cell[:40]!r}, not a number{hint}") from None


def _integer(cell: str) -> int:
    number = int(cell) if cell.lstrip("-").isdigit() else float(cell)
    if not -(1 << 63) <= number < 1 << 64 or number != int(number):
        raise ValueError(cell)
    return int(number)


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
