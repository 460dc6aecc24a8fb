"""CANN's data types, by the names that follow `DT_`."""

from __future__ import annotations

from functools import cache
from typing import TYPE_CHECKING, Any

import msgspec

from gedump import _core

if TYPE_CHECKING:
    import numpy as np


class Dtype(msgspec.Struct, frozen=True):
    number: int
    """In dump files. Graphs and host APIs use `ge_number`."""
    name: str
    bits: int
    """0 where the encoding is not established."""
    in_memory: str
    in_npy: str

    @property
    def is_float(self) -> bool:
        return any(part in self.name for part in ("FLOAT", "BF16", "DOUBLE", "COMPLEX"))

    @property
    def ge_number(self) -> int:
        if self.name in _GE_FIRST:
            return _GE_FIRST[self.name]
        return self.number + 1 if self.number >= _GE_FIRST["UNDEFINED"] else self.number

    def numpy(self) -> np.dtype[Any]:
        import ml_dtypes
        import numpy as np

        return np.dtype(getattr(ml_dtypes, self.in_memory, self.in_memory))


# The two numberings agree from 13 to 27, and GE's is one higher after that.
_GE_FIRST = {
    "FLOAT": 0,
    "FLOAT16": 1,
    "INT8": 2,
    "INT32": 3,
    "UINT8": 4,
    "INT16": 6,
    "UINT16": 7,
    "UINT32": 8,
    "INT64": 9,
    "UINT64": 10,
    "DOUBLE": 11,
    "BOOL": 12,
    "UNDEFINED": 28,
}
DTYPES = {dtype.name: dtype for dtype in msgspec.msgpack.decode(_core.DTYPES, type=list[Dtype])}
BY_NUMBER = {dtype.number: dtype for dtype in DTYPES.values()}
BY_GE_NUMBER = {dtype.ge_number: dtype for dtype in DTYPES.values()}
# Several types share a numpy type; the first is the plain one.
BY_NUMPY_NAME = {dtype.in_memory: dtype for dtype in reversed(DTYPES.values()) if dtype.bits}


@cache
def dtype_named(name: str) -> Dtype:
    """A type that we have never heard of is raw bytes."""
    return DTYPES.get(name) or Dtype(0, name, 0, "uint8", "uint8")
