"""`gedump show` for operator dumps, overflow records, exception files and statistics."""

from __future__ import annotations

from gedump.inspection.operator import OperatorView, TensorView
from gedump.records.where import Moment
from gedump.report.numerics_text import statistics_table
from gedump.report.terminal import sections_text, table


def _tensor_cells(tensor: TensorView) -> list[object]:
    remarks = [] if tensor.arg_index is None else [f"argument {tensor.arg_index}: {tensor.argument_kind}"]
    if tensor.name:
        remarks.append(tensor.name)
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
    if time := Moment(view.dump_time).iso():
        facts.append(time.replace("T", " ").replace("+00:00", " UTC"))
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
