"""The header of a `.safetensors` file. The core reads the elements."""

from __future__ import annotations

import math

import msgspec

from gedump.errors import FormatError
from gedump.formats.recognition import MAX_SAFETENSORS_HEADER
from gedump.records.dtypes import dtype_named
from gedump.records.tensor import Layout, Tensor, check_shape
from gedump.storage.file import Span
from gedump.translation import tr

_DTYPES = {
    "F64": "DOUBLE",
    "F32": "FLOAT",
    "F16": "FLOAT16",
    "C64": "COMPLEX64",
    "F8_E5M2": "FLOAT8_E5M2",
    "F8_E4M3": "FLOAT8_E4M3FN",
    "F8_E8M0": "FLOAT8_E8M0",
    **{f"I{bits}": f"INT{bits}" for bits in (8, 16, 32, 64)},
    **{f"U{bits}": f"UINT{bits}" for bits in (8, 16, 32, 64)},
}


class _Entry(msgspec.Struct):
    dtype: str
    shape: tuple[int, ...]
    data_offsets: tuple[int, int]


def read_safetensors(span: Span) -> dict[str, Tensor]:
    """In the order of the file. A tensor past a cut is marked as cut."""
    size, file_size = int.from_bytes(span.read(0, 8), "little"), span.length()
    if size > MAX_SAFETENSORS_HEADER:
        raise FormatError(
            tr(
                "the header's size is {size}, past the limit of {limit}",
                size=size,
                limit=MAX_SAFETENSORS_HEADER,
            )
        )
    try:
        header = msgspec.json.decode(span.read(8, size), type=dict[str, msgspec.Raw])
        header.pop("__metadata__", None)
        entries = {name: msgspec.json.decode(text, type=_Entry) for name, text in header.items()}
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise FormatError(tr("the safetensors header is cut or corrupt: {error}", error=error)) from None
    tensors = {}
    for name, entry in sorted(entries.items(), key=lambda item: item[1].data_offsets):
        check_shape(entry.shape)
        (start, end), dtype = entry.data_offsets, dtype_named(_DTYPES.get(entry.dtype, entry.dtype))
        if not 0 <= start <= end < 1 << 62 or math.prod(entry.shape) * dtype.bits > 8 * (end - start):
            raise FormatError(tr("the shape of {name} does not fit its offsets", name=name))
        tensors[name] = Tensor(
            dtype=dtype.name,
            layout=Layout("ND", entry.shape),
            size=end - start,
            offset=8 + size + start,
            state="intact" if 8 + size + end <= file_size else "cut",
        )
    return tensors
