"""Where the processes of one host stood when their job had stopped making steps."""

from __future__ import annotations

from typing import Annotated, Literal, NamedTuple

import msgspec

from gedump.records.base import Record
from gedump.records.facts import Fact
from gedump.records.where import Rank


class Frame(NamedTuple):
    path: str
    line: int
    function: str


class Stack(msgspec.Struct, kw_only=True):
    """That of a process's main thread."""

    pid: int
    rank: Rank | None
    is_worker: bool
    """It was started by a process that makes steps, and `rank` is that one's."""
    steps: int
    frames: list[Frame]
    """The innermost first. Empty if the process did not answer."""


class StandstillState(msgspec.Struct):
    """The content of a `run.stacks.json`."""

    format: Literal[3]
    waited: Annotated[float, msgspec.Meta(ge=0, le=1e11)]
    """The seconds since the last step."""
    stacks: Annotated[list[Stack], msgspec.Meta(min_length=1)]


class Standstill(Record):
    state: StandstillState

    def summary(self) -> Fact:
        return Fact("stall.summary", count=len(self.state.stacks))
