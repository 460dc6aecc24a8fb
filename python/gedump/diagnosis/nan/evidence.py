"""An origin as a finding, with its evidence in words."""

from __future__ import annotations

from collections.abc import Sequence

from gedump.diagnosis.findings import Numeric, NumericKind
from gedump.diagnosis.nan.dataflow import held_tensors
from gedump.diagnosis.nan.origins import Origin, Taint
from gedump.formats.msprobe.entries import UNRECORDED
from gedump.job.steps import Step
from gedump.records.base import Execution, Overflow, Record, Unread
from gedump.records.statistics import tensor_statistics
from gedump.values.operators import Kind, kind_of
from gedump.wording import counted

_MAX_TENSORS = 32
_NAMES = {Taint.NAN: "NaN", Taint.POS_INF: "Inf", Taint.SATURATED: "saturation", Taint.NEG_INF: "-Inf"}


def _finding(kind: NumericKind, record: Record) -> Numeric:
    where, run = record.where, record if isinstance(record, Execution) else None
    return Numeric(
        kind=kind,
        op_name=run.op_name if run else None,
        op_type=run.op_type if run else None,
        file=record.file.path,
        host=where.host,
        run=where.run,
        device=where.device,
        rank=where.rank,
        model=where.model,
        step=where.step,
        time=record.at.iso(),
        hosts=[where.host],
        first_ranks=[] if where.rank is None else [where.rank],
        devices=[] if where.device is None else [where.device],
        steps=[] if where.step is None else [where.step],
        tensors=[tensor_statistics(tensor) for tensor in held_tensors(run)[:_MAX_TENSORS]] if run else [],
    )


def is_collective(run: Execution) -> bool:
    """A graph may give a collective a general type, and say what it is in the name."""
    own_name = run.op_name.rpartition("/")[2].rstrip("0123456789_")
    return run.op_type.startswith(("Hcom", "Hccl")) or Kind.COMMUNICATING in map(
        kind_of, (run.op_type, own_name)
    )


def is_gradient(run: Execution) -> bool:
    return run.alias.endswith(("/backward", "/parameters_grad"))


def add_doubts(finding: Numeric, origin: Origin, step: Step, unread: Sequence[Unread]) -> None:
    """An operator is not blamed for what it may have received from a file that is not there."""
    run = step[origin.position]
    if finding.source == "operator" and is_collective(run):
        finding.source = "unknown"
        finding.evidence.append("it receives values from other ranks, so they may have begun there")
    if step.is_loose or (origin.inputs_known and finding.source == "operator"):
        return
    if any(item.file == run.file and item.message == UNRECORDED for item in unread) and not origin.is_weight:
        finding.source = "unknown"
        finding.evidence.append("they may have begun in compiled code, which was not recorded")
    previous = step[origin.position - 1].at.micros if origin.position else 0
    earlier = [item for item in unread if item.at.micros <= run.at.micros and item.file != run.file]
    just_before = [item for item in earlier if not item.at or item.at.micros >= previous]
    if just_before and finding.source == "operator":
        finding.source = "unknown"
    if earlier:
        path = (just_before or earlier)[-1].file.path
        finding.evidence.append(f"they may have begun earlier, in {path}, which could not be read whole")


def origin_finding(origin: Origin, step: Step) -> Numeric:
    run, stats = step[origin.position], origin.tensor.stats
    kind: NumericKind = (
        "saturation" if origin.taint is Taint.SATURATED else "nan" if stats and stats.nan else "inf"
    )
    finding = _finding(kind, run)
    finding.benign = origin.is_benign
    finding.source = "outside" if origin.tensor.role == "input" else "operator"
    has_inputs = origin.inputs_known or finding.source == "outside"
    finding.linked_by = "address" if has_inputs and origin.tensor.address and not origin.by_order else "order"
    finding.spread, finding.is_weight, finding.site = origin.spread, origin.is_weight, run.site or None
    finding.last_affected = step[origin.last_position].op_name if origin.spread else None
    finding.evidence = [_what_it_holds(origin, run)]
    if not step.is_loose:
        finding.evidence += _where_they_came_from(origin, step) + _where_they_went(origin, step)
    if run.module and run.module not in run.op_name:
        finding.evidence.insert(1, f"it ran in the module {run.module}")
    if kind == "inf" and is_gradient(run):
        finding.evidence.append("it is a gradient; with loss scaling, an Inf in early steps is usual")
    return finding


def _what_it_holds(origin: Origin, run: Execution) -> str:
    tensor, stats = origin.tensor, origin.tensor.stats
    assert stats
    where = f"the parameter {tensor.parameter}" if tensor.parameter else f"{tensor.role} {tensor.index}"
    if origin.taint is not Taint.SATURATED:
        counts = {"NaN": stats.nan, "+Inf": stats.pos_inf, "-Inf": stats.neg_inf}
    elif run.source == "statistics":
        return f"{where} reaches {'+' if stats.at_highest else '-'}65504, the limit of float16"
    else:
        counts = {"at +65504": stats.at_highest, "at -65504": stats.at_lowest}
    held = " and ".join(
        f"{count:,} {what}" if tensor.has_counts else what for what, count in counts.items() if count
    )
    return f"{where} holds {held} among {counted(stats.count, 'value')}"


def _where_they_came_from(origin: Origin, step: Step) -> list[str]:
    run, tensor = step[origin.position], origin.tensor
    is_statistics = run.source == "statistics"
    lines = []
    if origin.is_weight:
        lines.append("it is a weight: no dumped operator wrote it. Check the checkpoint and the last update")
    elif tensor.role == "input":
        lines.append("they come from outside the model, or from an operator that was not dumped")
        outputs = [other for other in run.tensors() if other.role == "output"]
        if not outputs and origin.position:
            lines.append(f"outputs were not dumped; {step[origin.position - 1].op_name} ran just before")
        if origin.in_place:
            lines.append("the operator works in place, so the dumped input may be its own result")
    elif origin.inputs_known:
        lines.append("its inputs hold no such value")
    else:
        lines.append("its inputs were not dumped; it is the first to hold them, in order of execution")
    if origin.other_suspect:
        earlier = step[origin.other_suspect.position].op_name
        lines.append(
            f"the {_NAMES[origin.other_suspect.taint]} of {earlier} may be the "
            'cause instead; "dump_mode": "all" would tell'
        )
    if origin.mask:
        masker = step[origin.mask.last_position].op_name
        lines.append(f"it follows the mask of {masker}; a fully masked row becomes NaN")
    if origin.is_mask:
        lines.append("the values look like a mask")
    elif origin.taint is Taint.SATURATED and tensor.stats and not tensor.stats.at_highest:
        lines.append(
            "statistics cannot tell a mask from saturation"
            if is_statistics
            else "unlike a mask, the values are not adjacent on the last axis"
        )
    if tensor.padding_unknown:
        lines.append("the file does not say which values are padding, where bad values are harmless")
    return lines


def _where_they_went(origin: Origin, step: Step) -> list[str]:
    lines = []
    if origin.spread:
        how = "going by their order" if origin.by_order else "linked by their tensors"
        last = step[origin.last_position].op_name
        lines.append(f"they spread to {counted(origin.spread, 'operator')} ({how}), the last being {last}")
    if origin.escalated_at is not None:
        lines.append(f"{step[origin.escalated_at].op_name} turns them into NaN or +Inf")
    if origin.absorbed_at is not None:
        how = " (by order)" if origin.absorbed_by_order else ""
        harm = "" if origin.is_benign else ", but what was computed from them may be wrong"
        lines.append(
            f"the {_NAMES[origin.holder.taint]} is gone after {step[origin.absorbed_at].op_name}{how}{harm}"
        )
    elif origin.holder.taint is Taint.NEG_INF:
        lines.append("no later operator in the dump removes them")
    return lines


def overflow_finding(overflow: Overflow, run: Execution | None) -> Numeric:
    finding = _finding("overflow_record", run or overflow)
    finding.linked_by, finding.record_file, finding.causes = "task_id", overflow.file.path, overflow.causes
    finding.evidence = list(finding.causes)
    if not run:
        task, stream = overflow.ids["task_id"], overflow.ids["stream_id"]
        finding.evidence.append(
            f"the record names task {task} of stream {stream}, whose file is not in this folder"
        )
    return finding
