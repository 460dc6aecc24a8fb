"""Where a fault of the loss began: in which step, and on which rank. Only histories show that."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from gedump.diagnosis.training.faults import Fault
from gedump.records.facts import Fact
from gedump.records.series import Quantity
from gedump.records.where import Process
from gedump.values.spikes import LIMITS

_GAP = 5
"""A fault leads to another if at most so many steps lie between them."""
_RATES = 50
_SHARP = 5
"""Of ranks that rise together, noise picks the first. So a culprit is at once this far past the limit."""
LastSteps = Mapping[Quantity, Mapping[Process, int]]
"""For each quantity that is a rank's own, the last step that each rank has recorded."""


class Onset(NamedTuple):
    fault: Fault
    ranks: list[Process]
    """Those that have it in that step."""
    sound_ranks: list[Process]
    is_on_few: bool
    """Whether these began it. They share their gradients, so the others follow in the next step."""


def step_of(fault: Fault) -> int:
    return fault.first.step or 0


def leading_to(fault: Fault, faults: Sequence[Fault]) -> list[Fault]:
    """The faults that came just before it or later, and those that led to these."""
    start, chain = step_of(fault), []
    for other in sorted(faults, key=lambda other: -(other.last.step or 0)):
        if other.history and (other.last.step or 0) >= start - _GAP:
            chain.append(other)
            start = min(start, step_of(other))
    return chain


def onset_of(fault: Fault, faults: Sequence[Fault], last_steps: LastSteps) -> Onset:
    chain = leading_to(fault, faults)
    first = min(chain, key=lambda item: (step_of(item), item.quantity != "loss", -item.excess))
    step = step_of(first)
    # A long history is thinned, so it may not show whether a rank was sound in that step.
    unsound = [
        item
        for item in chain
        if item.quantity == first.quantity and (not item.sound or (item.sound.step or 0) < step)
    ]
    ranks = list(dict.fromkeys(item.who for item in unsound if step_of(item) == step))
    doubted = {item.who for item in unsound}
    witnesses = {
        who: last for who, last in last_steps.get(first.quantity, {}).items() if who.rank is not None
    }
    sound = [who for who, last in witnesses.items() if last >= step and who not in doubted]
    is_minority = first.who in witnesses and len(doubted) <= len(sound)
    return Onset(first, ranks, sound, is_minority and _are_ahead(unsound, step, chain))


def _are_ahead(unsound: Sequence[Fault], step: int, chain: Sequence[Fault]) -> bool:
    count_alike = len({item.history.extra_steps for item in chain if item.history}) == 1
    return count_alike and all(step_of(item) == step and _is_sharp(item) for item in unsound)


def rise_of_the_rate(fault: Fault) -> Fact | None:
    """In the steps before it."""
    rates = fault.history and fault.history.series("learning_rate")
    before = (
        [item for item in rates.readings if (item.step or 0) <= step_of(fault)][-_RATES:] if rates else []
    )
    if not before or before[-1].value <= 2 * before[0].value:
        return None
    return Fact("training.rate_rose", then=before[0].value, step=before[0].step, now=before[-1].value)


def _is_sharp(fault: Fault) -> bool:
    if fault.sound and fault.sound.index + 1 < fault.first.index:
        return False
    return fault.cause == "nan_loss" or fault.first.value > _SHARP * LIMITS[fault.quantity].above(fault.usual)
