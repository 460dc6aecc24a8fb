"""What a rank has recorded of its calls to a communication library."""

from __future__ import annotations

import struct
from typing import Literal

import msgspec

from gedump.records.base import Record
from gedump.records.facts import Fact
from gedump.records.where import Moment


class Call(msgspec.Struct, kw_only=True, gc=False):
    group: str
    number: int
    """The group's count of collectives. A send or a receive repeats the latest."""
    op: str
    """Such as "all_reduce", "send" or "recv". Empty if the file does not tell."""
    state: Literal["queued", "started", "finished", "failed", "ended"]
    """"ended" is finished or failed, from a writer that records no states."""
    is_p2p: bool = False
    peer: int | None = None
    """Its rank in the group."""
    payload: str = ""
    """The size and the dtype, if all members must agree on them."""
    site: str = ""
    """The user's line of code."""
    at: Moment = Moment()


class TimedKind(msgspec.Struct, frozen=True, gc=False):
    group: str
    op: str
    is_p2p: bool
    peer: int | None
    """Its rank in the group."""


TIMED_ROW = [("kind", "<i8"), ("number", "<i8"), ("elements", "<i8"), ("start", "<i8"), ("end", "<i8")]
"""`kind` is an index into `timed_kinds`. The times are the host's, in nanoseconds. An unknown one is 0."""


class GroupConfig(msgspec.Struct, frozen=True, gc=False):
    description: str = ""
    ranks: str = ""
    """The global ones, as text. Empty if not listed, and "all" for the whole job."""


class CallTrace(Record, kw_only=True):
    """`where.rank` is the rank, and `at` the time of the newest call."""

    source: Literal["pickle", "json", "status"]
    series: str
    """The name of the file without the rank, which the files of one dump share."""
    groups: dict[str, GroupConfig]
    calls: list[Call]
    """The open ones and the newest ones, the oldest first."""
    total: int
    is_wrapped: bool = False
    """Whether older calls are forgotten."""
    has_only_open: bool = False
    world_size: int | None = None
    joining: tuple[str, ...] = ()
    """Groups whose first call has begun, and has no entry yet."""
    has_batches: bool = False
    """Whether batches of sends and receives are counted among the collectives."""
    backend: str = "hccl"
    """torch_npu may leave the names of its calls empty."""
    timed_kinds: list[TimedKind] = msgspec.field(default_factory=list)
    timed: bytes = b""
    """Rows of `TIMED_ROW` for the newest calls, the oldest first. Empty in the dump of a hang."""

    def summary(self) -> Fact:
        still_open = sum(call.state in ("queued", "started") for call in self.calls)
        return Fact("files.calls", rank=self.where.rank, calls=self.total, open=still_open)


class FinalTrace(CallTrace):
    """`gedump run` saved it when the rank ended. Each rank ends at another moment, so it shows no hang."""

    @property
    def began(self) -> Moment:
        """The time of its oldest timed call."""
        return Moment(struct.unpack_from("<4q", self.timed)[3] // 1000) if self.timed else self.at


class PythonStack(Record):
    """Where a rank's main thread was when it dumped."""

    site: str

    def summary(self) -> Fact:
        return Fact("files.stack", rank=self.where.rank, site=self.site)
