"""`gedump show` for operator dumps, overflow records, exception files and statistics."""

from __future__ import annotations

import math
from datetime import datetime, timedelta, timezone
from typing import Literal

import msgspec

from gedump.analysis.findings import TensorStatistics
from gedump.analysis.numerics.evidence import tensor_statistics
from gedump.analysis.numerics.summary import Scanned, scan_file, scan_row
from gedump.errors import FormatError, cause
from gedump.formats.container import OriginalOp, State, Tensor
from gedump.formats.dtypes import dtype_named
from gedump.formats.operator_dump import OperatorDump
from gedump.formats.overflow_record import OverflowRecord
from gedump.formats.statistics_csv import StatisticsDump
from gedump.report.numerics_text import statistics_table
from gedump.report.terminal import sections_text, table

_EPOCH = datetime(1970, 1, 1, tzinfo=timezone.utc)
_YEAR_3000 = 32503680000 * 10**6


class TensorView(msgspec.Struct, kw_only=True):
    role: str
    index: int
    dtype: str
    format: str
    shape: list[int]
    size: int
    original_shape: list[int] = []
    origin_format: str | None = None
    groups: int = 0
    address: int = 0
    arg_index: int | None = None
    argument_kind: str | None = None
    original_op: OriginalOp | None = None
    state: State = "intact"
    statistics: TensorStatistics | None = None
    """Without the padding, except in a statistics file."""


class OperatorView(msgspec.Struct, kw_only=True, tag="operator", tag_field="kind"):
    schema: Literal[1] = 1
    file: str
    content: str
    """data, statistics, overflow or exception."""
    op_name: str
    op_type: str
    task_id: int | None
    stream_id: int | None
    version: str = ""
    dump_time: int = 0
    attributes: dict[str, str] = {}
    dfx_message: str = ""
    tensors: list[TensorView]
    overflow: list[OverflowRecord] = []
    notices: list[str] = []
    problems: list[str]


def _view(dump: OperatorDump | StatisticsDump, content: str, tensors: list[TensorView]) -> OperatorView:
    return OperatorView(
        file=dump.path,
        content=content,
        op_name=dump.op_name,
        op_type=dump.op_type,
        task_id=dump.task_id,
        stream_id=dump.stream_id,
        tensors=tensors,
        problems=[dump.problem] if dump.problem else [],
    )


def _tensor_view(tensor: Tensor, scanned: Scanned | None, is_argument: bool) -> TensorView:
    return TensorView(
        role=tensor.role,
        index=tensor.index,
        dtype=tensor.dtype,
        format=tensor.format,
        shape=list(tensor.shape),
        size=tensor.size,
        original_shape=list(tensor.original_shape),
        origin_format=tensor.layout.origin_format,
        groups=tensor.layout.groups,
        address=tensor.address,
        arg_index=tensor.arg_index if is_argument else None,
        argument_kind=tensor.kind if is_argument else None,
        original_op=tensor.original_op,
        state=tensor.state,
        statistics=tensor_statistics(scanned) if scanned and scanned.stats else None,
    )


def operator_view(dump: OperatorDump) -> OperatorView:
    scans = (
        {} if dump.kind == "overflow" else {(item.role, item.index): item for item in scan_file(dump.path)}
    )
    has_arguments = any(tensor.arg_index or tensor.input_type for tensor in dump.tensors)
    tensors = [_tensor_view(item, scans.get((item.role, item.index)), has_arguments) for item in dump.tensors]
    view = _view(dump, dump.kind, tensors)
    view.version, view.dump_time = dump.version, dump.dump_time
    view.attributes, view.dfx_message = dump.attributes, dump.dfx_message
    if raw := {tensor.dtype for tensor in dump.tensors if not dtype_named(tensor.dtype).bits} - {"UNDEFINED"}:
        view.notices = [f"raw bytes, because their encoding is not known: {', '.join(sorted(raw))}"]
    try:
        view.overflow = dump.overflow_records()
    except (OSError, FormatError) as error:
        view.problems = view.problems or [cause(error)]
    return view


def statistics_view(dump: StatisticsDump) -> OperatorView:
    tensors = []
    for row in dump.rows:
        scanned = scan_row(row)
        figures = tensor_statistics(scanned) if scanned.stats else None
        if figures:
            figures.nan, figures.pos_inf, figures.neg_inf = row.nan, row.pos_inf, row.neg_inf
            figures.at_limit = None
            figures.mean = row.mean if row.mean is not None and math.isfinite(row.mean) else None
        tensors.append(
            TensorView(
                role=row.role,
                index=row.index,
                dtype=row.dtype,
                format=row.format,
                shape=list(row.shape),
                size=row.size,
                statistics=figures,
            )
        )
    return _view(dump, "statistics", tensors)


def _tensor_cells(tensor: TensorView) -> list[object]:
    remarks = [] if tensor.arg_index is None else [f"argument {tensor.arg_index}: {tensor.argument_kind}"]
    if tensor.original_shape not in ([], tensor.shape):
        remarks.append(" ".join(filter(None, ["from", tensor.origin_format, str(tensor.original_shape)])))
    if tensor.groups > 1:
        remarks.append(f"{tensor.groups} groups")
    if tensor.original_op:
        remarks.append(f"was {tensor.original_op.name}:{tensor.original_op.output_index or 0}")
    if tensor.address:
        remarks.append(f"at {tensor.address:#x}")
    if tensor.state != "intact":
        remarks.append(tensor.state.upper())
    # A file without dtypes has no formats either, and 0 would read as NCHW.
    described = ["bytes", ""] if tensor.dtype == "UNDEFINED" else [tensor.dtype, tensor.format]
    return [
        f"{tensor.role} {tensor.index}",
        *described,
        tensor.shape,
        f"{tensor.size:,} B",
        ", ".join(remarks),
    ]


def operator_text(view: OperatorView) -> str:
    details = {"task": view.task_id, "stream": view.stream_id}
    facts = [view.content, *(f"{name} {value}" for name, value in details.items() if value is not None)]
    if 0 < view.dump_time < _YEAR_3000:
        facts.append(f"{_EPOCH + timedelta(microseconds=view.dump_time):%Y-%m-%d %H:%M:%S} UTC")
    name = " ".join(filter(None, [view.op_type, view.op_name])) or "An unnamed kernel"
    units = [
        f"{unit.name}: " + " ".join(f"{key}={value}" for key, value in unit.fields.items())
        for record in view.overflow
        for unit in record.units
        if unit.causes
    ]
    rows = [
        ("Cause", [cause for record in view.overflow for cause in record.causes]),
        ("Record", units),
        ("Tensors", table([_tensor_cells(tensor) for tensor in view.tensors])),
        ("Values", statistics_table([tensor.statistics for tensor in view.tensors if tensor.statistics])),
        ("Attrs", [f"{key} = {value}" for key, value in view.attributes.items()]),
        ("Message", view.dfx_message.strip().splitlines()),
        ("Note", view.notices),
        ("Problem", view.problems),
    ]
    return sections_text([(f"{name} ({', '.join(facts)})", rows)])
