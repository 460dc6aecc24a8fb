"""Holds each tensor of a step to the errors of its sources in the dataflow graph.

The largest error so far stands in for a source that differs, and for one that the files do not show.
"""

from __future__ import annotations

import math
from bisect import bisect_left
from collections.abc import Sequence
from weakref import WeakKeyDictionary

from gedump.comparison.allowance import Error, error_of, largest, objection, unknown_error
from gedump.comparison.reach import Differing, Reach, Standing
from gedump.comparison.readings import Reading
from gedump.comparison.tensors import Place
from gedump.diagnosis.dataflow import Executions, Node, Value, graph_of, release, values_of
from gedump.values.operators import Kind, keeps_relative_errors
from gedump.values.tolerance import rounds_once


class Tracer:
    """For one step. `updates` is the error that earlier steps have left in the weights."""

    def __init__(self, readings: Sequence[Reading], so_far: Error, updates: Error) -> None:
        self.so_far = self.forward = so_far
        self.results: list[Reading] = []
        """The tensors that agree, up to the first gradient. `forward` is the largest of their errors."""
        self._of_the_step, self._updates = readings, updates
        self._readings: dict[Place, Reading] = {}
        """Those of the current batch of operators."""
        self._reach = Reach()
        self._errors: WeakKeyDictionary[Value, Error] = WeakKeyDictionary()
        self._latest = self._coarsest = Error()
        """The absolute error of the latest tensor, and the rounding of the least precise one."""
        self._has_gradients = self._has_modules = False

    def trace(self, executions: Executions) -> list[Differing]:
        """The tensors that differ, in the order of execution."""
        for nodes in graph_of(executions):
            ends = nodes[0].position, nodes[-1].position + 1
            start, end = (
                bisect_left(self._of_the_step, at, key=lambda item: item.tensor.position) for at in ends
            )
            self._readings = {item.tensor.place: item for item in self._of_the_step[start:end]}
            for node in nodes:
                self._visit(node)
            release(nodes)
        return self._reach.finish()

    def _visit(self, node: Node) -> None:
        self._has_gradients |= node.is_gradient
        self._has_modules |= node.is_module
        if self.so_far.distance and self._is_of_the_optimizer(node):
            # Adam makes a whole update of a gradient that is only noise. The next step shows what matters.
            return
        for value in node.inputs:
            self._visit_input(value)
        outputs = [(value, item) for value in node.outputs if (item := self._readings.get(value.place))]
        main: Error | None = None
        for value, reading in sorted(
            outputs, key=lambda output: (output[1].is_exact, -output[1].tensor.count)
        ):
            self._visit_output(value, reading, main)
            main = main or self._errors.get(value)
        for value in () if outputs else node.outputs:
            self._reach.is_not_compared(value)
        for value in values_of([node]):
            self._count(value)

    def _is_of_the_optimizer(self, node: Node) -> bool:
        """The model's backward entry may be written after it."""
        if not self._has_gradients or not self._has_modules or node.is_module or node.is_gradient:
            return False
        return all(module.is_gradient for module in node.modules())

    def _visit_input(self, value: Value) -> None:
        if not (reading := self._readings.get(value.place)):
            self._errors[value] = largest([self.so_far, unknown_error(value.tensor.dtype)])
            self._reach.is_not_compared(value)
        elif reading.is_weight and not self._has_gradients:
            self._visit_weight(value, reading)
        elif not self._reach.takes_as_a_copy(value, reading):
            # Code that is not recorded may have changed it, in any dtype that the run uses.
            given = largest([self.so_far, self._coarsest, self._inherited(value)]).relative()
            self._judge(value, reading, given, self._standing_of(value, reading))

    def _standing_of(self, value: Value, reading: Reading) -> Standing:
        if reading.is_exact:
            return Standing.WRONG
        # State that an earlier step wrote, such as a running mean, has the noise of the weights.
        is_state = self._updates.distance and not value.edges and not value.node.is_module
        return Standing.NOISE if is_state else Standing.OPEN

    def _visit_weight(self, value: Value, reading: Reading) -> None:
        if self._updates.distance:
            self._judge(value, reading, self._updates, Standing.NOISE)
            # An update's error lies in just the rows and directions that the inputs use.
            self._errors[value] = largest([self._errors.get(value, Error()), self._updates])
        else:
            # A module that calls others may hold a weight that it does not use.
            standing = Standing.OPEN if value.node.encloses else Standing.WRONG
            self._judge(value, reading, Error(rounding=self.so_far.rounding), standing, is_once=True)

    def _visit_output(self, value: Value, reading: Reading, main: Error | None) -> None:
        """`main` is the error of the operator's largest output, if this is another and that one agrees."""
        node, given = value.node, self._inherited(value)
        is_shown = bool(node.inputs) and not node.has_unrecorded
        if not is_shown:
            given = largest(
                [given, self.so_far, self._latest if node.kind in (Kind.REDUCING, Kind.SOFTMAX) else Error()]
            )
        if main:
            # It may be a sum that cancels, such as a mean or a bias's gradient.
            given = largest([given, Error(absolute=main.absolute, total=main.total)])
        elif keeps_relative_errors(node.op_type):
            given = given.relative()
        if node.is_gradient or "sum" in node.op_type.lower():
            given = largest([given, Error(absolute=given.total / math.sqrt(max(1, reading.tensor.count)))])
        # Beside values that agree, other indexes are those of ties.
        standing = Standing.NOISE if main and reading.is_exact else Standing.WRONG
        self._judge(
            value,
            reading,
            given,
            standing,
            is_once=is_shown and not node.encloses and rounds_once(node.op_type),
        )

    def _inherited(self, value: Value) -> Error:
        return largest(self._errors.get(edge.source, self.so_far) for edge in value.edges)

    def _judge(
        self, value: Value, reading: Reading, given: Error, standing: Standing, *, is_once: bool = False
    ) -> None:
        if reading.is_harmless:
            return
        if value.node.is_gradient:
            # Rounding moves a few values across a kink such as ReLU's, and their gradients change wholly.
            kinks = math.sqrt(self.so_far.rounding)
            given = largest([given, Error(kinks, lean=kinks)])
        if reason := objection(reading, given, rounds_once=is_once):
            self._reach.differs(value, reading, reason, standing)
        else:
            self._errors[value] = error_of(reading, largest([self.so_far, Error(rounding=given.rounding)]))
            self._reach.agrees(value, reading)

    def _count(self, value: Value) -> None:
        """An identical tensor excuses nothing. A weight and a sum excuse only their readers."""
        error, reading = self._errors.get(value), self._readings.get(value.place)
        if not error or not reading or reading.is_weight or value.node.kind is Kind.REDUCING:
            return
        self._latest = Error(absolute=error.absolute, total=error.total)
        self._coarsest = max(self._coarsest, Error(rounding=reading.rounding))
        is_rounded = reading.distance or reading.tensor.mine.dtype != reading.tensor.golden.dtype
        if is_rounded and not objection(reading, self.so_far):
            self.so_far = largest([self.so_far, error.relative(), Error(error.rounding / 2)])
        if not self._has_gradients:
            self.forward = self.so_far
            self.results.append(reading)
