"""CANN's data types and formats, by the names that follow `DT_` and `FORMAT_`."""

from __future__ import annotations

from functools import cache
from typing import TYPE_CHECKING, Any

import msgspec

from gedump import _core
from gedump.errors import ArgumentError
from gedump.translation import tr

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
    def is_complex(self) -> bool:
        return self.in_npy.startswith("complex")

    @property
    def is_float(self) -> bool:
        return self.is_complex or self.in_npy.startswith("float")

    def fits(self, count: int, size: int) -> bool:
        """Whether `count` elements fill `size` bytes. Allocators round up to 32 bytes."""
        needed = count * self.bits // 8
        return self.bits > 0 and size in (needed, -(-needed // 32) * 32)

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
_ABBREVIATIONS = {"fp16": "float16", "half": "float16", "fp32": "float32", "fp64": "float64", "long": "int64"}


@cache
def dtype_named(name: str) -> Dtype:
    """A type that we have never heard of is raw bytes."""
    return DTYPES.get(name) or Dtype(0, name, 0, "uint8", "uint8")


def dtype_called(text: str) -> Dtype | None:
    """By CANN's name, numpy's, PyTorch's or a usual abbreviation."""
    text = text.strip().lower().removeprefix("dt_").removeprefix("torch.").removeprefix("np.")
    text = _ABBREVIATIONS.get(text, text)
    return BY_NUMPY_NAME.get(text) or DTYPES.get(text.upper())


def dtype_name(number: int) -> str:
    return _NAMES.get(number) or f"UNKNOWN_{number}"


def format_name(packed: int) -> str:
    """The higher bits may hold a sub-format."""
    number = packed & 0xFF
    return _core.FORMATS[number] if number < len(_core.FORMATS) else f"UNKNOWN_{number}"


def format_called(text: str) -> str:
    """A format's name or "origin", in any case."""
    for name in ("origin", *_core.FORMATS):
        if name.lower() == text.lower():
            return name
    raise ArgumentError(
        tr("unknown format {text!r}; use origin, ND, NCHW, NHWC, HWCN or another of CANN's", text=text)
    )
