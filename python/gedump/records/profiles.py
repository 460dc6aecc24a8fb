"""What torch_npu's profiler has measured on one device. Times are in nanoseconds."""

from __future__ import annotations

import msgspec

from gedump.records.base import Record
from gedump.records.facts import Fact
from gedump.storage.file import File

NO_STEP = -1
CALL_ROW = [("kind", "<i4"), ("step", "<i4"), ("number", "<i8"), ("start", "<i8"), ("end", "<i8")]
"""`kind` is an index into `Profile.call_kinds`, and `number` counts the calls of one group."""
CALL_SIZE = 32
_SHOWN_SHAPES = 60


class StepSplit(msgspec.Struct, frozen=True, gc=False):
    """Compute, waiting and idle time add up to the step."""

    number: int
    compute: int
    waiting: int
    """In collectives, sends and receives, while no kernel runs."""
    idle: int
    starved: int
    """The idle time that a kernel ends. That before a call may be a wait that left no record."""


class KernelSum(msgspec.Struct, frozen=True, gc=False):
    name: str
    shapes: str
    """Those of the inputs. Empty at Level0."""
    count: int
    time: int

    @property
    def short_shapes(self) -> str:
        return self.shapes if len(self.shapes) <= _SHOWN_SHAPES else f"{self.shapes[:_SHOWN_SHAPES]}..."


class CallKind(msgspec.Struct, frozen=True, gc=False):
    group: int
    """The last three digits of the group's hash."""
    op: str

    @property
    def is_p2p(self) -> bool:
        return self.op in ("send", "receive", "batchSendRecv")


class Bandwidth(msgspec.Struct, frozen=True, gc=False):
    """In GB/s, over the large transfers."""

    transport: str
    lowest: float
    highest: float


class Profile(Record, kw_only=True):
    """One file holds some of the fields. `job` joins the files of a folder."""

    folder: str
    """The location of the folder that the process wrote."""
    host_name: str = ""
    device: int | None = None
    world_size: int | None = None
    stage: int | None = None
    """Its place in the pipeline, if the job has stated it."""
    roles: dict[int, str] = msgspec.field(default_factory=dict)
    """By the hash of each group that the rank is in, its role, such as "dp"."""
    used_groups: set[int] = msgspec.field(default_factory=set)
    """The hashes of those in which it made calls."""

    steps: list[StepSplit] = msgspec.field(default_factory=list)
    """As the tasks show them."""
    kernels: list[KernelSum] = msgspec.field(default_factory=list)
    """The heaviest."""
    kernel_time: int = 0
    """The sum over all tasks but the collectives, sends and receives."""
    is_damaged: bool = False
    stated_steps: list[StepSplit] = msgspec.field(default_factory=list)
    """As the profiler has summed them."""

    call_kinds: list[CallKind] = msgspec.field(default_factory=list)
    calls: bytes = b""
    """Rows of `CALL_ROW`, in the order of their starts."""
    bandwidths: list[Bandwidth] = msgspec.field(default_factory=list)
    megahertz: list[int] = msgspec.field(default_factory=list)
    """The clock speeds of the cores, each once."""
    trace: File | None = None
    """In a text export, only this large file has the clock speed."""

    @property
    def splits(self) -> list[StepSplit]:
        return self.steps or self.stated_steps

    @property
    def step_numbers(self) -> set[int]:
        return {split.number for split in self.splits}

    def summary(self) -> Fact:
        return Fact("files.profile", rank=self.where.rank, steps=len(self.splits))
