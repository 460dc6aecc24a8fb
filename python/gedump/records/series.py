"""A number over the steps of a job."""

from __future__ import annotations

from typing import Literal, TypeAlias

import msgspec

from gedump.storage.file import File

Quantity: TypeAlias = Literal[
    "loss",
    "grad_norm",
    "loss_scale",
    "nan_steps",
    "step_seconds",
    "step_milliseconds",
    "learning_rate",
    "device_memory",
    "host_memory",
]


class Reading(msgspec.Struct, array_like=True, gc=False):
    index: int
    """How many came before it, including those that were not kept."""
    step: int | None
    value: float
    line: int | None = None
    text: str = ""
    """Its line, if it rose steeply."""
    is_after_a_restart: bool = False
    """Whether the steps began anew with it."""


class Series(msgspec.Struct, gc=False, eq=False):
    """A long one is thinned. It keeps its last reading, and both sides of each steep rise."""

    quantity: Quantity
    file: File
    readings: list[Reading]

    @property
    def length(self) -> int:
        return self.readings[-1].index + 1
