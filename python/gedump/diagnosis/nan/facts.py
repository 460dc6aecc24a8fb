"""What is said of an origin: what it holds, where that came from and where it went."""

from __future__ import annotations

from collections.abc import Iterator

from gedump.diagnosis.dataflow import Value, is_overwritten
from gedump.diagnosis.nan.origins import End, Origin
from gedump.job.steps import Step
from gedump.records.facts import Fact
from gedump.values.bad_values import Taint
from gedump.values.operators import Kind

_NAMES = {Taint.NAN: "NaN", Taint.POS_INF: "Inf", Taint.NEG_INF: "-Inf"}
_LONG_GAP = 4
"""A guessed edge that passes over this many operators is pointed out."""


def facts_of(origin: Origin, blamed: Value, later: list[int], step: Step) -> list[Fact]:
    """`later` are the positions of the operators that inherit the values."""
    execution = step[blamed.node.position]
    facts = [_what_it_holds(blamed, origin.marks[blamed].taint, execution.source == "statistics")]
    if execution.module and execution.module not in execution.op_name:
        facts.append(Fact("nan.in_module", module=execution.module))
    if not step.is_loose:
        facts += [
            *_source(origin, blamed, step),
            *_masks(origin),
            *_spread(origin, later, step),
            *_end(origin),
        ]
    if execution.is_gradient and origin.bad.taint in (Taint.POS_INF, Taint.NEG_INF):
        facts.append(Fact("nan.is_gradient"))
    return facts


def rival_of(culprit: Origin, origins: list[Origin]) -> list[Fact]:
    """The latest earlier origin that is only guessed to be gone, if the culprit may have read it."""
    earlier = origins[: origins.index(culprit)] if not culprit.value.node.knows_inputs else []
    rivals = [item for item in earlier if item.bad.is_fault and any(map(_is_presumed, item.ends))]
    return [
        Fact("nan.rival", what=_name(item.bad.taint), operator=item.value.node.name) for item in rivals[-1:]
    ]


def _is_presumed(end: End) -> bool:
    return end.link == "order" and end.absorber is not None and end.absorber.kind is Kind.UNKNOWN


def _name(taint: Taint) -> Fact | str:
    return _NAMES.get(taint) or Fact("nan.saturation")


def _what_it_holds(value: Value, taint: Taint, is_statistics: bool) -> Fact:
    tensor, stats = value.tensor, value.tensor.stats
    assert stats
    where = Fact("nan.tensor", role=tensor.role, index=tensor.index)
    if tensor.parameter:
        where = Fact("nan.parameter", name=tensor.parameter)
    counts: dict[Fact | str, int] = {"NaN": stats.nan, "+Inf": stats.pos_inf, "-Inf": stats.neg_inf}
    if taint is Taint.SATURATED and (is_statistics or not tensor.has_counts):
        return Fact("nan.reaches_limit", where=where, limit="+65504" if stats.at_highest else "-65504")
    if taint is Taint.SATURATED:
        counts = {
            Fact("nan.at", limit="+65504"): stats.at_highest,
            Fact("nan.at", limit="-65504"): stats.at_lowest,
        }
    held = [
        Fact("nan.values", count=count, what=what) if tensor.has_counts else what
        for what, count in counts.items()
        if count
    ]
    return Fact("nan.holds", where=where, held=held, size=stats.count)


def _source(origin: Origin, blamed: Value, step: Step) -> Iterator[Fact]:
    node = blamed.node
    if blamed.tensor.is_partial:
        yield Fact("nan.is_partial")
    if blamed.tensor.is_received:
        yield Fact("nan.shard_is_clean")
    elif origin.is_weight:
        yield Fact("nan.is_weight")
    elif any(value.tensor.is_unwritten and value in origin.marks for value in node.inputs):
        yield Fact("nan.reads_unwritten")
    elif not blamed.is_input:
        yield Fact("nan.inputs_clean") if node.knows_inputs else Fact("nan.first_in_order")
    elif is_overwritten(blamed.tensor, node):
        yield Fact("nan.in_place")
    else:
        yield Fact("nan.from_outside")
        if not node.outputs and node.position:
            yield Fact("nan.ran_before", operator=step[node.position - 1].op_name)
    if blamed.tensor.padding_unknown:
        yield Fact("nan.padding_unknown")


def _masks(origin: Origin) -> Iterator[Fact]:
    value, stats = origin.value, origin.value.tensor.stats
    if origin.bad.is_mask:
        yield Fact("nan.looks_like_mask")
        return
    for source in (edge.source for edge in value.edges if edge.source in origin.marks):
        if origin.marks[source].is_mask:
            writer = next((edge.source for edge in source.edges if source.is_input), source)
            yield Fact("nan.follows_mask", operator=writer.node.name)
            break
    if origin.bad.taint is Taint.SATURATED and stats and not stats.at_highest:
        yield (
            Fact("nan.mask_or_saturation")
            if value.tensor.state == "statistics"
            else Fact("nan.unlike_a_mask")
        )


def _spread(origin: Origin, later: list[int], step: Step) -> Iterator[Fact]:
    edges = {value: edge for value, edge in origin.holders.items() if edge}
    gaps = {
        value.node: value.node.position - edge.source.node.position
        for value, edge in edges.items()
        if edge.link == "order"
    }
    if later:
        link = Fact("nan.by_order") if gaps else Fact("nan.by_tensors")
        yield Fact("nan.spread", count=len(later) + origin.left_out, link=link, last=step[later[-1]].op_name)
    node = max(gaps, key=gaps.__getitem__, default=None)
    if node and gaps[node] > _LONG_GAP and not node.is_of_module_dump:
        yield Fact("nan.second_origin", operator=node.name, count=gaps[node] - 1)
    if origin.bad.taint is Taint.NEG_INF:
        worse = (value.node for value in edges if origin.marks[value].taint < Taint.SATURATED)
        yield from [Fact("nan.escalated", operator=node.name) for node in worse][:1]


def _end(origin: Origin) -> Iterator[Fact]:
    end = origin.ends[-1]
    taint = origin.marks[end.value].taint
    if end.absorber and not origin.reaches_the_end:
        how = Fact("nan.guessed") if end.link == "order" else None
        gone = Fact("nan.gone", what=_name(taint), operator=end.absorber.name, how=how)
        yield gone if origin.is_harmless else Fact("nan.may_be_wrong", gone=gone)
    elif taint is Taint.NEG_INF and not origin.is_harmless:
        yield Fact("nan.never_removed")
