"""Leaves out the bad values that one stage of a pipeline only received from another."""

from __future__ import annotations

from collections.abc import Sequence

from gedump.diagnosis.nan.occurrences import Occurrence, Reach, Shape
from gedump.job.parts import grouped
from gedump.records.facts import Fact


def without_received(occurrences: Sequence[Occurrence]) -> list[Occurrence]:
    """Values from outside were sent by a rank that has a bad result of that shape in the same step.

    Where several stages got them from outside, activations flow to higher ranks and gradients to lower ones.
    """
    received = set()
    of_ranks = (item for item in occurrences if item.results and item.record.where.rank is not None)
    harmful = (item for item in of_ranks if item.reach is not Reach.HARMLESS)
    for in_step in grouped(harmful, lambda item: item.record.where.step):
        senders: dict[Shape, Occurrence] = {}
        for item in sorted(in_step, key=_upstream_first):
            sender = senders.get(_shape(item)) if _is_from_outside(item) else None
            if sender and _may_have_sent(sender, item):
                received.add(item)
                if not sender.was_passed_on:
                    sender.facts.append(Fact("nan.passed_on", rank=item.record.where.rank))
                sender.was_passed_on = True
            for shape in item.results:
                senders.setdefault(shape, item)
    return [item for item in occurrences if item not in received]


def _is_from_outside(item: Occurrence) -> bool:
    return item.source == "outside" and not item.is_weight


def _shape(item: Occurrence) -> Shape:
    assert item.tensor
    return Shape(item.is_gradient, item.tensor.dtype, item.tensor.shape)


def _upstream_first(item: Occurrence) -> tuple[bool, bool, int]:
    rank = item.record.where.rank or 0
    return _is_from_outside(item), item.is_gradient, -rank if item.is_gradient else rank


def _may_have_sent(sender: Occurrence, item: Occurrence) -> bool:
    """A batch of data needs no gradient, and all ranks run the module that reads it."""
    if sender.record.where.rank == item.record.where.rank:
        return False
    assert sender.step
    assert item.tensor
    if item.is_gradient or item.tensor.needs_gradient:
        return True
    return all(execution.op_name != item.op_name for execution in sender.step)
