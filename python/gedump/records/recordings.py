"""What `watch`, `check` and `run` say of their own work: who recorded, for how long, and how that ended."""

from __future__ import annotations

from typing import Annotated, Literal, TypeAlias

import msgspec

from gedump.records.base import Record
from gedump.records.checks import CheckState
from gedump.records.facts import Fact
from gedump.records.where import Rank

Tool: TypeAlias = Literal["watch", "check", "run"]
Ending: TypeAlias = Literal["finished", "raised", "stopped"]
""""raised": an exception left the block. "stopped": recording failed, and the job went on."""
_Seconds: TypeAlias = Annotated[float, msgspec.Meta(ge=0, le=1e11)]


class RecordState(msgspec.Struct, kw_only=True):
    """The content of a `.record.json`."""

    format: Literal[3] = 3
    tool: Tool
    host: str
    pid: int
    rank: Rank | None = None
    world_size: int | None = None
    attempt: int = 1
    """From 2 on, the files are in a folder `attempt<n>`, since those of an earlier start were in the way."""
    began: _Seconds
    updated: _Seconds
    """The last sign of life. Both times are in seconds since 1970."""
    steps: int = 0
    """How many have ended."""
    removed: list[tuple[int, int]] = []
    """The first and the last step of each range that `keep` has removed."""
    ending: Ending | None = None
    """`None` while the process runs, and after it was killed."""
    reason: str = ""
    exit_status: int | None = None
    check: CheckState | msgspec.UnsetType = msgspec.UNSET


class Recording(Record):
    """One start of a process under `watch` or `check`, or of a job on one host under `run`."""

    state: RecordState

    def summary(self) -> Fact:
        return Fact("record.summary", tool=self.state.tool, rank=self.state.rank, ending=self.state.ending)
