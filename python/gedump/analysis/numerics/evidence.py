"""An origin as a finding, with its evidence in words."""

from __future__ import annotations

import math

from gedump.analysis.findings import Numeric, NumericKind, TensorStatistics
from gedump.analysis.numerics.lanes import Lane
from gedump.analysis.numerics.origins import Origin, Taint
from gedump.analysis.numerics.summary import Overflow, Run, Scanned
from gedump.analysis.wording import counted

_MAX_TENSORS = 32


def _finite(value: float) -> float | None:
    return value if math.isfinite(value) else None


def tensor_statistics(tensor: Scanned) -> TensorStatistics:
    view = TensorStatistics(
        role=tensor.role, index=tensor.index, dtype=tensor.dtype, shape=list(tensor.shape)
    )
    if stats := tensor.stats:
        finite = stats.count - stats.nan - stats.pos_inf - stats.neg_inf
        view.count, view.nan, view.pos_inf, view.neg_inf = (
            stats.count,
            stats.nan,
            stats.pos_inf,
            stats.neg_inf,
        )
        view.at_limit = stats.at_highest + stats.at_lowest
        if finite > 0:
            view.min, view.max = _finite(stats.min), _finite(stats.max)
            view.mean, view.l2_norm = _finite(stats.sum / finite), _finite(math.sqrt(stats.squares))
    return view


def _finding(kind: NumericKind, lane: Lane, run: Run | None, file: str) -> Numeric:
    place = lane.place
    return Numeric(
        kind=kind,
        op_name=run.op_name if run else None,
        op_type=run.name.op_type if run else None,
        file=file,
        host=lane.host,
        device=place.device,
        model=place.model,
        step=place.step,
        devices=[] if place.device is None else [place.device],
        steps=[] if place.step is None else [place.step],
        tensors=[tensor_statistics(tensor) for tensor in run.tensors[:_MAX_TENSORS]] if run else [],
    )


def origin_finding(origin: Origin, lane: Lane) -> Numeric:
    run, stats = lane.runs[origin.position], origin.tensor.stats
    kind: NumericKind = (
        "saturation" if origin.taint is Taint.SATURATED else "nan" if stats and stats.nan else "inf"
    )
    finding = _finding(kind, lane, run, run.file)
    finding.benign = origin.is_benign
    finding.source = "outside" if origin.tensor.role == "input" else "operator"
    has_inputs = origin.inputs_known or finding.source == "outside"
    finding.linked_by = "address" if has_inputs and origin.tensor.address and not origin.by_order else "order"
    finding.spread = len(origin.heirs)
    finding.last_affected = lane.runs[origin.heirs[-1]].op_name if origin.heirs else None
    finding.evidence = [_holding(origin, run), *_provenance(origin, lane), *_fate(origin, lane)]
    return finding


def _holding(origin: Origin, run: Run) -> str:
    tensor, stats = origin.tensor, origin.tensor.stats
    assert stats
    where = f"{tensor.role} {tensor.index}"
    if origin.taint is not Taint.SATURATED:
        counts = {"NaN": stats.nan, "+Inf": stats.pos_inf, "-Inf": stats.neg_inf}
    elif run.name.kind == "statistics":
        return f"{where} reaches {'+' if stats.at_highest else '-'}65504, the limit of float16"
    else:
        counts = {"at +65504": stats.at_highest, "at -65504": stats.at_lowest}
    held = " and ".join(f"{count:,} {what}" for what, count in counts.items() if count)
    return f"{where} holds {held} among {counted(stats.count, 'value')}"


def _provenance(origin: Origin, lane: Lane) -> list[str]:
    run, tensor = lane.runs[origin.position], origin.tensor
    is_statistics = run.name.kind == "statistics"
    lines = []
    if tensor.role == "input":
        lines.append(
            "no dumped operator wrote them: they arrive from outside, or from one that was not dumped"
        )
        outputs = [other for other in run.tensors if other.role == "output"]
        if not outputs and origin.position:
            lines.append(f"outputs were not dumped; {lane.runs[origin.position - 1].op_name} ran just before")
        if origin.in_place:
            lines.append("the operator works in place, so the dumped input may be its own result")
    elif origin.inputs_known:
        lines.append("its inputs hold no such value")
    else:
        lines.append("its inputs were not dumped; it is the first to hold them, in order of execution")
    if origin.rival:
        earlier = lane.runs[origin.rival.position].op_name
        lines.append(f'the -Inf of {earlier} may be the cause instead; "dump_mode": "all" would tell')
    if origin.follows_mask:
        lines.append("it follows a mask of -Inf; a row that is masked whole turns to NaN")
    if origin.is_mask:
        lines.append("the values look like a mask")
    elif origin.taint is Taint.SATURATED and tensor.stats and not tensor.stats.at_highest:
        lines.append(
            "statistics cannot tell a mask from saturation"
            if is_statistics
            else "the values do not run along the last axis, as a mask's would"
        )
    if tensor.padding_unknown:
        lines.append("the file does not say which lanes are padding, where garbage is harmless")
    return lines


def _fate(origin: Origin, lane: Lane) -> list[str]:
    lines = []
    if origin.heirs:
        how = "going by their order" if origin.by_order else "linked by address"
        last = lane.runs[origin.heirs[-1]].op_name
        lines.append(
            f"they spread to {counted(len(origin.heirs), 'operator')} ({how}), the last being {last}"
        )
    if origin.escalated_at is not None:
        lines.append(f"{lane.runs[origin.escalated_at].op_name} turns them into NaN or +Inf")
    elif origin.absorbed_at is not None:
        how = " (by order)" if origin.absorbed_by_order else ""
        lines.append(f"the -Inf is gone after {lane.runs[origin.absorbed_at].op_name}{how}")
    elif origin.taint is Taint.NEG_INF:
        lines.append("no later operator in the dump absorbs them")
    elif max([origin.position, *origin.heirs]) < len(lane.runs) - 1 and not origin.heirs:
        lines.append("no later operator holds them, but what was computed from them may be wrong")
    return lines


def overflow_finding(overflow: Overflow, lane: Lane, run: Run | None) -> Numeric:
    finding = _finding("overflow_record", lane, run, run.file if run else overflow.file)
    finding.linked_by, finding.record_file, finding.causes = "task_id", overflow.file, overflow.record.causes
    finding.evidence = list(finding.causes)
    if not run and (unit := overflow.record.reporter):
        task, stream = unit.fields["task_id"], unit.fields["stream_id"]
        finding.evidence.append(
            f"the record names task {task} of stream {stream}, whose file is not beside it"
        )
    return finding
