"""Follows the tensors that differ through the dataflow graph, to see which differences reach the outputs.

A difference *ends* if every path from it leads to a result that is far closer. Any other *lasts*.

    qkv   Linear     1e-7   agrees
    q     Mul        7      differs: the port scales q here, and the original does so later
    attn  Attention  2e-7   far closer, so the difference has ended
    proj  Linear     0.04   differs, and nothing ends it: the culprit
"""

from __future__ import annotations

from dataclasses import dataclass, field
from enum import IntEnum
from weakref import WeakKeyDictionary

from gedump.comparison.allowance import GAIN
from gedump.comparison.readings import Reading
from gedump.diagnosis.dataflow import Value
from gedump.records.facts import Fact
from gedump.values.tolerance import FLOAT32_NOISE


class Standing(IntEnum):
    """What a difference shows by itself. A result must be this many times closer to end it."""

    NOISE = 0
    """Sound runs have such differences, so any result that agrees ends it."""
    OPEN = GAIN
    """No recorded operator has made it, and its readers may not need the values that differ."""
    WRONG = 1000
    """A wrong result shrinks when it is added to a larger one, but by less than this."""


@dataclass(eq=False, slots=True)
class Differing:
    reading: Reading
    reason: Fact | None
    """`None` if the tensor only passes a difference on."""
    standing: Standing
    lasts: bool = False
    is_read: bool = False
    holders: list[Differing] = field(default_factory=list)
    copies: list[Reading] = field(default_factory=list)
    """The same tensor as the input of modules."""

    @property
    def leaves_the_blame(self) -> bool:
        """If it may be another quantity in each run, only an input that is not in doubt can confirm it."""
        inputs = (
            item.reading for item in self.holders if item.reason and item.reading.tensor.role == "input"
        )
        return self.lasts and self.is_read and all(item.is_in_doubt for item in (self.reading, *inputs))

    def ends_in(self, result: Reading) -> bool:
        size = 1 if self.reading.is_exact else min(1, self.reading.tensor.severity)
        # A single number may be close by chance, and statistics may be close where the values are not.
        is_weak = result.tensor.count == 1 or result.tensor.from_statistics
        if is_weak and self.standing is Standing.WRONG:
            size = min(size, self.standing * FLOAT32_NOISE)
        return self.standing * result.distance < size


class Reach:
    """Takes the values of one step in their order."""

    def __init__(self) -> None:
        self._found: list[Differing] = []
        self._differing: WeakKeyDictionary[Value, Differing] = WeakKeyDictionary()

    def agrees(self, value: Value, reading: Reading) -> None:
        for source in self._read_by(value):
            source.lasts |= not source.ends_in(reading)

    def differs(self, value: Value, reading: Reading, reason: Fact, standing: Standing) -> None:
        is_models_result = bool(value.node.encloses and not value.node.module and not value.is_input)
        lasts = is_models_result or reading.is_harmless is False
        reading.is_unexplained = True
        self._add(
            value, Differing(reading, reason, Standing.OPEN if reading.is_in_doubt else standing, lasts)
        )
        # An operator whose input is another quantity has the wrong twin. A module's twin is certain.
        if not value.is_input and not value.node.is_module:
            reading.is_in_doubt |= any(item.reading.is_in_doubt for item in self._sources(value))

    def is_not_compared(self, value: Value) -> None:
        for source in self._sources(value)[:1]:
            self._add(value, Differing(source.reading, None, source.standing))

    def takes_as_a_copy(self, value: Value, reading: Reading) -> bool:
        """What a module does with an input is shown better by the operators in it."""
        for source in self._sources(value) if value.node.encloses else ():
            if source.is_read:
                source.copies.append(reading)
                return True
        return False

    def finish(self) -> list[Differing]:
        for item in reversed(self._found):
            item.lasts |= not item.is_read or any(holder.lasts for holder in item.holders)
        return [item for item in self._found if item.reason and not item.leaves_the_blame]

    def _sources(self, value: Value) -> list[Differing]:
        return list(filter(None, (self._differing.get(edge.source) for edge in value.edges)))

    def _read_by(self, value: Value) -> list[Differing]:
        sources = self._sources(value)
        for source in sources:
            source.is_read = True
        return sources

    def _add(self, value: Value, item: Differing) -> None:
        """A difference never loses its standing. It may gain a higher one, unless it began as noise."""
        sources = self._read_by(value)
        for source in sources:
            source.holders.append(item)
        inherited = max((source.standing for source in sources), default=item.standing)
        item.standing = inherited if inherited is Standing.NOISE else max(inherited, item.standing)
        self._differing[value] = item
        self._found.append(item)
