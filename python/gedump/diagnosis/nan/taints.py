"""Marks the values of a graph that are bad, and says which of them can explain which."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TypeAlias
from weakref import WeakKeyDictionary, WeakSet

from gedump.diagnosis.dataflow import Edge, Value
from gedump.values.bad_values import MOVES_VALUES, Taint, is_bound_by_itself, is_near_the_limit, taint_of
from gedump.values.masks import floor_share, is_mask_by_itself, keeps_mask
from gedump.values.operators import Kind


@dataclass(slots=True)
class Bad:
    taint: Taint
    is_mask: bool = False
    is_unwritten: bool = False
    """It is whatever the memory held."""
    is_hidden: bool = False
    """The tensor looks clean, but was computed from an overflow, which was only scaled or shifted."""
    may_have_spread: bool = False
    """An operator that mixes values may have read it, and given a result that looks clean."""

    @property
    def is_fault(self) -> bool:
        return not self.is_mask and not self.is_unwritten


Marks: TypeAlias = "WeakKeyDictionary[Value, Bad]"
"""A mark lasts only as long as its value can still be reached."""


class Marker:
    def __init__(self) -> None:
        self.marks: Marks = WeakKeyDictionary()
        self._masks: WeakSet[Value] = WeakSet()
        self._bounds: WeakSet[Value] = WeakSet()

    def mark(self, value: Value) -> None:
        marks, masks, bounds = self.marks, self._masks, self._bounds
        is_mask = bool(floor_share(value.tensor)) and _is_mask(value, masks)
        if is_mask:
            masks.add(value)
        read = [marks[edge.source] for edge in value.edges if edge.source in marks]
        is_bound = is_bound_by_itself(value.tensor, value.node.kind) or (
            not read and _moves_a_bound(value, bounds)
        )
        if is_bound:
            bounds.add(value)
        if taint := taint_of(value.tensor, is_mask=is_mask, is_bound=is_bound):
            marks[value] = Bad(taint, is_mask and taint is Taint.NEG_INF, _is_unwritten(value, read))
            unmask(value, marks)
        elif hidden := _hidden(value, read):
            marks[value] = hidden


def _is_mask(value: Value, masks: WeakSet[Value]) -> bool:
    """That a module has used a mask inside says nothing of its result."""
    read = (edge.source for edge in value.edges if edge.source in masks and edge.link != "nesting")
    if any(keeps_mask(value.tensor, mask.tensor) for mask in read):
        return True
    return is_mask_by_itself(value.tensor, value.node.kind)


def _moves_a_bound(value: Value, bounds: WeakSet[Value]) -> bool:
    return only_moves(value) and any(edge.source in bounds for edge in value.edges)


def only_moves(value: Value) -> bool:
    return value.is_input or value.node.kind in MOVES_VALUES


def _is_unwritten(value: Value, read: list[Bad]) -> bool:
    if value.node.kind is Kind.ALLOCATING or value.tensor.is_unwritten:
        return True
    return only_moves(value) and bool(read) and all(bad.is_unwritten for bad in read)


def _hidden(value: Value, read: list[Bad]) -> Bad | None:
    if value.is_input:
        return next((bad for bad in read if bad.is_hidden), None)
    is_scaled = value.node.kind is Kind.ELEMENTWISE and value.tensor.stats
    if not is_scaled and not is_near_the_limit(value.tensor):
        return None
    return next((Bad(bad.taint, is_hidden=True) for bad in read if bad.is_fault), None)


def explains(source: Bad, bad: Bad, value: Value) -> bool:
    """Whether the bad values of `value` may come from `source`."""
    if source.is_unwritten:
        return only_moves(value)  # Whoever computes with it is at fault.
    if source.is_mask:
        return bad.is_mask  # It is meant to be there, so whoever makes more of it is at fault.
    if bad.is_mask:
        return source.taint is Taint.NEG_INF
    # Only code that is not recorded can take saturated values through Inf to NaN.
    return source.taint is not Taint.SATURATED or bad.taint is not Taint.NAN or value.node.is_of_module_dump


def bad_edges(value: Value, marks: Marks) -> list[Edge]:
    """Those of its edges that explain it."""
    return [
        edge
        for edge in value.edges
        if edge.source in marks and explains(marks[edge.source], marks[value], value)
    ]


def unmask(value: Value, marks: Marks) -> None:
    """A mask that is added to a faulty -Inf does not excuse it."""
    if marks[value].is_mask and any(marks[edge.source].is_fault for edge in bad_edges(value, marks)):
        marks[value].is_mask = False
