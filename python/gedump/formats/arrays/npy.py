"""The headers of `.npy` files. The core reads and writes the elements."""

from __future__ import annotations

import io
import math
from functools import lru_cache
from tokenize import TokenError

from gedump.errors import FormatError
from gedump.records.dtypes import BY_NUMPY_NAME
from gedump.records.tensor import Layout, Tensor, check_shape
from gedump.storage.file import Span
from gedump.translation import tr


@lru_cache(maxsize=1024)
def npy_header(dtype: str, shape: tuple[int, ...]) -> bytes:
    import numpy as np

    header = io.BytesIO()
    fields = {"descr": np.dtype(dtype).str, "fortran_order": False, "shape": shape}
    np.lib.format.write_array_header_1_0(header, fields)
    return header.getvalue()


def read_npy(span: Span) -> Tensor:
    """Reads the header alone."""
    from numpy.lib import format as npy

    with span.open() as file:
        try:
            is_first_version = npy.read_magic(file) == (1, 0)
            read_header = npy.read_array_header_1_0 if is_first_version else npy.read_array_header_2_0
            shape, is_fortran, item = read_header(file)
        except (ValueError, TypeError, SyntaxError, TokenError, RecursionError):
            raise FormatError(tr("not a .npy file: numpy cannot read its header")) from None
        offset, file_size = file.tell(), span.length()
    if item.name not in BY_NUMPY_NAME:
        raise FormatError(
            tr("an array of {item} is no tensor; save bfloat16 and the like as float32", item=item)
        )
    check_shape(shape)
    size = math.prod(shape) * item.itemsize
    if offset + size > file_size:
        raise FormatError(
            tr(
                "the file is cut short: it has {found} of {size} bytes of data",
                found=file_size - offset,
                size=size,
            )
        )
    return Tensor(
        dtype=BY_NUMPY_NAME[item.name].name,
        layout=Layout("ND", shape),
        size=size,
        offset=offset,
        is_fortran=is_fortran,
        is_big_endian=item.byteorder == ">",
    )
