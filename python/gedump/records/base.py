"""What readers return: one fact from one file."""

from __future__ import annotations

from typing import Literal, TypeAlias

import msgspec

from gedump.records.facts import Fact
from gedump.records.tensor import Stats, Tensor, bind
from gedump.records.where import Moment, Where
from gedump.storage.batch import ReadErrorKind
from gedump.storage.file import File

Evidence: TypeAlias = Literal["operators", "ranks", "logs", "collectives", "profiles", "anything", "nothing"]
A_TENSOR = "<tensor>"
"""The value of an argument that is one."""
KEYWORDS = "**kwargs"
"""The name for all keyword arguments of a call."""
_decode_tensors = msgspec.msgpack.Decoder(list[Tensor]).decode


class Problem(msgspec.Struct, frozen=True, order=True):
    """A file that could not be read, or not all of it."""

    file: str
    message: str


class Record(msgspec.Struct, gc=False):
    file: File
    where: Where
    at: Moment

    def summary(self) -> Fact:
        """What `gedump ls` says of it."""
        return Fact("files.record", kind=type(self).__name__)


class Unread(Record):
    """A file or folder that was not read, or not all of it."""

    message: str
    """Empty if the message of another record covers it."""
    may_hold: Evidence
    kind: ReadErrorKind = "corrupt"

    @property
    def problem(self) -> Fact:
        return Fact("files.message", file=self.file.path, message=self.message)


class Part(msgspec.Struct, frozen=True, gc=False):
    """A file's place among the files of one execution of an operator."""

    operator: str
    index: int
    count: int = 0
    """How many parts there must be, if the file says so."""
    slicing: str = ""
    """For an FFTS+ slice, the attribute that says how the tensors were cut."""


class Execution(Record):
    """One execution of an operator, or the part of it that one file holds."""

    op_name: str
    op_type: str
    packed: bytes
    """The tensors as MessagePack. Most are never looked at again."""
    is_checked: bool
    """Every input and output has statistics that could show a fault."""
    is_clean: bool
    """They show no NaN, no infinity and no float16 at its limit."""
    source: Literal[
        "tensors", "statistics", "arrays", "array slice", "loose array", "module dump", "API call"
    ] = "tensors"
    """A loose array has no place in an order of execution. An API call stands in for its kernels."""
    task_id: int | None = None
    stream_id: int | None = None
    context_id: int | None = None
    part: Part | None = None
    output_names: tuple[str, ...] = ()
    """Those in the model's graph, which a fusion keeps."""
    encloses: int = 0
    """For a module, how many of the executions just before it ran inside it."""
    module: str = ""
    """The path of the module that it ran in."""
    site: str = ""
    """The user's line of code."""
    alias: str = ""
    """The name under which two runs pair, if `op_name` holds a count that one extra call would shift."""
    arguments: tuple[tuple[str, str], ...] = ()
    """The names and values of a call's arguments, and of a module's settings. Only `compare` reads them."""
    unrecorded: tuple[tuple[str, str], ...] = ()
    """The names of the inputs whose values the record lacks, each with its last writer if that is known."""

    @property
    def is_gradient(self) -> bool:
        return self.alias.endswith(("/backward", "/parameters_grad"))

    @property
    def is_module(self) -> bool:
        return self.alias.rpartition("/")[0].endswith("/")

    def tensors(self) -> list[Tensor]:
        """The inputs and outputs, as the files state them."""
        tensors = [tensor for tensor in _decode_tensors(self.packed) if tensor.role in ("input", "output")]
        return bind(tensors, self.file)


class JoinedExecution(Execution):
    """An execution that has several files."""

    parts: tuple[Execution, ...] = ()

    def tensors(self) -> list[Tensor]:
        return [tensor for part in self.parts for tensor in part.tensors()]


class Overflow(Record):
    """The chip's report that a task overflowed."""

    causes: list[str]
    ids: dict[str, int]
    """The task, stream and context that the record names."""
    file_ids: tuple[int | None, int | None]
    """The task and stream in the file's name."""

    def summary(self) -> Fact:
        return Fact("files.overflow", causes="; ".join(self.causes))


class KernelArgument(msgspec.Struct, gc=False):
    tensor: Tensor
    is_zero: bool
    readings: dict[str, Stats]
    """Its statistics under its dtype or, if the file names none, under each that fits its size."""


class TaskFault(Record):
    """A task that failed on the device, and what its kernel was given."""

    op_name: str
    op_type: str
    task_id: int | None
    stream_id: int | None
    stamp: Moment
    """The time in the file's name, which may be local. `at` is that of the header."""
    arguments: list[KernelArgument]
    message: str
    second_file: File | None = None
    """CANN's own dump of the same fault, which names no operator."""

    def summary(self) -> Fact:
        return Fact("files.exception", operator=self.op_name, arguments=len(self.arguments))


class KernelInfo(Record):
    """A compiled kernel's description, which CANN copies beside an exception file."""

    name: str
    inputs: list[str]
    """Their dtypes."""
    outputs: list[str]
    workspaces: int
    tiling_size: int | None

    def summary(self) -> Fact:
        return Fact("files.kernel", kernel=self.name)
