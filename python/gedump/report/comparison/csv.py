"""A comparison in the columns of msaccucmp's result file."""

from __future__ import annotations

import csv
import io
import re
from collections.abc import Iterator

from gedump.comparison.tensors import ComparedTensor, Moments, Operand, Unmatched
from gedump.records.dtypes import BY_NUMPY_NAME, dtype_named
from gedump.report.comparison.results import Comparison
from gedump.report.terminal import printable

_METRICS = (
    "cosine_similarity",
    "max_absolute_error",
    "accumulated_relative_error",
    "relative_euclidean_distance",
    "kullback_leibler_divergence",
    "standard_deviation",
    "mean_absolute_error",
    "root_mean_square_error",
    "max_relative_error",
    "mean_relative_error",
)
_PIECE = 1 << 20
_MONTH = "(?:jan|feb|mar|apr|may|jun|jul|aug|sept?|oct|nov|dec)"
# What a spreadsheet would take for a formula, an error, a number, a truth value or a date.
_NOT_TEXT = re.compile(
    rf"\s*[=+\-@'#].*|[\d\s.,:/%e+-]*\d[\d\s.,:/%e+-]*|true|false|(?=.*\d)[\d\s/-]*{_MONTH}[\d\s/-]*",
    re.IGNORECASE,
)
# Spreadsheets in some locales split at semicolons, whatever the quotes.
_FORMULA_AFTER_SEMICOLON = re.compile(r"(?<=;)(?=\s*[=+\-@\"])")


def _text(name: str) -> str:
    name = _FORMULA_AFTER_SEMICOLON.sub("'", printable(name))
    return f"'{name}" if _NOT_TEXT.fullmatch(name) else name


def _figure(value: float | Moments | None) -> str:
    if not isinstance(value, Moments):
        return "NaN" if value is None else f"{value:.6f}"
    figures = value.mine_mean, value.mine_std, value.golden_mean, value.golden_std
    cells = ("nan" if item is None else f"{item if abs(item) >= 0.001 else 0:.3f}" for item in figures)
    return "({};{}),({};{})".format(*cells)


def _dtype(name: str) -> str:
    """numpy's name, unless the type only borrows another's in memory."""
    dtype = dtype_named(name)
    return dtype.in_memory if BY_NUMPY_NAME.get(dtype.in_memory) == dtype else name.lower()


def _operand(operand: Operand | None, has_addresses: bool) -> list[str]:
    cells = ["*", "NaN", "NaN"]
    if operand:
        address = "NaN" if operand.address is None else str(operand.address)
        cells = [_text(operand.op_name), _dtype(operand.dtype) if operand.dtype else "NaN", address]
    return cells if has_addresses else cells[:2]


def _has_ascii_names(item: ComparedTensor | Unmatched) -> bool:
    names = [item.op_name, item.op_type or "", *(side.op_name for side in (item.mine, item.golden) if side)]
    return all(name.isascii() for name in names)


def _header(has_addresses: list[bool]) -> list[str]:
    header = ["Index", "OpType"]
    for name, has_address in zip(("NPUDump", "GroundTruth"), has_addresses, strict=True):
        header += [name, "DataType", "Address"] if has_address else [name, "DataType"]
    header += [
        "TensorIndex",
        "Shape",
        *(name.title().replace("_", "") for name in _METRICS),
        "CompareFailReason",
    ]
    return header


def _row(item: ComparedTensor | Unmatched, has_addresses: list[bool]) -> list[str]:
    shown = item.mine or item.golden
    reason = item.reason if isinstance(item, Unmatched) else ""
    if isinstance(item, ComparedTensor) and item.one_sided:
        reason = f"NaN or Inf on one side only: {item.one_sided} values left out"
    return [
        _text(item.op_type or "NaN"),
        *_operand(item.mine, has_addresses[0]),
        *_operand(item.golden, has_addresses[1]),
        _text(f"{item.op_name}:{item.role}:{item.index}") if item.role else "NaN",
        "NaN" if not shown or shown.shape is None else f"[{','.join(map(str, shown.shape))}]",
        *(_figure(getattr(item, name, None)) for name in _METRICS),
        reason,
    ]


def comparison_csv(comparison: Comparison) -> Iterator[str]:
    """In pieces, since there may be millions of rows."""
    items: list[ComparedTensor | Unmatched] = [*comparison.tensors, *comparison.unmatched]
    operands = [item.mine for item in items], [item.golden for item in items]
    has_addresses = [
        not any(item and item.dtype and item.address is None for item in side) for side in operands
    ]

    def operator(item: ComparedTensor | Unmatched) -> tuple[bool, str, int, int, int]:
        return item.mine is None, item.host, item.device or 0, item.step or 0, item.position

    indexes = {key: index for index, key in enumerate(sorted(set(map(operator, items))))}
    text = io.StringIO()
    if not all(map(_has_ascii_names, items)):
        # Without the mark, Excel reads Chinese names in the system's own encoding.
        text.write("\ufeff")
    writer = csv.writer(text)
    writer.writerow(_header(has_addresses))
    for item in sorted(items, key=operator):
        writer.writerow([indexes[operator(item)], *_row(item, has_addresses)])
        if text.tell() > _PIECE:
            yield text.getvalue()
            text.truncate(text.seek(0))
    yield text.getvalue()
