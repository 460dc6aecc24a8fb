"""A call on disk: `call.json` describes it, and `tensors.bin` holds the bytes of its tensors."""

from __future__ import annotations

import os
from typing import Annotated, Any, BinaryIO, Literal, TypeAlias

import msgspec
import torch

from gedump.errors import FormatError
from gedump.formats.record_file import CALL_FILE, TENSORS_FILE
from gedump.recording.checking.arguments import Arguments, dtype_name, mapped
from gedump.recording.checking.call import Home, whole_storage
from gedump.recording.pytorch.host import host_bytes
from gedump.storage.writing import naming

_ALIGNMENT = 16
_MAX_DESCRIPTION = 16 << 20
_Name: TypeAlias = Annotated[str, msgspec.Meta(pattern=r"\A[A-Za-z_][A-Za-z0-9_]*\Z")]
_Size: TypeAlias = Annotated[int, msgspec.Meta(ge=0, lt=1 << 48)]


class Memory(msgspec.Struct, frozen=True):
    """A stretch of `tensors.bin`."""

    dtype: _Name
    start: _Size
    count: _Size


class View(msgspec.Struct, tag=True):
    memory: Memory
    dtype: _Name
    shape: list[_Size]
    strides: list[_Size]
    offset: _Size


class Number(msgspec.Struct, tag=True):
    """A float or a complex number. JSON has no infinity."""

    text: str

    def value(self) -> float | complex:
        return complex(self.text) if "j" in self.text else float(self.text)


class Constant(msgspec.Struct, tag=True):
    """A dtype, a layout or a memory format, by its name in `torch`."""

    name: _Name


class Device(msgspec.Struct, tag=True):
    name: str


Item: TypeAlias = View | Number | Constant | Device | bool | int | str | None


class SavedCall(msgspec.Struct, kw_only=True):
    format: Literal[1] = 1
    operator: tuple[_Name, _Name, _Name]
    """Its namespace, its name and its overload."""
    device: str
    arguments: dict[str, Item | list[Item]]
    homes: dict[str, Home]
    reference: str = ""
    """The name of its reference."""


class TensorWriter:
    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self._memories: dict[int, Memory] = {}

    def add(self, values: torch.Tensor) -> Memory:
        values = values.contiguous()
        self._file.write(bytes(-self._file.tell() % _ALIGNMENT))
        memory = Memory(dtype_name(values.dtype), self._file.tell(), values.numel())
        if values.numel():
            self._file.write(host_bytes(values))
        return memory

    def describe(self, arguments: Arguments) -> dict[str, Any]:
        return dict(mapped(arguments, self._item))

    def _item(self, value: Any) -> Item:
        if isinstance(value, torch.Tensor):
            if (key := value.untyped_storage()._cdata) not in self._memories:
                self._memories[key] = self.add(whole_storage(value, value.dtype))
            geometry = list(value.shape), list(value.stride()), value.storage_offset()
            return View(self._memories[key], dtype_name(value.dtype), *geometry)
        if isinstance(value, float | complex):
            return Number(repr(complex(value) if isinstance(value, complex) else float(value)))
        if isinstance(value, torch.dtype | torch.layout | torch.memory_format):
            return Constant(dtype_name(value))
        if isinstance(value, torch.device):
            return Device(str(value))
        if value is None or isinstance(value, int | str | Device):
            return value
        raise ValueError(f"an argument of type {type(value).__name__} cannot be saved")


def write_description(folder: str, saved: SavedCall) -> None:
    with open(os.path.join(folder, CALL_FILE), "wb") as file:
        file.write(msgspec.json.encode(saved))


def _constant(name: str) -> Any:
    if not isinstance(value := vars(torch).get(name), torch.dtype | torch.layout | torch.memory_format):
        raise FormatError(f"torch has no dtype {name}")
    return value


def read_call(folder: str) -> tuple[SavedCall, Arguments]:
    """The tensors are on the host."""
    with naming(path := os.path.join(folder, CALL_FILE)), open(path, "rb") as file:
        try:
            saved = msgspec.json.decode(file.read(_MAX_DESCRIPTION), type=SavedCall)
        except msgspec.DecodeError as error:
            raise FormatError(f"this is no saved call: {error}") from None
    with naming(path := os.path.join(folder, TENSORS_FILE)), open(path, "rb") as file:
        try:
            return saved, mapped(saved.arguments, _Loader(file).value_of)
        except (RuntimeError, TypeError, ValueError) as error:
            raise FormatError(f"it does not fit {CALL_FILE}: {error}") from None


class _Loader:
    def __init__(self, file: BinaryIO) -> None:
        self._file, self._unread = file, os.fstat(file.fileno()).st_size
        self._memories: dict[Memory, torch.Tensor] = {}

    def _memory(self, memory: Memory) -> torch.Tensor:
        if memory not in self._memories:
            dtype = _constant(memory.dtype)
            self._unread -= memory.count * dtype.itemsize
            if self._unread < 0:
                raise ValueError("the file is too short")
            values = self._memories[memory] = torch.empty(memory.count, dtype=dtype)
            self._file.seek(memory.start)
            if memory.count and self._file.readinto(host_bytes(values)) < values.nbytes:  # type: ignore[attr-defined]
                raise ValueError("the file is too short")
        return self._memories[memory]

    def value_of(self, item: Item) -> Any:
        if isinstance(item, View):
            memory = whole_storage(self._memory(item.memory), _constant(item.dtype))
            return memory.as_strided(item.shape, item.strides, item.offset)
        if isinstance(item, Number):
            return item.value()
        if isinstance(item, Constant):
            return _constant(item.name)
        return item  # A device stays a name, since only the process that runs the call knows its type.
