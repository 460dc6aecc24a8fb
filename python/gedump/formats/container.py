"""The header of an operator dump, and the tensors that it describes."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Literal, TypeAlias

import msgspec

from gedump import _core
from gedump.errors import FormatError
from gedump.formats.dtypes import dtype_named
from gedump.formats.files import naming, write_file

if TYPE_CHECKING:
    from numpy.typing import DTypeLike, NDArray

Role: TypeAlias = Literal["input", "output", "buffer", "workspace"]
State: TypeAlias = Literal["intact", "slice", "null", "cut", "oversized"]

SLICE_ATTRIBUTE = "_sgt_json_info"
TILING_INPUT = 7
_ARGUMENT_KINDS = (
    "",
    "general",
    "input",
    "output",
    "workspace",
    "kernel log",
    "communication context",
    "tiling data",
    "L1",
    "L2",
    "overflow address",
    "FFTS address",
    "shape tensor",
)
_ABSENCES = {
    "null": "has no data: its address was null",
    "cut": "is cut short",
    "oversized": "has a shape that needs more bytes than it has",
    "slice": "is a slice whose extent the file does not give",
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


class Payload(msgspec.Struct, gc=False):
    """Where the core finds a tensor: in the file with this index in a call's paths, or else in `data`."""

    dtype: str
    layout: Layout
    file: int | None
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
    def kind(self) -> str:
        """What a kernel's argument is, in an exception file."""
        known = 0 < self.input_type < len(_ARGUMENT_KINDS)
        return _ARGUMENT_KINDS[self.input_type] if known else self.role

    def raw(self) -> NDArray[Any]:
        """The payload as uint8."""
        return self._read(self.size)

    def numpy(self, format: str | None = None) -> NDArray[Any]:
        """The values as stored, or in `format`: a format's name, or "origin".

        A dtype whose encoding is not established gives `raw()`.
        """
        import numpy as np

        dtype = dtype_named(self.dtype)
        if not dtype.bits:
            return self.raw()
        data, shape = self._elements(), list(self.shape)
        if format:
            layout, item_size = msgspec.msgpack.encode(self.layout), math.ceil(dtype.bits / 8)
            data, shape = _core.rearrange(data, item_size, layout, format, self.dtype)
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

    def _absence(self) -> str | None:
        return f"{self.role} {self.index} {_ABSENCES[self.state]}" if self.state != "intact" else None

    def _read(self, size: int) -> NDArray[Any]:
        import numpy as np

        with naming(self.path):
            if self.state in ("null", "cut"):
                raise FormatError(self._absence())
            data = np.fromfile(self.path, np.uint8, size, offset=self.offset)
            if data.size < size:
                raise FormatError("the file shrank after it was opened")
        return data

    def _elements(self) -> NDArray[Any]:
        """The stored elements as uint8, with a byte each if they are smaller than that."""
        if absence := self._absence():
            raise FormatError(f"{self.path}: {absence}")
        count, bits = math.prod(self.shape), dtype_named(self.dtype).bits
        data = self._read((count * bits + 7) // 8)
        return _core.unpack(data, self.dtype, count) if bits < 8 else data

    def _payload(self, paths: list[str]) -> Payload:
        paths.append(self.path)
        return Payload(self.dtype, self.layout, len(paths) - 1, self.offset)


class Contents(msgspec.Struct, kw_only=True, gc=False):
    version: str = ""
    op_name: str = ""
    dump_time: int = 0
    dfx_message: str = ""
    attributes: list[tuple[str, str]] = []
    tensors: list[Tensor] = []
    """Inputs, outputs, buffers, workspaces: the order of the payloads."""
    problem: str | None = None


_decode_batch = msgspec.msgpack.Decoder(list[Contents | str]).decode


def read_containers(paths: Sequence[str]) -> list[Contents | str]:
    """For each path its header, or the reason why it has none."""
    results = _decode_batch(_core.read_containers(paths))
    for path, contents in zip(paths, results, strict=True):
        for tensor in () if isinstance(contents, str) else contents.tensors:
            tensor.path = path
    return results


def write_container(path: str, contents: Contents, payloads: Sequence[Any]) -> None:
    """`payloads` are the buffers of the tensors that have data, in order."""
    write_file(path, _core.encode_container(msgspec.msgpack.encode(contents)), *payloads, is_dump=True)
