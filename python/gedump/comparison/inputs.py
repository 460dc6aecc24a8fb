"""What is known of the inputs and the other arguments of the operator that diverges first."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass, field

from gedump.comparison.operator_pairs import Fetched
from gedump.comparison.pair import Pair
from gedump.comparison.readings import ComparedStep
from gedump.comparison.tensors import ComparedTensor
from gedump.records.base import A_TENSOR, KEYWORDS
from gedump.records.facts import Fact, at_most

_LISTED = 4
_SMALL_FLOAT = re.compile(r"\d+\.\d+|[\d.]+e-\d+")
"""As a scale or an epsilon. Sizes and masks differ between sound runs."""


@dataclass
class Inputs:
    agree: bool | None = None
    """`None` unless every input was compared, or one diverges."""
    facts: list[Fact] = field(default_factory=list)
    parameter: str | None = None
    arguments: list[str] = field(default_factory=list)
    """The names of those that differ."""
    writer: str | None = None
    """It changed the input that differs, or one that was not recorded."""


def inputs_of(first: ComparedTensor, step: ComparedStep) -> Inputs:
    pair = step.pairing.pair_at(first)
    if first.role == "input":
        return _differing_input(first, pair.parameter, pair.mine.writer, step)
    inputs = Inputs()
    for name, mine, golden in _differing_arguments(pair.own, pair.other):
        inputs.arguments.append(name)
        inputs.facts.append(Fact("compare.argument", name=name, mine=_value(mine), golden=_value(golden)))
    unrecorded = dict(pair.other.record.unrecorded) | dict(pair.own.record.unrecorded)
    inputs.writer = next(filter(None, dict(pair.own.record.unrecorded).values()), None)
    inputs.facts = at_most(_LISTED, inputs.facts)
    inputs.facts += at_most(_LISTED, [_unrecorded(name, writer) for name, writer in unrecorded.items()])
    inputs.agree, summary = _summary(pair, step, has_gaps=bool(inputs.facts))
    inputs.facts.append(summary)
    strided = (item for item in pair.own.tensors if item.role == "input" and item.strides)
    inputs.facts += [
        Fact("compare.strided", index=item.index, shape=list(item.shape), strides=list(item.strides))
        for item in strided
    ][:_LISTED]
    return inputs


def _summary(pair: Pair, step: ComparedStep, *, has_gaps: bool) -> tuple[bool | None, Fact]:
    place = pair.own.execution.position, "input"
    own = [item for item in step.readings if item.tensor.place[:2] == place]
    if not own:
        return None, Fact("compare.inputs_not_compared")
    if doubtful := [item.tensor.index for item in own if item.is_unexplained]:
        return None, Fact("compare.other_inputs", index=doubtful[0])
    is_regrouped = pair.own.execution.counts["input"] != pair.other.execution.counts["input"]
    if has_gaps or is_regrouped or any((item.position, item.role) == place for item in step.skipped):
        return None, Fact("compare.some_inputs_agree")
    if any(item.tensor.from_statistics for item in own):
        return True, Fact("compare.statistics_agree")
    return True, Fact("compare.inputs_agree")


def argument_notes(pair: Pair) -> Iterator[tuple[str, Fact]]:
    """By name, the numbers that differ. Rounding may hide what a wrong one does."""
    mine, golden = pair.own.record.arguments, pair.other.record.arguments
    for name, own, other in _differing_arguments(pair.own, pair.other) if mine != golden else ():
        if _SMALL_FLOAT.fullmatch(own or "") or _SMALL_FLOAT.fullmatch(other or ""):
            argument = Fact("compare.argument", name=name, mine=_value(own), golden=_value(other))
            yield name, Fact("compare.in_operator", operator=pair.own.execution.op_name, fact=argument)


def _differing_input(first: ComparedTensor, parameter: str, writer: str, step: ComparedStep) -> Inputs:
    inputs = Inputs(agree=False, parameter=parameter or None, writer=writer or None)
    if not parameter:
        inputs.facts.append(Fact("compare.input_differs", index=first.index))
    elif step.earlier:
        inputs.facts.append(Fact("compare.may_be_the_update"))
    if writer and not parameter:
        inputs.facts.append(Fact("compare.last_writer", writer=writer))
    return inputs


def _differing_arguments(own: Fetched, other: Fetched) -> Iterator[tuple[str, str | None, str | None]]:
    """One that only a single run gives counts if both call the same code, and their records are whole."""
    mine, golden = dict(own.record.arguments), dict(other.record.arguments)
    unrecorded = dict(own.record.unrecorded + other.record.unrecorded)
    is_same_code = own.record.op_type == other.record.op_type and KEYWORDS not in unrecorded
    # A tensor that only has another name has been paired.
    has_as_many = own.execution.counts["input"] == other.execution.counts["input"]
    for name in mine | golden:
        values = mine.get(name), golden.get(name)
        is_moved = name[:1].isdigit() or (has_as_many and A_TENSOR in values)
        if values[0] != values[1] and (None not in values or (is_same_code and not is_moved)):
            yield f"argument {name}" if name[:1].isdigit() else name, *values


def _value(value: str | None) -> Fact | str:
    if value is None:
        return Fact("compare.not_given")
    return Fact("compare.a_tensor") if value == A_TENSOR else value


def _unrecorded(name: str, writer: str) -> Fact:
    if name == KEYWORDS:
        return Fact("compare.keywords_not_recorded")
    return Fact("compare.not_recorded", name=name, writer=writer)
