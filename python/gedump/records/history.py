"""What `watch` keeps of every step of one process."""

from __future__ import annotations

import struct
from typing import Annotated, Literal

import msgspec

from gedump.records.base import Record
from gedump.records.facts import Fact
from gedump.records.series import Quantity, Reading, Series
from gedump.records.where import Process, Rank

PARTS = 4
"""A checksum has so many parts of 16 bits. Each value of a weight goes into one of them."""
DIGITS = 4 * PARTS
UNREAD = "-" * DIGITS
CHECKSUM_ROW = [("round", "<u4"), ("step", "<u4"), ("weight", "<u4"), ("sum", "<u8")]
_CHECKSUM = struct.Struct("<3IQ")
READING_ROW = [("index", "<u4"), ("step", "<u4"), ("line", "<u4"), ("value", "<f8")]


class HistoryHead(msgspec.Struct):
    """The first line of a `.history.jsonl`."""

    format: Literal[3]
    rank: Rank | None
    world_size: int | None


class ListedWeight(msgspec.Struct, array_like=True, gc=False):
    name: str
    size: int
    """The number of values on this rank."""
    group: Annotated[int, msgspec.Meta(ge=0)] | None
    """An index into the `groups` of its list."""


class WeightList(msgspec.Struct):
    """A line that names the weights. Their numbers go on from those of the list before it."""

    weights: list[ListedWeight]
    groups: list[tuple[Rank, ...]]
    """The ranks that hold copies of a weight."""


class StepLine(msgspec.Struct, omit_defaults=True, gc=False):
    step: int
    loss: float | None = None
    grad_norm: float | None = None
    is_averaged: bool = False
    """Whether the gradients of other ranks may be part of `grad_norm`."""
    loss_scale: float | None = None
    learning_rate: float | None = None
    step_seconds: float | None = None
    device_memory: int | None = None
    host_memory: int | None = None
    round: int = 0
    """How many steps before it trained the copies. A rank that evaluates alone only has more steps."""
    first_weight: int = 0
    checksums: str = ""
    is_final: bool = False
    """Such a line is no step. It has the checksums of all weights at the end of the block."""


class Weights(msgspec.Struct, gc=False):
    """Each list has an item for each weight. Equal ranks are one object, since a job has many of them."""

    names: list[str]
    sizes: list[int]
    holders: list[tuple[int, ...]]


class History(Record, kw_only=True):
    """The summary of one, whose size does not depend on the number of steps."""

    steps: int
    readings: dict[Quantity, bytes]
    """Rows of `READING_ROW`."""
    is_averaged: bool
    weights: Weights
    checksums: bytes
    """Rows of `CHECKSUM_ROW`. Of a long history, they are those of every n-th sweep through the weights."""
    final_round: int | None

    @property
    def process(self) -> Process:
        return Process(rank=self.where.rank)

    @property
    def extra_steps(self) -> int:
        """Those that were no round. Ranks that differ in this do not number their steps alike."""
        last_round, step, _, _ = _CHECKSUM.unpack(self.checksums[-_CHECKSUM.size :] or bytes(_CHECKSUM.size))
        return int(step - last_round)

    def series(self, quantity: Quantity) -> Series | None:
        rows = struct.iter_unpack("<3Id", self.readings.get(quantity, b""))
        readings = [Reading(index, step, value, line) for index, step, line, value in rows]
        return Series(quantity, self.file, readings) if readings else None

    def summary(self) -> Fact:
        return Fact("history.summary", rank=self.where.rank, steps=self.steps)
