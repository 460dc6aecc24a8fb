"""CANN's data types and formats, by the names that follow `DT_` and `FORMAT_`."""

from __future__ import annotations

from functools import cache
from typing import TYPE_CHECKING, Any

import msgspec

from gedump import _core

if TYPE_CHECKING:
    import numpy as np


class Dtype(msgspec.Struct, frozen=True):
    number: int
    """In dump files; graphs number them differently."""
    name: str
    bits: int
    """0 where the encoding is not established."""
    in_memory: str
    in_npy: str

    @property
    def is_float(self) -> bool:
        return any(part in self.name for part in ("FLOAT", "BF16", "DOUBLE", "COMPLEX"))

    def numpy(self) -> np.dtype[Any]:
        return _numpy_dtype(self.in_memory)


@cache
def _numpy_dtype(name: str) -> np.dtype[Any]:
    import ml_dtypes
    import numpy as np

    return np.dtype(getattr(ml_dtypes, name, name))


DTYPES = {dtype.name: dtype for dtype in msgspec.msgpack.decode(_core.DTYPES, type=list[Dtype])}
_NAMES = {dtype.number: dtype.name for dtype in DTYPES.values()}
# Several types share a numpy type; the first is the plain one.
BY_NUMPY_NAME = {dtype.in_memory: dtype for dtype in reversed(DTYPES.values()) if dtype.bits}


@cache
def dtype_named(name: str) -> Dtype:
    """A type that we have never heard of is raw bytes."""
    return DTYPES.get(name) or Dtype(0, name, 0, "uint8", "uint8")


def dtype_name(number: int) -> str:
    return _NAMES.get(number) or f"UNKNOWN_{number}"


def format_name(packed: int) -> str:
    """The higher bits may hold a sub-format."""
    number = packed & 0xFF
    return _core.FORMATS[number] if number < len(_core.FORMATS) else f"UNKNOWN_{number}"
