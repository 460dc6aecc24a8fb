"""How one process of a job was set up."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Literal

import msgspec

from gedump.records.base import Record
from gedump.records.facts import Fact
from gedump.records.where import Rank


class SetupState(msgspec.Struct):
    """The content of a `.setup.json`."""

    format: Literal[3]
    host: str
    rank: Rank | None
    written: float
    software: dict[str, str]
    """Versions, flags and variables, which all hosts should share."""
    training: dict[str, str]
    """The seed and the optimizer's settings, which may differ from rank to rank."""


class Setup(Record):
    state: SetupState

    def summary(self) -> Fact:
        return Fact("versions.setup", rank=self.state.rank)


def leading(setups: Iterable[Setup]) -> SetupState | None:
    """The one that stands for the rest: the latest of the lowest rank. A launcher has no optimizer."""

    def order(state: SetupState) -> tuple[bool, int, bool, float]:
        return state.rank is None, state.rank or 0, "optimizer" not in state.training, -state.written

    return min((setup.state for setup in setups), key=order, default=None)


def differing_names(all_values: Iterable[Mapping[str, str]]) -> list[str]:
    all_values = list(all_values)
    names = dict.fromkeys(name for values in all_values for name in values)
    return [name for name in names if len({values.get(name) for values in all_values}) > 1]
