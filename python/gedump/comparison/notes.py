"""What a comparison shows that is no finding."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection

from gedump.comparison.inputs import argument_notes, inputs_of
from gedump.comparison.pair import Pair
from gedump.comparison.readings import ComparedStep, Reading
from gedump.comparison.tensors import ComparedTensor, Order
from gedump.records.dtypes import dtype_named
from gedump.records.facts import Fact, at_most

_ARGUMENTS = 4


class Notes:
    def __init__(self) -> None:
        self._in_order: list[tuple[Order, Fact]] = []
        self._changes: list[tuple[Order, Fact]] = []
        self._has_one_dtype = True
        self._arguments: dict[str, Fact] = {}
        self._remarks: dict[Fact, list[ComparedTensor]] = defaultdict(list)

    def add(self, order: Order, fact: Fact) -> None:
        """Of each kind, only the first is told."""
        self._in_order.append((order, fact))

    def add_arguments(self, pair: Pair) -> None:
        for name, note in argument_notes(pair):
            self._arguments.setdefault(name, note)

    def add_remark(self, remark: Fact, reading: Reading) -> None:
        self._remarks[remark].append(reading.tensor)

    def add_step(self, step: ComparedStep) -> None:
        """After it was judged."""
        self._add_first_change(step)
        for reading in step.readings:
            tensor = reading.tensor
            if tensor.diverges and reading.may_hold_padding:
                self.add_remark(Fact("compare.padding"), reading)
            if reading.distance and not tensor.diverges and not dtype_named(str(tensor.mine.dtype)).is_float:
                self.add_remark(Fact("compare.inexact"), reading)

    def _add_first_change(self, step: ComparedStep) -> None:
        """The first tensor that is not bit-identical shows a kernel that is not deterministic."""
        self._has_one_dtype &= all(
            item.tensor.mine.dtype == item.tensor.golden.dtype for item in step.readings
        )
        tensor = next((item.tensor for item in step.readings if not item.is_identical), None)
        if tensor and step.pairing.is_ordered:
            is_made_there = inputs_of(tensor, step).agree and not step.pairing.pair_at(tensor).is_joined
            cause = Fact("compare.from_identical_inputs") if is_made_there else None
            note = Fact("compare.not_identical", tensor=tensor.named(), cause=cause)
            self._changes.append(((step.earlier, tensor.place), note))

    def told(self, end: Order | None, named: Collection[str]) -> list[Fact]:
        """Without what follows from the first difference, which is at `end` and names these arguments."""
        first: dict[str, Fact] = {}
        changes = self._changes if self._has_one_dtype else []
        for order, fact in sorted(self._in_order + changes, key=lambda note: note[0]):
            if end is None or order < end:
                first.setdefault(fact.name, fact)
        remarks = [
            Fact("compare.remark", remark=remark, count=len(tensors), operator=tensors[0].op_name)
            for remark, tensors in self._remarks.items()
        ]
        arguments = [note for name, note in self._arguments.items() if name not in named]
        return [*remarks, *first.values(), *at_most(_ARGUMENTS, arguments)]
