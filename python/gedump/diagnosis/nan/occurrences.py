"""Bad values in one step of one device, with the facts that show them."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from enum import IntEnum, auto
from typing import Literal, NamedTuple, TypeAlias

from gedump.diagnosis.dataflow import Value, graph_of, is_overwritten
from gedump.diagnosis.finding import NumericKind
from gedump.diagnosis.nan.facts import facts_of, rival_of
from gedump.diagnosis.nan.origins import Origin, blamed_value
from gedump.diagnosis.nan.tracing import trace
from gedump.job import clocks
from gedump.job.steps import Step
from gedump.records.base import Execution, Overflow, Unread
from gedump.records.facts import Fact
from gedump.records.tensor import Tensor
from gedump.values.bad_values import Taint
from gedump.values.operators import is_collective

Source: TypeAlias = Literal["operator", "outside", "unknown"]
_KINDS: dict[Taint, NumericKind] = {Taint.NAN: "nan", Taint.SATURATED: "saturation"}


class Reach(IntEnum):
    """How far bad values got, the furthest first. The name, in lower case, is the finding's rule."""

    END_OF_STEP = auto()
    """They are in the step's last result or in a weight, or may have left through another output."""
    RECOVERED = auto()
    """A later step has no fault."""
    DIED_OUT = auto()
    """They are gone, but what was computed from them may be wrong."""
    MASK = auto()
    """They look like a mask, but nothing uses them as one."""
    HARMLESS = auto()


class Shape(NamedTuple):
    """What a tensor keeps when it is sent to another rank."""

    is_gradient: bool
    dtype: str
    sizes: tuple[int, ...]


@dataclass(eq=False, kw_only=True)
class Occurrence:
    kind: NumericKind
    record: Execution | Overflow
    """The operator, unless it left no file."""
    step: Step | None = None
    position: int = 0
    reach: Reach = Reach.END_OF_STEP
    source: Source = "operator"
    tensor: Tensor | None = None
    is_mask: bool = False
    is_weight: bool = False
    is_received: bool = False
    """Whether another rank had the values first."""
    was_passed_on: bool = False
    """Whether another rank received them from here."""
    spoils_the_loss: bool = False
    """Whether it is a NaN that a forward pass made, and that went on into the gradients."""
    results: frozenset[Shape] = frozenset()
    """In a module dump, the outputs that hold them."""
    is_guessed: bool = False
    """Whether a guessed edge decides that it is the culprit."""
    linked_by: Literal["address", "order", "task_id"] = "order"
    spread: int = 0
    last_affected: str | None = None
    overflow: Overflow | None = None
    facts: list[Fact] = field(default_factory=list)

    @property
    def op_name(self) -> str | None:
        return self.record.op_name if isinstance(self.record, Execution) else None

    @property
    def is_gradient(self) -> bool:
        return isinstance(self.record, Execution) and self.record.is_gradient


def occurrences_in(step: Step, unread: Sequence[Unread]) -> Iterator[Occurrence]:
    """`unread` are the files that may hold further operators of the step."""
    if step.is_clean:
        return
    # Plain arrays have no order, so each is a graph of its own.
    graphs = (graph_of([item], at) for at, item in enumerate(step)) if step.is_loose else [graph_of(step)]
    for origins, without_guesses in map(trace, graphs):
        any_lasts, culprit = any(map(_lasts, origins)), _culprit(origins)
        for origin in origins:
            occurrence = _occurrence(origin, step, _reach(origin, any_lasts))
            if origin is culprit:
                occurrence.is_guessed |= _is_a_rival(_culprit(without_guesses), culprit)
                occurrence.facts += rival_of(origin, origins)
            if occurrence.reach is not Reach.HARMLESS and not step.is_loose:
                _add_doubts(occurrence, origin, step, unread)
            yield occurrence


def _lasts(origin: Origin) -> bool:
    return origin.reaches_the_end and not origin.bad.is_mask


def _reach(origin: Origin, any_lasts: bool) -> Reach:
    if origin.is_harmless:
        return Reach.HARMLESS
    if origin.bad.is_mask:
        return Reach.MASK
    # If nothing reaches the end, values that nothing absorbed may have left through another output.
    may_have_left = not any_lasts and not all(end.absorber for end in origin.ends)
    return Reach.END_OF_STEP if origin.reaches_the_end or may_have_left else Reach.DIED_OUT


def _culprit(origins: list[Origin]) -> Origin | None:
    any_lasts = any(map(_lasts, origins))
    return min(origins, key=lambda origin: _reach(origin, any_lasts), default=None)


def _is_a_rival(other: Origin | None, culprit: Origin) -> bool:
    """Later values of unknown source are none: they may well be the culprit's."""
    if other is None or other.value is culprit.value:
        return False
    node = other.value.node
    return node.position < culprit.value.node.position or (node.knows_inputs and not other.value.is_input)


def _occurrence(origin: Origin, step: Step, reach: Reach) -> Occurrence:
    value = blamed_value(origin)
    node, tensor = value.node, value.tensor
    later = [position for position in origin.positions if position > node.position]
    has_inputs = value.is_input or node.knows_inputs
    has_guesses = any(edge and edge.link == "order" for edge in origin.holders.values())
    record, last = step[node.position], step[later[-1]] if later else None
    kind = _KINDS.get(origin.marks[value].taint, "inf")
    is_made_in_forward = not value.is_input and not record.is_gradient
    return Occurrence(
        kind=kind,
        record=record,
        step=step,
        position=node.position,
        reach=reach,
        source=_source_of(value),
        tensor=tensor,
        is_mask=origin.bad.is_mask,
        is_weight=origin.is_weight,
        spoils_the_loss=kind == "nan" and is_made_in_forward and last is not None and last.is_gradient,
        is_guessed=not has_inputs and not step.is_loose,
        results=frozenset(map(_shape, filter(_is_of_a_module_dumps_output, origin.holders))),
        linked_by="address" if has_inputs and tensor.address and not has_guesses else "order",
        spread=len(later) + origin.left_out,
        last_affected=last.op_name if last else None,
        facts=facts_of(origin, value, later, step),
    )


def _is_of_a_module_dumps_output(value: Value) -> bool:
    return value.node.is_of_module_dump and not value.is_input


def _shape(value: Value) -> Shape:
    return Shape(".backward" in value.node.name, value.tensor.dtype, value.tensor.shape)


def _source_of(value: Value) -> Source:
    if not value.is_input:
        return "operator"
    # Graphs dump after the operator has run, so an input that it overwrote may be its own result.
    return "unknown" if is_overwritten(value.tensor, value.node) else "outside"


def _add_doubts(occurrence: Occurrence, origin: Origin, step: Step, unread: Sequence[Unread]) -> None:
    """An operator is not blamed for what it may have received from elsewhere."""
    execution = step[occurrence.position]
    is_communicated = occurrence.source == "operator" and is_collective(execution.op_type, execution.op_name)
    is_pending = any(item.tensor.is_received and not item.tensor.stats for item in origin.value.node.inputs)
    if is_communicated or is_pending or origin.value.tensor.is_received:
        occurrence.source, occurrence.is_received, occurrence.is_weight = "unknown", True, False
        occurrence.facts.append(Fact("nan.from_other_ranks"))
    if origin.value.node.knows_inputs and occurrence.source == "operator":
        return
    has_compiled_code = any(item.file == execution.file and item.kind == "unrecorded" for item in unread)
    if has_compiled_code and not occurrence.is_weight:
        occurrence.source = "unknown"
        occurrence.facts.append(Fact("nan.in_compiled_code"))
    _add_unread_operators(occurrence, step, unread)


def _add_unread_operators(occurrence: Occurrence, step: Step, unread: Sequence[Unread]) -> None:
    record, position = occurrence.record, occurrence.position
    earlier = [
        item for item in unread if item.file != record.file and not clocks.is_before(record.at, item.at)
    ]
    just_before = [
        item for item in earlier if not (position and clocks.is_before(item.at, step[position - 1].at))
    ]
    if just_before and occurrence.source == "operator":
        occurrence.source = "unknown"
    if earlier:
        occurrence.facts.append(Fact("nan.in_unread_file", path=(just_before or earlier)[-1].file.path))
