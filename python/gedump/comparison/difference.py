"""The first difference between two runs, with the facts that show it."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from gedump.comparison.judge import Cause, Limits, Suspect
from gedump.comparison.patterns import describe_error
from gedump.comparison.tensors import ComparedTensor, Unmatched
from gedump.records.facts import Fact
from gedump.records.spots import Places
from gedump.values.operators import Kind, kind_of

_WORST = 5


@dataclass
class Difference:
    tensor: ComparedTensor
    cause: Cause
    inputs_agreed: bool | None
    facts: list[Fact]
    worst_after: list[ComparedTensor]
    site: str | None
    parameter: str | None
    pattern: Fact | None = None
    places: Places | None = None


def difference_of(
    suspect: Suspect, in_step: Sequence[ComparedTensor], skipped: Sequence[Unmatched], limits: Limits
) -> Difference:
    """`skipped` are those of mine in the suspect's step."""
    first = suspect.tensor
    own = [tensor for tensor in in_step if tensor.position == first.position]
    worst = max(own, key=lambda tensor: (tensor.diverges, tensor.role == "output", tensor.severity))
    inputs_agreed, about_inputs = _inputs(own, [item for item in skipped if item.position == first.position])
    pair, parameter = suspect.pairing.pair_at(worst), suspect.pairing.pair_at(first).mine.parameter
    if parameter:
        about_inputs = Fact("compare.other_inputs_agree")
    elif suspect.cause == "drift":
        about_inputs = Fact("compare.adds_up")
    named, reasons = (first, [suspect.reason]) if suspect.reason else (worst, limits.breaches(worst))
    facts = [Fact("compare.tensor", role=named.role, index=named.index, reasons=reasons), about_inputs]
    facts += _about_the_past(suspect, in_step, skipped)
    later, site = _worst_after(first, in_step), pair.own.record.site or None
    difference = Difference(worst, suspect.cause, inputs_agreed, facts, later, site, parameter or None)
    if suspect.cause != "drift":
        difference.pattern, difference.places = describe_error(pair)
    return difference


def _worst_after(first: ComparedTensor, in_step: Sequence[ComparedTensor]) -> list[ComparedTensor]:
    later: dict[int, ComparedTensor] = {}
    for tensor in sorted(in_step, key=lambda tensor: (tensor.role != "output", -tensor.severity)):
        if tensor.diverges and tensor.position > first.position:
            later.setdefault(tensor.position, tensor)
    return list(later.values())[:_WORST]


def _about_the_past(
    suspect: Suspect, in_step: Sequence[ComparedTensor], skipped: Sequence[Unmatched]
) -> Iterator[Fact]:
    position, op_type = suspect.tensor.position, suspect.tensor.op_type or ""
    earlier = [tensor for tensor in in_step if tensor.position < position]
    if earlier and suspect.cause != "drift":
        yield Fact("compare.agree_before", count=len({item.position for item in earlier}))
    if blind := {
        item.position: item.op_name for item in skipped if item.position < position and item.role != "input"
    }:
        yield Fact("compare.not_compared_before", count=len(blind), operator=blind[max(blind)])
    if kind_of(op_type) is Kind.RANDOM or "dropout" in op_type.lower():
        yield Fact("compare.random")
    elif kind_of(op_type) is Kind.DECIDING and any(tensor.max_absolute_error for tensor in earlier):
        yield Fact("compare.near_tie")


def _inputs(tensors: Sequence[ComparedTensor], skipped: Sequence[Unmatched]) -> tuple[bool | None, Fact]:
    inputs = [tensor for tensor in tensors if tensor.role == "input"]
    if differing := next((tensor for tensor in inputs if tensor.diverges), None):
        return False, Fact("compare.input_differs", index=differing.index)
    if not inputs:
        return None, Fact("compare.inputs_not_compared")
    if any(item.role == "input" for item in skipped):
        return None, Fact("compare.some_inputs_agree")
    return True, Fact("compare.inputs_agree")
