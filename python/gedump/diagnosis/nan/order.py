"""Guesses the edges that the files do not state, from the order of execution. All guessing is here.

Bad values are *open* until an operator is known or guessed to have read them. A bad value of unknown
source comes from the latest open one that can explain it. A clean operator with unknown inputs has
absorbed an open one if its kind and its size allow that. Any other clean operator is on another branch.
"""

from __future__ import annotations

import math
from collections.abc import MutableMapping
from weakref import WeakValueDictionary

from gedump.diagnosis.dataflow import Edge, Node, Value, values_of
from gedump.diagnosis.nan.taints import Marks, bad_edges, explains, unmask
from gedump.records.dtypes import dtype_named
from gedump.values.bad_values import MIXES_VALUES, ON_SINGLE_VALUES, Taint, can_absorb
from gedump.values.masks import floor_share, is_mask_by_itself
from gedump.values.operators import Kind

_MAX_OPEN = 8
"""It bounds the work for each operator."""


def _may_hold_mask(value: Value, latest: Value) -> bool:
    tensor, mask = value.tensor, latest.tensor
    if not value.is_input and value.node.kind in MIXES_VALUES:
        return False
    if tensor.state == "statistics":
        is_as_wide = tensor.model_shape[-1:] == mask.model_shape[-1:]
        return is_as_wide or tensor.padding_unknown or mask.padding_unknown
    return not value.node.knows_inputs and math.isclose(floor_share(tensor), floor_share(mask))


def _guess_lookalikes(nodes: list[Node], marks: Marks, first_at: MutableMapping[int, Value]) -> None:
    """In statistics, NaN tensors of one size share an address. Two of them in one call are two tensors."""
    for node in (node for node in nodes if node.is_of_module_dump):
        read = set()
        for value in (
            value for value in values_of([node]) if value in marks and marks[value].taint is Taint.NAN
        ):
            address = value.tensor.address
            if not value.is_input:
                first_at.setdefault(address, value)
            elif address in read and address in first_at:
                value.edges.append(Edge(first_at[address], "order"))
            read.add(address)


def _size(value: Value) -> int:
    return value.tensor.stats.count if value.tensor.stats else 0


def _is_read_again(absorbed: Value, value: Value) -> bool:
    """As in x * tanh(x). An unknown operator has absorbed nothing if as many bad values follow."""
    if absorbed.readers[-1][0].kind is Kind.UNKNOWN:
        return _footprint(absorbed) == _footprint(value)
    return value.node.kind in (Kind.ELEMENTWISE, Kind.MOVING)


def _footprint(value: Value) -> tuple[int, int]:
    return _size(value), value.tensor.stats.non_finite if value.tensor.stats else 0


class Guesser:
    def __init__(self, marks: Marks) -> None:
        self.marks = marks
        self.latest_mask: Value | None = None
        self._first_nan_at: MutableMapping[int, Value] = WeakValueDictionary()
        self.open: list[Value] = []
        self.just_absorbed: list[Value] = []
        """They may be read once more, until an operator mixes values."""

    def guess_masks(self, nodes: list[Node]) -> None:
        """Masked scores do not look like a mask, but they do look like the mask that came last."""
        for value in (value for value in values_of(nodes) if floor_share(value.tensor)):
            if is_mask_by_itself(value.tensor, value.node.kind):
                self.latest_mask = value if value.tensor.is_mask else self.latest_mask
            elif self.latest_mask and _may_hold_mask(value, self.latest_mask):
                value.edges.append(Edge(self.latest_mask, "order"))

    def guess_bad_values(self, nodes: list[Node]) -> None:
        _guess_lookalikes(nodes, self.marks, self._first_nan_at)
        for node in nodes:
            self._visit(node)

    def _visit(self, node: Node) -> None:
        held = [value for value in values_of([node]) if value in self.marks]
        for value in held:
            if self._has_unknown_source(value):
                self._guess_source(value)
            unmask(value, self.marks)
        self._close_what_it_read(node, held)
        if node.kind in (Kind.BLIND, Kind.FILLING, Kind.ALLOCATING) or not any(map(_size, node.results)):
            pass  # It shows nothing of earlier values.
        elif not node.knows_inputs or not node.outputs:
            self._guess_absorbed(node)
        if node.kind in MIXES_VALUES:
            self.just_absorbed = []
            if not node.knows_inputs:
                self._guess_spread()
        self.open = [*self.open, *(value for value in node.results if value in self.marks)][-_MAX_OPEN:]

    def _guess_spread(self) -> None:
        """An infinity would show in an operator that mixes values, but a saturated value is finite."""
        for value in self.open:
            if self.marks[value].taint is Taint.SATURATED:
                self.marks[value].may_have_spread = True

    def _has_unknown_source(self, value: Value) -> bool:
        if value.is_input:
            return not value.tensor.parameter and not bad_edges(value, self.marks)
        return not value.node.knows_inputs

    def _guess_source(self, value: Value) -> None:
        candidates = self.open[::-1] + [
            item for item in self.just_absorbed[::-1] if _is_read_again(item, value)
        ]
        if source := next((source for source in candidates if self._may_come_from(value, source)), None):
            value.edges.append(Edge(source, "order"))

    def _may_come_from(self, value: Value, source: Value) -> bool:
        own, other, kind = self.marks[value], self.marks[source], value.node.kind
        if other.taint is Taint.NAN and own.taint is not Taint.NAN:
            return False  # A NaN never turns back into a number.
        # A view, such as RoPE's half, is not dumped. It is the likelier source of a NaN than the operator is.
        is_a_part = other.taint is Taint.NAN and not _size(source) % _size(value)
        if not value.is_input and kind in (Kind.ELEMENTWISE, Kind.DIVIDING) and _size(value) % _size(source):
            return is_a_part  # Otherwise it can only broadcast its inputs.
        return explains(other, own, value)

    def _close_what_it_read(self, node: Node, held: list[Value]) -> None:
        """What a module was given stays open while it runs, since its own code may read it again."""
        read = {edge.source for value in held for edge in bad_edges(value, self.marks)}
        for module in node.modules() if read else ():
            given = {value.tensor.address for value in module.inputs}
            read = {source for source in read if source.tensor.address not in given}
        self.open = [item for item in self.open if item not in read and (node, "nesting") not in item.readers]

    def _guess_absorbed(self, node: Node) -> None:
        for value in [value for value in self.open if self._may_absorb(node, value)]:
            value.readers.append((node, "order"))
            self.open.remove(value)
            if self.marks[value].is_fault:
                self.just_absorbed = [*self.just_absorbed, value][-_MAX_OPEN:]
            elif self.marks[value].is_mask and node.outputs:
                node.outputs[0].edges.append(Edge(value, "order"))

    def _may_absorb(self, node: Node, value: Value) -> bool:
        bad, stats = self.marks[value], value.tensor.stats
        if not bad.is_fault:
            return True
        if value.tensor.parameter or any(result in self.marks for result in node.results):
            return False
        if bad.taint is Taint.NEG_INF and node.kind is Kind.UNKNOWN:
            return True
        dtypes = [
            dtype_named(result.tensor.dtype) for result in node.results if _size(result) == _size(value)
        ]
        if not dtypes or not stats:
            return False
        if node.kind in ON_SINGLE_VALUES and not any(
            dtype.is_float or dtype.name == "BOOL" for dtype in dtypes
        ):
            return True  # A cast to integers.
        return can_absorb(node.kind, bad.taint, is_negative=not stats.pos_inf and not stats.at_highest)
