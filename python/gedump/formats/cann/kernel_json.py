"""The `.json` file that describes a compiled kernel."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import msgspec

from gedump.errors import FormatError
from gedump.formats.folders import where_of
from gedump.formats.reader import Request
from gedump.records.base import KernelInfo
from gedump.records.dtypes import dtype_called
from gedump.records.where import Moment
from gedump.storage.file import File

_MAX_SIZE = 16 << 20


class _Parameter(msgspec.Struct):
    dtype: str = ""


class _Support(msgspec.Struct):
    # An optional parameter is null, and a list of tensors is a list.
    inputs: list[_Parameter | list[_Parameter] | None] = []
    outputs: list[_Parameter | list[_Parameter] | None] = []


class _Workspace(msgspec.Struct):
    num: int = 0


class _Kernel(msgspec.Struct, rename="camel"):
    kernel_name: str
    op_para_size: int | None = None
    support_info: _Support = msgspec.field(default_factory=_Support)
    workspace: _Workspace | None = None


def _dtypes(parameters: list[_Parameter | list[_Parameter] | None]) -> list[str]:
    flat = [item for entry in parameters if entry for item in (entry if isinstance(entry, list) else [entry])]
    return [dtype.name if (dtype := dtype_called(item.dtype)) else "UNDEFINED" for item in flat]


def read_files(files: Sequence[File], request: Request) -> Iterator[KernelInfo]:
    """One that cannot be read costs only a hint, since it holds no evidence of a failure."""
    for file in files:
        try:
            kernel = msgspec.json.decode(file.text(_MAX_SIZE), type=_Kernel)
        except (OSError, FormatError, msgspec.DecodeError, RecursionError):
            continue
        yield KernelInfo(
            file,
            where_of(file.folder, device_only=True),
            Moment(),
            name=kernel.kernel_name,
            inputs=_dtypes(kernel.support_info.inputs),
            outputs=_dtypes(kernel.support_info.outputs),
            workspaces=kernel.workspace.num if kernel.workspace else 0,
            tiling_size=kernel.op_para_size,
        )
