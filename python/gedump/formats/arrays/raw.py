"""Files of bare elements, which the user or the name describes."""

from __future__ import annotations

import math
import re

from gedump.errors import ArgumentError, FormatError
from gedump.records.dtypes import dtype_called, dtype_named
from gedump.records.tensor import Layout, Tensor, check_shape
from gedump.storage.file import Span
from gedump.translation import N_, tr

HINT = N_("for raw values, give --dtype and --shape")


def parse_dtype(dtype: object) -> str | None:
    """From a name, or a dtype of numpy or PyTorch."""
    if dtype is None:
        return None
    found = dtype_called(getattr(dtype, "__name__", str(dtype)))
    if not found or found.bits < 8:
        raise ArgumentError(
            tr("unknown dtype {dtype!r}; use float32, float16, bfloat16, int64 or the like", dtype=dtype)
        )
    return found.name


def parse_shape(shape: str | tuple[int, ...] | list[int] | None) -> tuple[int, ...] | None:
    """From "1,3,224", "1x3x224" or "(1, 3, 224)". One axis may be -1."""
    if isinstance(shape, str):
        if not re.fullmatch(
            r"[(\[]?\s*(-1|\d{1,14})(\s*[,xX\u00d7\uff0c*\s]\s*(-1|\d{1,14}))*,?\s*[)\]]?", shape
        ):
            raise ArgumentError(tr("{shape!r} is not a shape such as 1,3,224,224", shape=shape))
        shape = [int(dim) for dim in re.findall(r"-?\d+", shape)]
    if shape is not None and (list(shape).count(-1) > 1 or any(dim < -1 for dim in shape)):
        raise ArgumentError(tr("only one axis of a shape may be -1, and no other negative"))
    return None if shape is None else tuple(shape)


def read_raw(span: Span, dtype: str | None, shape: tuple[int, ...] | None) -> Tensor:
    if dtype is None:
        raise FormatError(tr("not a kind of file that gedump knows{hint}", hint=f"; {tr(HINT)}"))
    size, item_size = span.length(), dtype_named(dtype).bits // 8
    given = (-1,) if shape is None else shape
    rest = size // (item_size * max(1, abs(math.prod(given))))
    shape = tuple(rest if dim == -1 else dim for dim in given)
    check_shape(shape)
    if math.prod(shape) * item_size != size:
        raise FormatError(
            tr("its {size} bytes are not {dtype} of shape {given}", size=size, dtype=dtype, given=list(given))
        )
    return Tensor(dtype=dtype, layout=Layout("ND", shape), size=size)
