"""Follows the bad values of one step through its graph, a batch at a time, and forgets what is settled."""

from __future__ import annotations

import gc
import math
from collections.abc import Hashable, Iterable
from typing import NamedTuple
from weakref import WeakKeyDictionary

from gedump.diagnosis.dataflow import Edge, Node, Value, values_of
from gedump.diagnosis.nan.order import Guesser
from gedump.diagnosis.nan.origins import Origin, is_unwritten_memory
from gedump.diagnosis.nan.taints import Marker, Marks, bad_edges
from gedump.values.bad_values import Taint

_MAX_WITHOUT_GUESSES = 100
"""If a dump has no inputs, every bad output is such an origin. Only the first and the latest can matter."""


class Traced(NamedTuple):
    """The origins, in the order of execution."""

    origins: list[Origin]
    without_guesses: list[Origin]


def trace(batches: Iterable[list[Node]]) -> Traced:
    marker = Marker()
    guesser, stated, guessed = Guesser(marker.marks), _Tracer(marker.marks), _Tracer(marker.marks)
    linked: list[Value] = []
    last = 0
    for nodes in batches:
        if linked:
            stated.keep_first_and_latest(_MAX_WITHOUT_GUESSES)
            linked = _unlink(linked, stated.shortened() | guessed.shortened() | {*guesser.just_absorbed})
        guesser.guess_masks(nodes)
        for value in values_of(nodes):
            marker.mark(value)
        stated.follow(nodes)
        guesser.guess_bad_values(nodes)
        guessed.follow(nodes)
        linked += values_of(nodes)
        last = max((node.position for node in nodes if node.has_floats), default=last)
    return Traced(guessed.finish(last), stated.finish(last))


def _unlink(values: list[Value], needed: set[Value]) -> list[Value]:
    """Returns those that keep their links."""
    for value in (value for value in values if value not in needed):
        value.edges, value.readers = [], []
    gc.collect()  # An operator and its values refer to each other.
    return [value for value in values if value in needed]


class _Tracer:
    def __init__(self, marks: Marks) -> None:
        self._marks = marks
        self._origins: dict[Origin, None] = {}
        self._origin_of: WeakKeyDictionary[Value, Origin] = WeakKeyDictionary()

    def follow(self, nodes: list[Node]) -> None:
        """Several bad outputs of one operator are one origin."""
        marks = self._marks
        begun: dict[Hashable, Origin] = {}
        for value in (value for value in values_of(nodes) if value in marks):
            edges = (edge for edge in bad_edges(value, marks) if edge.source in self._origin_of)
            if edge := min(edges, key=self._precedence, default=None):
                origin = self._origin_of[edge.source]
                origin.passed_on.add(edge.source)
            else:
                siblings = value.node, value.is_input, bool(value.tensor.parameter), marks[value].is_fault
                origin = begun.setdefault(siblings, Origin(value, marks))
            self._origins[origin], self._origin_of[value], origin.holders[value] = None, origin, edge
            if value in value.node.results and not marks[value].is_hidden:
                position = math.inf if value.tensor.parameter else value.node.position
                origin.last_result = max(origin.last_result, position)

    def _precedence(self, edge: Edge) -> tuple[bool, bool, int]:
        source, origin = self._marks[edge.source], self._origin_of[edge.source]
        return not source.is_fault, source.taint is not Taint.NAN, origin.value.node.position

    def keep_first_and_latest(self, count: int) -> None:
        """The latest are those whose values got furthest."""
        origins = list(self._origins)
        kept = {*origins[:count], *sorted(origins, key=lambda origin: origin.last_result)[-count:]}
        self._origins = dict.fromkeys(origin for origin in origins if origin in kept)
        self._origin_of = WeakKeyDictionary(
            {value: origin for value, origin in self._origin_of.items() if origin in kept}
        )

    def shortened(self) -> set[Value]:
        """Shortens each origin, and returns the holders that are left."""
        for origin in self._origins:
            origin.shorten()
        return {value for origin in self._origins for value in origin.holders}

    def finish(self, last_position: int) -> list[Origin]:
        for origin in self._origins:
            origin.reaches_the_end = origin.last_result >= last_position
        return [origin for origin in self._origins if not is_unwritten_memory(origin)]
