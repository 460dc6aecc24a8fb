"""A tensor, which has statistics, bytes on disk, or both."""

from __future__ import annotations

import math
import os
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Literal, TypeAlias

import msgspec
from msgspec.structs import astuple

from gedump import _core
from gedump.errors import FormatError
from gedump.records.dtypes import dtype_named, format_called
from gedump.records.splits import Split
from gedump.storage.batch import call_core, checked
from gedump.storage.file import File, Span
from gedump.storage.writing import naming
from gedump.translation import N_, tr

if TYPE_CHECKING:
    from numpy.typing import DTypeLike, NDArray

Role: TypeAlias = Literal["input", "output", "buffer", "workspace"]
State: TypeAlias = Literal["intact", "slice", "null", "cut", "oversized", "statistics"]

FLOAT16_MAX = 65504.0
MAX_AXES = 32
TILING_INPUT = 7
_ARGUMENT_KINDS = (
    "",
    N_("general"),
    N_("input"),
    N_("output"),
    N_("workspace"),
    N_("kernel log"),
    N_("communication context"),
    N_("tiling data"),
    "L1",
    "L2",
    N_("overflow address"),
    N_("FFTS address"),
    N_("shape tensor"),
)
ABSENCES = {
    "null": N_("has no data: its address was null"),
    "cut": N_("is cut short"),
    "oversized": N_("has a shape that needs more bytes than it has"),
    "slice": N_("is a slice whose extent the file does not give"),
    "statistics": N_("has no values: only its statistics were saved"),
}


class Layout(msgspec.Struct, frozen=True, gc=False):
    format: str = "ND"
    shape: tuple[int, ...] = ()
    original_shape: tuple[int, ...] = ()
    origin_format: str | None = None
    groups: int = 0


class OriginalOp(msgspec.Struct, frozen=True, gc=False):
    """The operator output that a fused operator's output stands for."""

    name: str
    output_index: int | None = None
    data_type: int = 0
    """In GE's numbering."""


class Stats(msgspec.Struct, gc=False):
    """Extremes and sums cover the finite values. They are NaN where a statistics file lacks them."""

    count: int
    min: float
    max: float
    sum: float
    squares: float
    nan: int = 0
    pos_inf: int = 0
    neg_inf: int = 0
    at_highest: int = 0
    at_lowest: int = 0

    @property
    def non_finite(self) -> int:
        return self.nan + self.pos_inf + self.neg_inf


class Payload(msgspec.Struct, gc=False):
    """Where the core finds a tensor's elements: in `span`, or else in `data`."""

    dtype: str
    layout: Layout
    span: Span | None
    offset: int = 0
    data: bytes = b""


class Tensor(msgspec.Struct, kw_only=True, gc=False):
    """One tensor of a dump. Its bytes stay on disk until they are asked for."""

    role: Role = "output"
    index: int = 0
    dtype: str = "UNDEFINED"
    layout: Layout = Layout()
    size: int = 0
    address: int = 0
    arg_index: int = 0
    input_type: int = 0
    original_op: OriginalOp | None = None
    offset: int = 0
    state: State = "intact"
    path: str = ""
    span: Span | None = None
    """Set if the bytes are not in the file at `path`, as for a member of an archive."""
    is_fortran: bool = False
    is_big_endian: bool = False
    stats: Stats | None = None
    """Without the padding. Set by `gedump.load`."""
    is_mask: bool = False
    padding_unknown: bool = False
    blind_spot: str = ""
    """Why a fault could hide behind clean statistics."""
    parameter: str = ""
    """Its name, if it is a module's parameter."""
    checksum: str = ""
    has_counts: bool = True
    """Without them, 1 stands for any number of NaN or Inf."""
    needs_gradient: bool = False
    is_received: bool = False
    """Whether its values, or its bad values, are known to come from other ranks."""
    is_partial: bool = False
    """Whether it is one rank's part of a sum over ranks."""
    is_unwritten: bool = False
    """Whether it was allocated, and no recorded operator has written to it, or it only takes a result."""
    argument: str = ""
    """Its name or its place in a call, such as "mask" or "0.1"."""
    strides: tuple[int, ...] = ()
    """Those that it had in the job, if it was not contiguous."""
    writer: str = ""
    """The last operator that changed its buffer in place."""
    splits: tuple[Split, ...] = ()

    @property
    def format(self) -> str:
        return self.layout.format

    @property
    def shape(self) -> tuple[int, ...]:
        return self.layout.shape

    @property
    def original_shape(self) -> tuple[int, ...]:
        return self.layout.original_shape

    @property
    def is_clean(self) -> bool:
        stats = self.stats
        if not stats or self.blind_spot or stats.non_finite:
            return False
        return self.dtype != "FLOAT16" or not (stats.at_highest or stats.at_lowest)

    @property
    def model_shape(self) -> tuple[int, ...]:
        return self.layout.original_shape or self.layout.shape

    @property
    def kind(self) -> str:
        """What a kernel's argument is, in an exception file."""
        known = 0 < self.input_type < len(_ARGUMENT_KINDS)
        return _ARGUMENT_KINDS[self.input_type] if known else self.role

    def raw(self) -> NDArray[Any]:
        """The payload as uint8."""
        return self.read(self.size)

    def numpy(self, format: str | None = None) -> NDArray[Any]:
        """The values as stored, or in `format`: a format's name, or "origin".

        A dtype whose encoding is not established gives `raw()`.
        """
        import numpy as np

        dtype = dtype_named(self.dtype)
        if not dtype.bits:
            return self.raw()
        data, shape = self.elements(), list(self.shape)
        if format:
            layout, item_size = msgspec.msgpack.encode(self.layout), math.ceil(dtype.bits / 8)
            data, shape = _core.rearrange(data, item_size, layout, format_called(format), self.dtype)
        if self.dtype in ("HIFLOAT8", "COMPLEX32"):
            data = _core.widen(data, self.dtype).view(np.uint8)
        elif self.dtype == "INT4":
            data = data & 0xF  # ml_dtypes keeps the high bits clear.
        return data.view(dtype.numpy()).reshape(shape)

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        return self.numpy() if dtype is None else self.numpy().astype(dtype)

    def __repr__(self) -> str:
        state = "" if self.state == "intact" else f", {self.state}"
        return f"<Tensor {self.role} {self.index}: {self.dtype} {self.format} {list(self.shape)}{state}>"

    def absence(self) -> str | None:
        return f"{tr(self.role)} {self.index} {tr(ABSENCES[self.state])}" if self.state != "intact" else None

    def read(self, size: int) -> NDArray[Any]:
        import numpy as np

        with naming(self.path):
            if self.state in ("null", "cut", "statistics"):
                raise FormatError(self.absence())
            span = self.stored_in()
            data = np.fromfile(os.fsdecode(span.source), np.uint8, size, offset=span.offset + self.offset)
            if data.size < size:
                raise FormatError(tr("the file shrank after it was opened"))
        return data

    def elements(self) -> NDArray[Any]:
        """The stored elements as uint8, with a byte each if they are smaller than that."""
        if absence := self.absence():
            raise FormatError(f"{self.path}: {absence}")
        count, bits = math.prod(self.shape), dtype_named(self.dtype).bits
        data = self.read((count * bits + 7) // 8)
        if self.is_big_endian:
            data = data.view(dtype_named(self.dtype).numpy()).byteswap().view("u1")
        if self.is_fortran:
            data = data.view(f"V{bits // 8}").reshape(self.shape, order="F").ravel().view("u1")
        return _core.unpack(data, self.dtype, count) if bits < 8 else data

    def plain(self) -> Tensor:
        """Without what a subclass adds."""
        return Tensor(**{name: getattr(self, name) for name in Tensor.__struct_fields__})

    def stored_in(self) -> Span:
        return self.span or Span(os.fsencode(self.path))

    def payload(self) -> Payload:
        if self.is_fortran or self.is_big_endian:
            return Payload(self.dtype, self.layout, None, data=self.elements().tobytes())
        return Payload(self.dtype, self.layout, self.stored_in(), self.offset)


class Assembled(Tensor, kw_only=True):
    """No file holds it. Its `elements` makes it from other tensors."""

    def payload(self) -> Payload:
        return Payload(self.dtype, self.layout, None, data=self.elements().tobytes())


def check_shape(shape: Sequence[int]) -> None:
    if len(shape) > MAX_AXES or not all(0 <= dim < 1 << 48 for dim in shape):
        raise FormatError(tr("the shape {shape} is not possible", shape=list(shape[: MAX_AXES + 1])))


def stats_of(data: Any, dtype: str) -> Stats:
    """`data` is a buffer of whole-byte elements."""
    return msgspec.msgpack.decode(_core.stats_of(data, dtype), type=Stats)


class _Scan(msgspec.Struct, gc=False):
    stats: Stats | None = None
    is_mask: bool = False
    padding_unknown: bool = False
    blind_spot: str = ""


def scan_tensors(tensors: Sequence[Tensor]) -> None:
    """Fills in the statistics of tensors that have values of a known dtype."""
    scans = call_core(_core.scan_tensors, [tensor.payload() for tensor in tensors], _Scan)
    for tensor, scan in zip(tensors, map(checked, scans), strict=True):
        tensor.stats, tensor.is_mask, tensor.padding_unknown, tensor.blind_spot = astuple(scan)


def bind(tensors: list[Tensor], file: File) -> list[Tensor]:
    """Tells tensors which file their offsets refer to, unless they have one of their own."""
    path = file.path
    span = file.member or (None if path == file.folder.on_disk + file.stored_name else file.span)
    for tensor in (tensor for tensor in tensors if not tensor.path):
        tensor.path, tensor.span = path, span
    return tensors
