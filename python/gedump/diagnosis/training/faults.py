"""The stretches in which one process's loss or gradient norm was NaN, or far above its usual value."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import NamedTuple

from gedump.records.facts import Fact
from gedump.records.history import History
from gedump.records.series import Quantity, Reading, Series
from gedump.records.where import Process
from gedump.storage.file import File
from gedump.values.spikes import CEILING, LIMITS, WINDOW, Baseline, says_nothing

NAMES: dict[Quantity, Fact] = {
    "loss": Fact("training.loss"),
    "grad_norm": Fact("training.grad_norm"),
    "loss_scale": Fact("training.loss_scale"),
    "learning_rate": Fact("training.learning_rate"),
    "nan_steps": Fact("training.nan_steps"),
    "step_seconds": Fact("training.step_seconds"),
    "step_milliseconds": Fact("training.step_milliseconds"),
    "device_memory": Fact("training.device_memory"),
    "host_memory": Fact("training.host_memory"),
}
_NAN_READINGS: dict[Quantity, int] = {"loss": 1, "grad_norm": 3, "nan_steps": 3}
"""A NaN counts once it has lasted this long. A loss scaler skips a few steps by design."""
_SPIKE_READINGS = 5
_EXPLOSION = 100
"""A spike of this factor counts from its second reading."""
_UNTRAINED = 30
"""New data is seldom this many times harder than the first was for the untrained model."""
_RATE_JUMP = 3
_RECOVERY = 10


class Writer(NamedTuple):
    """A process, and what its log or its history holds."""

    who: Process
    series: Sequence[Series]
    history: History | None = None


@dataclass(kw_only=True, eq=False, slots=True)
class Fault:
    cause: str
    who: Process
    history: History | None
    quantity: Quantity
    file: File
    sound: Reading | None
    """The last one before it that is known."""
    first: Reading
    last: Reading
    final: Reading
    """That of the whole series."""
    usual: float = math.nan
    peak: float = math.nan
    excess: float = math.inf
    """Its peak, as a multiple of the limit."""
    is_lasting: bool
    is_like_new_data: bool = False
    is_too_high_for_data: bool = True

    def claim(self) -> Fact:
        quantity, step, value = NAMES[self.quantity], self.first.step, self.first.value
        if self.cause == "nan_loss" or self.usual > CEILING:
            return Fact("training.became", quantity=quantity, step=step, value=value)
        return Fact("training.rose", quantity=quantity, step=step, value=value, usual=self.usual)


def longest_of(all_series: Sequence[Series]) -> dict[Quantity, Series]:
    """One for each quantity. Other losses are parts of the longest, or those of an evaluation."""
    longest = {series.quantity: series for series in sorted(all_series, key=lambda item: item.length)}
    return {quantity: longest[quantity] for quantity in NAMES if quantity in longest}


def faults_of(writer: Writer) -> Iterator[Fault]:
    longest = longest_of(writer.series)
    last = {quantity: series.readings[-1].value for quantity, series in longest.items()}
    needed = dict(_NAN_READINGS)
    if last.get("loss") == 0:
        needed["grad_norm"] = 1  # transformers logs a NaN loss as 0.
    elif last.get("loss_scale", 0) > 1:
        del needed["grad_norm"], needed["nan_steps"]  # The scaler is still searching.
    for series in writer.series:
        if series.quantity in needed and 2 * series.length > longest[series.quantity].length:
            yield from _nans(writer, series, needed[series.quantity], is_scaled="loss_scale" in last)
    for quantity in filter(longest.__contains__, LIMITS):
        yield from _spikes(writer, longest[quantity], longest.get("learning_rate"))


def _stretches(flags: Sequence[bool]) -> Iterator[range]:
    start = 0
    for flag, alike in groupby(flags):
        end = start + len(list(alike))
        if flag:
            yield range(start, end)
        start = end


def _fault(cause: str, writer: Writer, series: Series, readings: Sequence[Reading], stretch: range) -> Fault:
    return Fault(
        cause=cause,
        who=writer.who,
        history=writer.history,
        quantity=series.quantity,
        file=series.file,
        sound=readings[stretch.start - 1] if stretch.start else None,
        first=readings[stretch.start],
        last=readings[stretch[-1]],
        final=series.readings[-1],
        is_lasting=stretch.stop == len(readings),
    )


def _nans(writer: Writer, series: Series, needed: int, *, is_scaled: bool) -> Iterator[Fault]:
    """A loss of 0 after them is no recovery."""
    if series.quantity == "nan_steps":
        readings, bad = series.readings, [reading.value > 0 for reading in series.readings]
    else:
        readings = [reading for reading in series.readings if reading.value != 0]
        bad = [not math.isfinite(reading.value) for reading in readings]
    # A history has the loss that the gradients came from. Without a scaler, nothing is known to stop them.
    was_trained_on = bool(writer.history) and series.quantity == "loss" and not is_scaled
    for stretch in _stretches(bad):
        fault = _fault("nan_loss", writer, series, readings, stretch)
        fault.is_lasting = was_trained_on or (
            fault.is_lasting and series.length - fault.first.index >= needed
        )
        yield fault


def _spikes(writer: Writer, series: Series, rates: Series | None) -> Iterator[Fault]:
    readings = [reading for reading in series.readings if not says_nothing(reading.value)]
    values, limits = [reading.value for reading in readings], LIMITS[series.quantity]
    if not values or max(values) <= min(limits.above(min(map(abs, values))), CEILING):
        return
    baseline, levels = Baseline(series.quantity), []
    for reading in readings:
        if reading.is_after_a_restart:  # A run that begins anew has a level of its own.
            baseline = Baseline(series.quantity)
        levels.append((baseline.add(reading.value), baseline.usual, baseline.limit))
    noise, untrained = baseline.noise, _first_level(values)
    for stretch in _stretches([is_high for is_high, _, _ in levels]):
        fault = _fault("loss_spike", writer, series, readings, stretch)
        _, usual, limit = levels[stretch.start]
        peak, is_open = max(values[stretch.start : stretch.stop]), fault.is_lasting
        fault.usual, fault.peak, fault.excess = usual, peak, peak / limit
        fault.is_too_high_for_data = peak > min(_UNTRAINED * untrained, CEILING)
        fault.is_lasting = is_open and _has_lasted(fault, untrained)
        if fault.is_lasting and rates:
            fault.is_like_new_data = _came_at_once(fault, values, stretch) and not _follows_a_jump(
                fault, rates
            )
        # The noise is not yet known in the first steps, and it may grow.
        if is_open or baseline.is_high or peak > usual + 3 * noise:
            yield fault


def _first_level(values: Sequence[float]) -> float:
    """The largest of the first readings, without those that have exploded already."""
    first = [abs(value) for value in values[:WINDOW]]
    return max(value for value in first if value <= _UNTRAINED * first[0])


def _has_lasted(fault: Fault, untrained: float) -> bool:
    """For a spike that reaches the end. A pasted log may begin anywhere, so its first loss is no measure."""
    last, readings = fault.last.value, fault.last.index - fault.first.index + 1
    is_explosion = last > min(_EXPLOSION * LIMITS[fault.quantity].factor * fault.usual, CEILING)
    if not fault.history:
        return readings >= (2 if is_explosion else _SPIKE_READINGS)
    # A model that has learnt much of it again is recovering. A dead one stays where it began.
    if last < untrained / 2 and _RECOVERY * last < fault.peak:
        return False
    return readings >= _SPIKE_READINGS or (is_explosion and last > min(_UNTRAINED * untrained, CEILING))


def _came_at_once(fault: Fault, values: Sequence[float], stretch: range) -> bool:
    """New data lifts the loss in one step, and it gets no worse. A model that diverges gets worse."""
    height = min(values[stretch.start : stretch.stop][-WINDOW:]) - fault.usual
    start = stretch.start
    while start and values[start - 1] > fault.usual + height / 4:  # A noisy loss may dip below the limit.
        start -= 1
    return values[start] - fault.usual >= height / 2


def _follows_a_jump(fault: Fault, rates: Series) -> bool:
    """Whether the learning rate had just been raised, by more than any warm-up does in so few steps."""
    step = fault.first.step or 0
    earlier = [item.value for item in rates.readings if (item.step or 0) < step - 2 * WINDOW]
    recent = [item.value for item in rates.readings if (item.step or 0) <= step][len(earlier) :]
    before = earlier[-1:] or recent[:1]
    return bool(recent) and 0 < _RATE_JUMP * before[0] < max(recent)
