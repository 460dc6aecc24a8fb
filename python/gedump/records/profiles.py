"""What torch_npu's profiler has measured on one device. Times are in nanoseconds."""

from __future__ import annotations

import msgspec

from gedump.records.base import Record
from gedump.records.facts import Fact
from gedump.storage.file import File

NO_STEP = -1
CALL_ROW = [("kind", "<i4"), ("step", "<i4"), ("number", "<i8"), ("start", "<i8"), ("end", "<i8")]
"""`kind` is an index into `Profile.call_kinds`, and `number` counts the calls of one group."""


class StepSplit(msgspec.Struct, frozen=True, gc=False):
    """The three times add up to the step."""

    number: int
    compute: int
    waiting: int
    """In collectives, sends and receives, while no kernel runs."""
    idle: int


class KernelSum(msgspec.Struct, frozen=True, gc=False):
    name: str
    shapes: str
    """Those of the inputs. Empty at Level0."""
    count: int
    time: int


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
    groups: dict[int, str] = {}
    """By the hash of each group, its role, such as "dp", if that is known."""

    steps: list[StepSplit] = []
    """As the tasks show them."""
    early_idle: int = 0
    """The idle time before the first collective has ended."""
    kernels: list[KernelSum] = []
    """The heaviest."""
    kernel_time: int = 0
    """The sum over all tasks but the collectives, sends and receives."""
    is_damaged: bool = False
    stated_steps: list[StepSplit] = []
    """As the profiler has summed them."""

    call_kinds: list[CallKind] = []
    calls: bytes = b""
    """Rows of `CALL_ROW`, in the order of their starts."""
    bandwidths: list[Bandwidth] = []
    megahertz: list[int] = []
    """The clock speeds of the cores, each once."""
    trace: File | None = None
    """In a text export, only this large file has the clock speed."""

    @property
    def splits(self) -> list[StepSplit]:
        return self.steps or self.stated_steps

    def summary(self) -> Fact:
        return Fact("files.profile", rank=self.where.rank, steps=len(self.splits))
