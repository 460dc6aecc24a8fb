"""Holds each tensor of a step to its sources in the dataflow graph, and follows those that differ.

A tensor *differs* if the sources that agree do not explain its error. The difference *ends* if every path from
it leads to a result that is far closer. The culprit is the first tensor whose difference does not end.

    qkv   Linear     1e-7   agrees
    q     Mul        7      differs: the port scales q here, and the original does so later
    attn  Attention  2e-7   far closer, so the difference has ended
    proj  Linear     0.04   differs, and nothing ends it: the culprit
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from weakref import WeakKeyDictionary

from gedump.comparison.allowance import GAIN, Error, error_of, largest, objection
from gedump.comparison.readings import Reading
from gedump.diagnosis.dataflow import Executions, Node, Value, graph_of, values_of
from gedump.records.facts import Fact
from gedump.values.operators import Kind, keeps_relative_errors
from gedump.values.tolerance import FLOAT32_NOISE, rounds_once

_FAR_CLOSER = 1000
"""A wrong result that is added to a larger one shrinks too, but by less."""


@dataclass(eq=False)
class Differing:
    reading: Reading
    reason: Fact | None
    """`None` if the tensor only passes a difference on."""
    closer: float
    """How many times closer a result must be to end the difference."""
    lasts: bool = False
    is_read: bool = False
    holders: list[Differing] = field(default_factory=list)
    copies: list[Reading] = field(default_factory=list)
    """The same tensor as the input of modules."""

    @property
    def leaves_the_blame(self) -> bool:
        """If it may be another quantity in each run, only its reader's result shows a fault."""
        return self.lasts and self.is_read and self.reading.is_in_doubt

    def ends_in(self, result: Reading) -> bool:
        size = 1 if self.reading.is_exact else min(1, self.reading.tensor.severity)
        # A single number may be close by chance, and statistics may be close where the values are not.
        is_weak = result.tensor.count == 1 or result.tensor.from_statistics
        if is_weak and self.closer == _FAR_CLOSER:
            size = min(size, _FAR_CLOSER * FLOAT32_NOISE)
        return self.closer * result.distance < size


class Tracer:
    """For one step."""

    def __init__(self, readings: Sequence[Reading], so_far: Error, *, is_trained: bool) -> None:
        self.so_far = self.forward = so_far
        """The largest error of all tensors that agree. It stands in for a source that was not compared."""
        self.results: list[Reading] = []
        """Those that agree, before the first gradient. `forward` is the largest of their errors."""
        self._updates, self._has_gradients = so_far if is_trained else Error(), False
        self._coarsest = 0.0
        """The rounding of the least precise dtype so far, in which code that is not recorded may compute."""
        self._readings = {item.tensor.place: item for item in readings}
        self._found: list[Differing] = []
        self._differing: WeakKeyDictionary[Value, Differing] = WeakKeyDictionary()
        self._errors: WeakKeyDictionary[Value, Error] = WeakKeyDictionary()
        self._latest = Error()

    def trace(self, executions: Executions) -> list[Differing]:
        """The tensors that differ, in the order of execution."""
        for nodes in graph_of(executions):
            for node in nodes:
                self._visit(node)
            for value in values_of(nodes):
                value.edges, value.readers = [], []  # They would keep the whole step in memory.
        for item in reversed(self._found):
            item.lasts |= not item.is_read or any(holder.lasts for holder in item.holders)
            for copy in item.copies:
                copy.tensor.diverges = item.lasts
        return [item for item in self._found if item.reason and not item.leaves_the_blame]

    def _visit(self, node: Node) -> None:
        self._has_gradients |= node.is_gradient
        if self._has_gradients and _is_outside_the_model(node) and self.so_far.distance:
            return  # Adam makes a whole update of a gradient that is only noise. The next step shows what matters.
        for value in node.inputs:
            self._visit_input(value)
        outputs = [(value, item) for value in node.outputs if (item := self._readings.get(value.place))]
        outputs.sort(key=lambda output: (output[1].is_exact, -output[1].tensor.count))
        main: Error | None = None
        for value, reading in outputs:
            self._visit_output(value, reading, main)
            main = main or self._errors.get(value)
        for value in () if outputs else node.outputs:
            self._pass_on(value)
        for value in values_of([node]):
            self._count(value)

    def _visit_input(self, value: Value) -> None:
        sources, reading = self._sources(value), self._readings.get(value.place)
        if value.node.encloses and any(source.is_read for source in sources):
            # What a module does with an input is shown better by the operators in it.
            sources[0].copies += filter(None, [reading])
            return
        if not reading:
            self._pass_on(value)
        elif not value.tensor.parameter or self._has_gradients:
            given = largest([self.so_far, self._inherited(value), Error(rounding=self._coarsest)]).relative()
            # No operator is accused, so it is enough that its readers have not needed it.
            self._judge(value, reading, given, _FAR_CLOSER if reading.is_exact else GAIN)
        elif self._updates.distance:
            # It may have been updated with noise, which no result depends on.
            self._judge(value, reading, self._updates, 0)
        else:
            self._judge(value, reading, Error(rounding=self.so_far.rounding), _FAR_CLOSER, is_once=True)

    def _visit_output(self, value: Value, reading: Reading, main: Error | None) -> None:
        """`main` is the error of the operator's largest output, if this is another and that one agrees."""
        node, given = value.node, self._inherited(value)
        if not node.inputs or node.has_unrecorded:
            given = largest([given, self._latest if node.kind is Kind.REDUCING else Error(), self.so_far])
        if main:
            given = largest([given, Error(absolute=main.absolute, total=main.total)])
        elif keeps_relative_errors(node.op_type):
            given = given.relative()
        if node.is_gradient:
            # Rounding moves a few values across a kink such as ReLU's, and their gradients change wholly.
            kinks = math.sqrt(self.so_far.rounding)
            given = largest(
                [given, Error(kinks, kinks, absolute=given.total / math.sqrt(reading.tensor.count or 1))]
            )
        is_once = bool(node.inputs) and not node.encloses and rounds_once(node.op_type)
        # Beside values that agree, other indexes are those of ties.
        closer = 0 if main and reading.is_exact else _FAR_CLOSER
        self._judge(value, reading, given, closer, is_once=is_once)

    def _inherited(self, value: Value) -> Error:
        return largest(self._errors.get(edge.source, self.so_far) for edge in value.edges)

    def _sources(self, value: Value) -> list[Differing]:
        return [self._differing[edge.source] for edge in value.edges if edge.source in self._differing]

    def _judge(
        self, value: Value, reading: Reading, given: Error, closer: float, *, is_once: bool = False
    ) -> None:
        if reading.is_harmless:
            return
        if reason := objection(reading, given, rounds_once=is_once):
            closer = GAIN if reading.is_in_doubt else closer
            is_models_result = bool(value.node.encloses and not value.node.module and not value.is_input)
            lasts = is_models_result or reading.is_harmless is False
            self._add(value, Differing(reading, reason, closer, lasts))
            return
        self._errors[value] = error_of(reading, largest([self.so_far, Error(rounding=given.rounding)]))
        for source in self._sources(value):
            source.is_read = True
            source.lasts |= not source.ends_in(reading)

    def _pass_on(self, value: Value) -> None:
        for source in self._sources(value)[:1]:
            self._add(value, Differing(source.reading, None, source.closer))

    def _add(self, value: Value, item: Differing) -> None:
        """A difference is as hard to end as where it began, unless it began as noise."""
        for source in self._sources(value):
            source.is_read = True
            source.holders.append(item)
        if demands := [source.closer for source in self._sources(value)]:
            item.closer = max(demands) and max(item.closer, *demands)
        self._differing[value] = item
        self._found.append(item)

    def _count(self, value: Value) -> None:
        """An identical tensor excuses nothing. A weight and a sum that has cancelled excuse only their readers."""
        error, reading = self._errors.get(value), self._readings.get(value.place)
        if not error or not reading or value.tensor.parameter or value.node.kind is Kind.REDUCING:
            return
        self._latest, self._coarsest = Error(absolute=error.absolute), max(self._coarsest, reading.rounding)
        if reading.distance and not objection(reading, self.so_far):
            self.so_far = largest([self.so_far, error.relative(), Error(error.rounding / 2)])
        if not self._has_gradients:
            self.forward = self.so_far
            self.results.append(reading)


def _is_outside_the_model(node: Node) -> bool:
    """As an optimizer's operators are. The model's backward entry may be written after them."""
    is_operator = node.is_of_module_dump and "." in node.op_type  # A module's type has no namespace.
    return is_operator and not node.is_gradient and all(module.is_gradient for module in node.modules())
