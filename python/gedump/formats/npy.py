"""The headers of `.npy` files. The core reads and writes the elements."""

from __future__ import annotations

import io
import math
import os
from functools import lru_cache
from tokenize import TokenError
from typing import TYPE_CHECKING, Any

from gedump.errors import FormatError
from gedump.formats.container import Layout, Payload, Role, Tensor
from gedump.formats.dtypes import BY_NUMPY_NAME

if TYPE_CHECKING:
    from numpy.typing import NDArray

_MAX_RANK = 32


@lru_cache(maxsize=1024)
def npy_header(dtype: str, shape: tuple[int, ...]) -> bytes:
    import numpy as np

    header = io.BytesIO()
    fields = {"descr": np.dtype(dtype).str, "fortran_order": False, "shape": shape}
    np.lib.format.write_array_header_1_0(header, fields)
    return header.getvalue()


class _Reordered(Tensor):
    """An array in Fortran order or big-endian, which the core cannot read in place."""

    def _elements(self) -> NDArray[Any]:
        import numpy as np

        array = np.load(self.path)
        return np.ascontiguousarray(array, array.dtype.newbyteorder("<")).reshape(-1).view(np.uint8)

    def _payload(self, paths: list[str]) -> Payload:
        return Payload(self.dtype, self.layout, None, data=self._elements().tobytes())


def read_npy(path: str, role: Role, index: int) -> Tensor:
    """Reads the header alone."""
    from numpy.lib import format as npy

    with open(path, "rb") as file:
        try:
            is_first_version = npy.read_magic(file) == (1, 0)
            read_header = npy.read_array_header_1_0 if is_first_version else npy.read_array_header_2_0
            shape, is_fortran, item = read_header(file)
        except (ValueError, TypeError, SyntaxError, TokenError, RecursionError):
            raise FormatError("not a .npy file: numpy cannot read its header") from None
        offset, file_size = file.tell(), os.fstat(file.fileno()).st_size
    if item.name not in BY_NUMPY_NAME:
        raise FormatError(f"an array of {item} is no tensor; save bfloat16 and the like as float32")
    if len(shape) > _MAX_RANK or not all(0 <= dim < 1 << 48 for dim in shape):
        raise FormatError(f"the shape {list(shape)} is not possible")
    size = math.prod(shape) * item.itemsize
    if offset + size > file_size:
        raise FormatError(f"the file is cut short: it has {file_size - offset} of {size} bytes of data")
    kind = _Reordered if is_fortran or item.byteorder == ">" else Tensor
    dtype, layout = BY_NUMPY_NAME[item.name].name, Layout("ND", shape)
    return kind(role=role, index=index, dtype=dtype, layout=layout, size=size, offset=offset, path=path)
