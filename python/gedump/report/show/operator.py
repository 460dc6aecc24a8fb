"""An operator dump, an overflow record, an exception file, statistics or arrays."""

from __future__ import annotations

import math
from typing import Literal

import msgspec
from msgspec.structs import replace

from gedump.errors import FormatError, cause
from gedump.formats.arrays.array_file import ArrayFile
from gedump.formats.cann.operator_dump import OperatorDump
from gedump.formats.cann.overflow_record import OverflowRecord
from gedump.formats.cann.statistics_csv import Row, StatisticsDump
from gedump.records.dtypes import dtype_named
from gedump.records.statistics import TensorStatistics, finite, tensor_statistics
from gedump.records.tensor import OriginalOp, State, Tensor
from gedump.records.where import Moment
from gedump.report.tensors import statistics_table, tensor_name
from gedump.report.terminal import sections_text, table
from gedump.report.wording import commas, levels, phrase, with_details
from gedump.translation import N_, tr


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
    name: str | None = None
    """Of a plain array."""


class OperatorView(msgspec.Struct, kw_only=True, tag="operator", tag_field="kind"):
    schema: Literal[1] = 1
    file: str
    content: str
    """data, statistics, overflow, exception or arrays."""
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

    def text(self) -> str:
        facts = [tr(self.content), levels(task=self.task_id, stream=self.stream_id)]
        if time := Moment(self.dump_time).iso():
            facts.append(time.replace("T", " ").replace("+00:00", " UTC"))
        name = " ".join(filter(None, [self.op_type, self.op_name])) or tr("An unnamed kernel")
        units = [
            f"{unit.name}: " + " ".join(f"{key}={value}" for key, value in unit.fields.items())
            for record in self.overflow
            for unit in record.units
            if unit.causes
        ]
        rows = [
            (N_("Cause"), [cause for record in self.overflow for cause in record.causes]),
            (N_("Record"), units),
            (N_("Tensors"), table([_tensor_cells(tensor) for tensor in self.tensors])),
            (
                N_("Values"),
                statistics_table([tensor.statistics for tensor in self.tensors if tensor.statistics]),
            ),
            (N_("Attrs"), [f"{key} = {value}" for key, value in self.attributes.items()]),
            (N_("Message"), self.dfx_message.strip().splitlines()),
            (N_("Note"), self.notices),
            (N_("Problem"), self.problems),
        ]
        return sections_text([(with_details(name, *facts), rows)])


def _tensor_cells(tensor: TensorView) -> list[object]:
    remarks = []
    if tensor.arg_index is not None:
        remarks.append(
            phrase("argument {index}: {kind:word}", index=tensor.arg_index, kind=tensor.argument_kind)
        )
    if tensor.name:
        remarks.append(tensor.name)
    if tensor.original_shape not in ([], tensor.shape):
        remarks.append(
            phrase("from {layout:?_ }{shape!s}", layout=tensor.origin_format, shape=tensor.original_shape)
        )
    if tensor.groups > 1:
        remarks.append(tr("{count} groups", count=tensor.groups))
    if tensor.original_op:
        remarks.append(
            tr(
                "was {operator}:{index}",
                operator=tensor.original_op.name,
                index=tensor.original_op.output_index or 0,
            )
        )
    if tensor.address:
        remarks.append(tr("at {address:#x}", address=tensor.address))
    if tensor.state != "intact":
        remarks.append(tensor.state.upper())
    # A file without dtypes has no formats either, and 0 would read as NCHW.
    described = [tr("bytes"), ""] if tensor.dtype == "UNDEFINED" else [tensor.dtype, tensor.format]
    return [
        tensor_name(tensor.role, tensor.index),
        *described,
        tensor.shape,
        f"{tensor.size:,} B",
        commas(remarks),
    ]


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


def _tensor_view(tensor: Tensor, is_argument: bool) -> TensorView:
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
    )


def operator_view(dump: OperatorDump) -> OperatorView:
    has_arguments = any(tensor.arg_index or tensor.input_type for tensor in dump.tensors)
    tensors = [_tensor_view(item, has_arguments) for item in dump.tensors]
    for tensor, stated in zip(tensors, dump.stated, strict=True):
        if stated.stats and dump.kind != "overflow":
            tensor.statistics = tensor_statistics(stated)
    view = _view(dump, dump.kind, tensors)
    view.version, view.dump_time = dump.version, dump.dump_time
    view.attributes, view.dfx_message = dump.attributes, dump.dfx_message
    if raw := {tensor.dtype for tensor in dump.tensors if not dtype_named(tensor.dtype).bits} - {"UNDEFINED"}:
        view.notices = [
            phrase("raw bytes, because their encoding is not known: {dtypes}", dtypes=sorted(raw))
        ]
    try:
        view.overflow = dump.overflow_records()
    except (OSError, FormatError) as error:
        view.problems = view.problems or [cause(error)]
    return view


def _row_statistics(row: Row) -> TensorStatistics | None:
    if all(
        value is None
        for value in (row.min, row.max, row.mean, row.l2_norm, row.nan, row.pos_inf, row.neg_inf)
    ):
        return None
    return TensorStatistics(
        role=row.role,
        index=row.index,
        dtype=row.dtype,
        shape=list(row.shape),
        count=math.prod(row.shape) if row.count is None else row.count,
        min=finite(row.min),
        max=finite(row.max),
        mean=finite(row.mean),
        l2_norm=finite(row.l2_norm),
        nan=row.nan,
        pos_inf=row.pos_inf,
        neg_inf=row.neg_inf,
    )


def statistics_view(dump: StatisticsDump) -> OperatorView:
    tensors = [
        TensorView(
            role=row.role,
            index=row.index,
            dtype=row.dtype,
            format=row.format,
            shape=list(row.shape),
            size=row.size,
            statistics=_row_statistics(row),
        )
        for row in dump.rows
    ]
    return _view(dump, "statistics", tensors)


def arrays_view(dump: ArrayFile) -> OperatorView:
    return OperatorView(
        file=dump.path,
        content="arrays",
        op_name=dump.file.name,
        op_type="",
        task_id=None,
        stream_id=None,
        tensors=[
            replace(
                _tensor_view(replace(tensor, index=index), False),
                name=name,
                statistics=tensor_statistics(tensor),
            )
            for index, (name, tensor) in enumerate(dump.arrays.items())
        ],
        problems=[dump.problem] if dump.problem else [],
    )
