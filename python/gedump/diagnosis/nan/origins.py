"""Judges the graph of one step: where bad values begin, where they end, and whether they did harm.

An *origin* is a bad value that no other explains. An operator that reads bad values and gives a clean
result *absorbs* them. An origin is harmless only if every path from it ends in an operator that gives the
same result for the true value.

    cube  Pow      Inf    origin 1
    tanh  Tanh     clean  absorbs it. The true value would give 1 too, so origin 1 is harmless.
    proj  MatMul   NaN    origin 2, since nothing that it reads is bad
    head  MatMul   NaN    inherits, and is the last operator. So origin 2 reaches the end.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from gedump.diagnosis.dataflow import Edge, Link, Node, Value
from gedump.diagnosis.nan.taints import Bad, Marks, only_moves
from gedump.values.bad_values import ON_SINGLE_VALUES, Taint, is_harmless, is_near_the_limit
from gedump.values.operators import Kind, data_index

_FIRST_HOLDERS = 1000
_LAST_HOLDERS = 100


class End(NamedTuple):
    """The last holder on a path, and the operator that absorbed its values, if there is one."""

    value: Value
    absorber: Node | None
    link: Link | None = None


@dataclass(eq=False)
class Origin:
    value: Value
    marks: Marks
    holders: dict[Value, Edge | None] = field(default_factory=dict)
    """Every value that comes from it, with the edge that explains it best. It comes first itself."""
    passed_on: set[Value] = field(default_factory=set)
    """The holders that another one comes from."""
    left_out: int = 0
    """How many operators were dropped from the middle of `holders`, to save memory."""
    last_result: float = -1
    """The position of the last operator whose result holds its values. Those in a weight last for ever."""
    reaches_the_end: bool = False

    @property
    def bad(self) -> Bad:
        return self.marks[self.value]

    @property
    def is_weight(self) -> bool:
        value = self.value
        if value.tensor.parameter:
            return value.is_input
        if not value.is_input or value.node.kind not in (Kind.PRODUCT, Kind.NORMALIZING):
            return False
        return value.tensor.index != data_index(value.node.op_type) and not _is_computed(value)

    @property
    def positions(self) -> list[int]:
        """Those of the operators whose results hold its values."""
        shown = (value for value in self.holders if not self.marks[value].is_hidden)
        return list(dict.fromkeys(value.node.position for value in shown if value in value.node.results))

    @cached_property
    def ends(self) -> list[End]:
        ends = [self._end_of(value) for value in self.holders if value not in self.passed_on]
        # What a module does with an input is shown better by the operators in it.
        inner = [end for end in ends if not (end.value.is_input and end.value.node.encloses)]
        return inner or ends

    def _end_of(self, value: Value) -> End:
        for reader, link in value.readers:
            is_spoiled = any(item in self.marks and self.marks[item].is_fault for item in reader.results)
            if self.marks[value].is_mask or not is_spoiled:
                return End(value, reader, link)
        return End(value, value.node if self.marks[value].is_hidden else None)

    @cached_property
    def is_harmless(self) -> bool:
        if self.bad.is_mask:
            return not self.reaches_the_end
        return self._may_be_harmless() and all(map(self._is_harmless_end, self.ends))

    def _may_be_harmless(self) -> bool:
        return self.bad.taint is not Taint.NAN and not self.left_out and self._stays_in_place()

    def shorten(self) -> None:
        """Keeps the first holders and the last, if the others can no longer change the verdict."""
        if len(self.holders) <= _FIRST_HOLDERS + _LAST_HOLDERS:
            return
        if not self.bad.is_mask and self._may_be_harmless():
            return
        before, holders = len(self.positions), list(self.holders.items())
        modules = set(self.value.node.modules())  # One of them may get the blame.
        middle = [item for item in holders[_FIRST_HOLDERS:-_LAST_HOLDERS] if item[0].node in modules]
        self.holders = dict(holders[:_FIRST_HOLDERS] + middle + holders[-_LAST_HOLDERS:])
        self.passed_on &= self.holders.keys()
        self.left_out += before - len(self.positions)

    def _stays_in_place(self) -> bool:
        """Whether no operator has spread the values to others, or has made NaN or +Inf of -Inf."""
        for value, edge in self.holders.items():
            if self.marks[value].may_have_spread:
                return False
            if edge is None or value.node is self.value.node:
                continue
            if self.bad.taint is Taint.NEG_INF and self.marks[value].taint < Taint.SATURATED:
                return False
            if not value.is_input and value.node.kind not in (*ON_SINGLE_VALUES, Kind.UNKNOWN):
                return False
        return True

    def _is_harmless_end(self, end: End) -> bool:
        bad = self.marks[end.value]
        if end.absorber is None:
            return bad.is_mask and not self.reaches_the_end
        is_at_limit = any(is_near_the_limit(result.tensor) for result in end.absorber.results)
        return is_harmless(bad.taint, self.value.node.kind, end.absorber.kind, is_result_at_limit=is_at_limit)


def _is_computed(value: Value) -> bool:
    return any(not edge.source.is_input for edge in value.edges)


def is_unwritten_memory(origin: Origin) -> bool:
    """A module dump records no allocation. There, nothing has made such values, or computed with them."""
    if origin.bad.is_unwritten:
        return True
    node = origin.value.node
    if not node.is_of_module_dump or origin.is_weight:
        return False
    is_used = not node.outputs and node.kind in (Kind.PRODUCT, Kind.NORMALIZING, Kind.ELEMENTWISE)
    return origin.value.is_input and not is_used and all(map(only_moves, origin.holders))


def blamed_value(origin: Origin) -> Value:
    """Values that appear between a module's children were made by its own code, and are its result."""
    if not origin.value.is_input or origin.is_weight:
        return origin.value
    for module in origin.value.node.modules():
        is_given = any(value in origin.marks and origin.marks[value].is_fault for value in module.inputs)
        results = [value for value in module.outputs if value in origin.holders]
        if results and module.knows_inputs and not is_given:
            return results[0]
    return origin.value
