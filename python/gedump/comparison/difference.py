"""The first difference between two runs, with the facts that show it."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from gedump.comparison.inputs import Inputs, inputs_of
from gedump.comparison.judge import Cause, Suspect
from gedump.comparison.patterns import describe_error, ranks_that_differ
from gedump.comparison.readings import ComparedStep
from gedump.comparison.tensors import ComparedTensor
from gedump.records.facts import Fact
from gedump.records.spots import Places
from gedump.values.operators import Kind, kind_of

_WORST = 5


@dataclass
class Difference:
    tensor: ComparedTensor
    cause: Cause
    inputs: Inputs
    facts: list[Fact]
    worst_after: list[ComparedTensor]
    site: str | None
    device: int | None
    """`None` if the tensor was put together from several ranks, and no single one's part is wrong."""
    pattern: Fact | None = None
    places: Places | None = None


def difference_of(suspect: Suspect, step: ComparedStep) -> Difference:
    first, tensors = suspect.tensor, [item.tensor for item in step.readings]
    own = [tensor for tensor in tensors if tensor.position == first.position]
    worst = max(own, key=lambda tensor: (tensor.diverges, tensor.role == "output", tensor.severity))
    if suspect.cause == "tie":
        worst = first
    pair, inputs = step.pairing.pair_at(first), inputs_of(first, step)
    facts = [Fact("compare.tensor", role=first.role, index=first.index, reasons=suspect.reasons)]
    later, site = _worst_after(first, tensors), pair.own.record.site or None
    difference = Difference(worst, suspect.cause, inputs, facts, later, site, first.device)
    if pair.is_joined and pair.mine.splits:
        ranks = ranks_that_differ(pair)
        difference.device = ranks[0] if len(ranks) == 1 else None
        facts.append(Fact("compare.joined", ranks=ranks))
    if suspect.cause == "drift":
        facts.append(Fact("compare.adds_up"))
    elif suspect.cause != "tie":
        facts += [*inputs.facts, *_about_the_past(first, step)]
        difference.pattern, difference.places = describe_error(step.pairing.pair_at(worst))
    return difference


def _worst_after(first: ComparedTensor, in_step: Sequence[ComparedTensor]) -> list[ComparedTensor]:
    later: dict[int, ComparedTensor] = {}
    for tensor in sorted(in_step, key=lambda tensor: (tensor.role != "output", -tensor.severity)):
        if tensor.diverges and tensor.position > first.position:
            later.setdefault(tensor.position, tensor)
    return list(later.values())[:_WORST]


def _about_the_past(first: ComparedTensor, step: ComparedStep) -> Iterator[Fact]:
    position, op_type = first.position, first.op_type or ""
    earlier = [item for item in step.readings if item.tensor.position < position]
    if earlier:
        yield Fact("compare.agree_before", count=len({item.tensor.position for item in earlier}))
    if blind := {
        item.position: item.op_name
        for item in step.skipped
        if item.position < position and item.role != "input"
    }:
        yield Fact("compare.not_compared_before", count=len(blind), operator=blind[max(blind)])
    is_rounded = step.earlier or not all(item.is_identical for item in earlier)
    if kind_of(op_type) is Kind.RANDOM or "dropout" in op_type.lower():
        yield Fact("compare.random")
    elif is_rounded and kind_of(op_type) is Kind.DECIDING:
        yield Fact("compare.may_change_order")
    elif is_rounded and first.from_statistics and first.mine.dtype in ("INT32", "INT64"):
        yield Fact("compare.may_be_a_tie")
