"""The tensors of a `.pt` file, which is a zip archive. Its pickle is only decoded, and never run."""

from __future__ import annotations

import math
import struct
from contextlib import suppress
from functools import lru_cache

import msgspec

from gedump import _core
from gedump.errors import FormatError
from gedump.records.dtypes import BY_NUMPY_NAME, dtype_named
from gedump.records.tensor import Layout, Tensor, check_shape
from gedump.storage.archives import open_zip, uncompressed_member
from gedump.storage.batch import call_core, checked
from gedump.storage.file import Span
from gedump.storage.spool import Spool
from gedump.translation import tr

_STORAGES = {
    "Float": "float32",
    "Double": "float64",
    "Half": "float16",
    "Long": "int64",
    "Int": "int32",
    "Short": "int16",
    "Char": "int8",
    "Byte": "uint8",
    "ComplexFloat": "complex64",
    "ComplexDouble": "complex128",
}
_MAX_REPEATED = 1 << 24
"""A stride of 0 lets a tiny file claim a huge tensor."""


class _Saved(msgspec.Struct):
    name: str
    dtype: str
    storage: str
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]


class _Contents(msgspec.Struct):
    tensors: list[_Saved]
    skipped: list[str]


@lru_cache(maxsize=256)
def dtype_of_torch(name: str) -> str:
    """From a name such as "torch.bfloat16", "HalfStorage" or MindSpore's "BFloat16"."""
    bare = name.rpartition(".")[2].removesuffix("Storage")
    known = BY_NUMPY_NAME.get(_STORAGES.get(bare, bare.lower()))
    return known.name if known else "UNDEFINED"


def _members(span: Span, spool: Spool) -> dict[str, Span]:
    """By the name below the top folder."""
    with span.open() as stream:
        archive = open_zip(span, stream, spool)
    members = None
    if archive:
        stored = (entry for entry in archive.infolist() if not entry.compress_type)
        with suppress(struct.error):
            members = {entry.filename.partition("/")[2]: uncompressed_member(span, entry) for entry in stored}
    if members is None:
        raise FormatError(tr("not a whole .pt file in the zip form that torch.save writes"))
    if "data.pkl" not in members or ("byteorder" in members and members["byteorder"].read(0, 6) != b"little"):
        raise FormatError(tr("not a .pt file with an uncompressed, little-endian data.pkl"))
    return members


def read_torch_file(span: Span, path: str, spool: Spool) -> tuple[dict[str, Tensor], str | None]:
    """Its tensors, and what was skipped. A lone tensor has the empty name."""
    members = _members(span, spool)
    contents = checked(call_core(_core.read_saved_tensors, [members["data.pkl"]], _Contents)[0])
    skipped = dict.fromkeys(contents.skipped, tr("gedump does not read this kind of tensor"))
    spool.allowance.grant_for(span)
    tensors = {}
    for saved in contents.tensors:
        try:
            tensors[saved.name] = _tensor(saved, members, path, spool)
        except FormatError as error:
            skipped[saved.name] = str(error)
    in_place = (
        tensor.size for tensor in tensors.values() if tensor.span and tensor.span.source == span.source
    )
    spool.allowance.spend_on_parts(span, sum(in_place))
    if skipped:
        name, reason = next(iter(skipped.items()))
        if not tensors:
            raise FormatError(reason)
        others = tr(" and {count} more", count=len(skipped) - 1) if len(skipped) > 1 else ""
        return tensors, tr("skipped {name}{others}: {reason}", name=name, others=others, reason=reason)
    used = {f"data/{saved.storage}" for saved in contents.tensors}
    if any(name.startswith("data/") and name not in used for name in members):
        return tensors, tr(
            "skipped tensors inside objects or deep nests; save a state_dict to have them read"
        )
    return tensors, None


def _tensor(saved: _Saved, members: dict[str, Span], path: str, spool: Spool) -> Tensor:
    check_shape(saved.shape)
    dtype, storage = dtype_named(dtype_of_torch(saved.dtype)), members.get(f"data/{saved.storage}")
    if dtype.bits < 8 or storage is None:
        raise FormatError(tr("a tensor of {dtype} has no storage that can be read", dtype=saved.dtype))
    values = _in_order(saved, storage, dtype.bits // 8, spool)
    return Tensor(
        dtype=dtype.name, layout=Layout("ND", saved.shape), size=values.length(), path=path, span=values
    )


def _in_order(saved: _Saved, storage: Span, item_size: int, spool: Spool) -> Span:
    shape, strides, count = saved.shape, saved.strides, math.prod(saved.shape)
    if len(shape) != len(strides) or min(saved.offset, *strides, 0) < 0:
        raise FormatError(tr("a tensor's strides do not fit its shape"))
    reach = count and 1 + sum((size - 1) * stride for size, stride in zip(shape, strides, strict=True))
    if (saved.offset + reach) * item_size > storage.length() or count > max(reach, _MAX_REPEATED):
        raise FormatError(tr("a tensor is larger than its storage"))
    if not count or all(
        size == 1 or strides[at] == math.prod(shape[at + 1 :]) for at, size in enumerate(shape)
    ):
        return storage.part(saved.offset * item_size, count * item_size)
    import numpy as np

    # The whole stretch is read, however few values the tensor takes from it.
    spool.allowance.spend(max(reach - count, 0) * item_size)
    spool.allowance.check(count * item_size)
    stored, start = storage.read(saved.offset * item_size, reach * item_size), spool.end
    steps = [stride * item_size * (size > 1) for size, stride in zip(shape, strides, strict=True)]
    spool.append([np.ndarray(shape, f"V{item_size}", stored, strides=steps).tobytes()])
    return spool.since(start)
