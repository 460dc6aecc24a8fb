"""FFTS+ slices: one operator, split across threads that each write a file."""

from __future__ import annotations

import math
import re
from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated, Any, TypeAlias

import msgspec
from msgspec.structs import asdict, replace

from gedump import _core
from gedump.errors import ArgumentError, FormatError
from gedump.formats.names import Name
from gedump.records.base import Execution, JoinedExecution, Part
from gedump.records.dtypes import dtype_named
from gedump.records.tensor import Assembled, Layout, Tensor, stats_of
from gedump.translation import N_, tr

if TYPE_CHECKING:
    from numpy.typing import NDArray

_Index: TypeAlias = Annotated[int, msgspec.Meta(ge=0, le=1 << 48)]
_MAX_UNPADDED = 1 << 24
"""Elements in a whole tensor, at which the numbering in `unpadded` takes about 200 MB."""
_MANUAL_SUFFIX = re.compile(r"_lxslice([0-9]{1,9})$")


class _Range(msgspec.Struct):
    lower: _Index
    higher: _Index


class _Info(msgspec.Struct):
    slice_instance_num: Annotated[int, msgspec.Meta(ge=0, le=65536)] = 1
    automatic: int = msgspec.field(default=0, name="threadMode")
    cuts: list[list[int]] | None = msgspec.field(default=None, name="outputCutList")
    input_tensor_slice: list[list[list[_Range]]] | None = None
    output_tensor_slice: list[list[list[_Range]]] | None = None


def _parse(text: str) -> _Info:
    try:
        return msgspec.json.decode(text, type=_Info)
    except (msgspec.DecodeError, RecursionError) as error:
        raise FormatError(tr("the slice description is corrupt: {error}", error=error)) from None


def whole_name(op_name: str) -> str:
    return _MANUAL_SUFFIX.sub("", op_name)


def slice_of(text: str, op_name: str, name: Name) -> Part:
    """The place of a file among its operator's slices. `text` is the value of the slice attribute."""
    manual = _MANUAL_SUFFIX.search(op_name)
    index = int(manual[1]) if manual else name.thread_id or 0
    return Part(whole_name(op_name), index, _parse(text).slice_instance_num, text)


def missing_slices(parts: Sequence[Part]) -> str | None:
    count, found = parts[0].count, {part.index for part in parts}
    if len(found) >= count:
        return None
    missing = [str(index) for index in range(count) if index not in found]
    one = N_("{operator} has {found} of its {count} slices: slice {missing} is missing")
    several = N_("{operator} has {found} of its {count} slices: slices {missing} are missing")
    message = one if len(missing) == 1 else several
    return tr(
        message, operator=parts[0].operator, found=len(found), count=count, missing=", ".join(missing[:8])
    )


def _ranges(info: _Info, thread: int, tensor: Tensor) -> list[_Range] | None:
    tables = {"input": info.input_tensor_slice, "output": info.output_tensor_slice}
    table = tables.get(tensor.role) if info.automatic else None
    if not table or thread >= len(table) or tensor.index >= len(table[thread]):
        return None
    ranges, bits = table[thread][tensor.index], dtype_named(tensor.dtype).bits
    if not bits or len(ranges) != len(tensor.shape) or tensor.state not in ("intact", "slice"):
        return None
    inside = all(axis.lower <= axis.higher <= dim for axis, dim in zip(ranges, tensor.shape, strict=True))
    fits = math.prod(axis.higher - axis.lower for axis in ranges) * bits <= tensor.size * 8
    return ranges if inside and fits else None


def leave_out_padding(tensors: Sequence[Tensor], part: Part) -> None:
    """The core scans a slice whole. Only one that looks bad is worth finding the padding of."""
    for tensor in tensors:
        if tensor.padding_unknown and (real := unpadded(tensor, part.slicing, part.index)) is not None:
            tensor.stats, tensor.padding_unknown = stats_of(real, tensor.dtype), False


def with_own_shapes(tensors: Sequence[Tensor], text: str, thread: int) -> list[Tensor]:
    """In automatic mode a header states the whole tensor's shape, not the slice's."""
    info = _parse(text)

    def own(tensor: Tensor) -> Tensor:
        ranges = _ranges(info, thread, tensor)
        shape = tuple(axis.higher - axis.lower for axis in ranges) if ranges else tensor.shape
        if shape == tensor.shape:
            return tensor
        return replace(tensor, layout=Layout(tensor.format, shape), state="intact")

    return [own(tensor) for tensor in tensors]


def unpadded(stated: Tensor, text: str, thread: int) -> NDArray[Any] | None:
    """The bytes of a tiled slice's real elements, or `None` if the file does not show which those are."""
    import numpy as np

    ranges, bits = _ranges(_parse(text), thread, stated), dtype_named(stated.dtype).bits
    if not ranges or bits < 8 or math.prod(stated.shape) > _MAX_UNPADDED:
        return None
    # The slice's elements are numbered from 1, and those that reach the origin layout are real.
    numbers = np.zeros(stated.shape, np.uint32)
    part = numbers[tuple(slice(axis.lower, axis.higher) for axis in ranges)]
    part[...] = np.arange(1, part.size + 1, dtype=np.uint32).reshape(part.shape)
    layout = msgspec.msgpack.encode(stated.layout)
    try:
        moved, _ = _core.rearrange(numbers.reshape(-1).view(np.uint8), 4, layout, "origin", stated.dtype)
    except ArgumentError:
        return None
    reached = moved.view(np.uint32)
    elements = stated.read(part.size * bits // 8).reshape(part.size, bits // 8)
    real: NDArray[Any] = elements[reached[reached > 0] - 1].reshape(-1)
    return real


class Merged(Assembled, kw_only=True):
    """A tensor that is put together from its slices when it is read."""

    parts: list[tuple[Tensor, list[int]]]
    """Each slice, and the index of its first element."""

    def elements(self) -> NDArray[Any]:
        import numpy as np

        item = np.dtype(f"V{math.ceil(dtype_named(self.dtype).bits / 8)}")
        whole = np.zeros(self.shape, item)
        for part, corner in self.parts:
            where = tuple(slice(start, start + dim) for start, dim in zip(corner, part.shape, strict=True))
            whole[where] = part.elements().view(item).reshape(part.shape)
        return whole.reshape(-1).view(np.uint8)


def merge(text: str, slices: dict[int, Sequence[Tensor]]) -> list[Tensor]:
    """The inputs and outputs that can be made whole. `slices` has each thread's, as their headers say."""
    info = _parse(text)
    by_place: dict[tuple[str, int], list[tuple[Tensor, Tensor, list[_Range] | None]]] = {}
    for thread, tensors in sorted(slices.items()):
        for stated, own in zip(tensors, with_own_shapes(tensors, text, thread), strict=True):
            if stated.role in ("input", "output"):
                by_place.setdefault((own.role, own.index), []).append(
                    (stated, own, _ranges(info, thread, stated))
                )
    merged = []
    for members in by_place.values():
        first, parts = members[0][0], [own for _, own, _ in members]
        kinds = {(part.state, part.dtype, len(part.shape)) for part in parts}
        if len(parts) < len(slices) or kinds != {("intact", first.dtype, len(first.shape))}:
            continue
        if info.automatic:
            whole = _placed(first, parts, [ranges for _, _, ranges in members])
        else:
            whole = _concatenated(parts, info.cuts or []) if first.role == "output" else None
        if whole:
            merged.append(whole)
    return merged


def whole_tensors(execution: Execution) -> tuple[list[Tensor], str | None]:
    """The inputs and outputs of one execution with its slices merged, and why some could not be."""
    slices = (
        [(part.part, part) for part in execution.parts if part.part]
        if isinstance(execution, JoinedExecution)
        else []
    )
    if not slices or not slices[0][0].slicing:
        return execution.tensors(), None
    places, first = [place for place, _ in slices], slices[0][1]
    if missing := missing_slices(places):
        return [], missing
    tensors = merge(places[0].slicing, {place.index: part.tensors() for place, part in slices})
    outputs = [sum(tensor.role == "output" for tensor in side) for side in (tensors, first.tensors())]
    if outputs[0] < outputs[1]:
        return tensors, tr("the slices of {op_name} do not fit together", op_name=execution.op_name)
    return tensors, None


def _merged(first: Tensor, layout: Layout, parts: list[tuple[Tensor, list[int]]]) -> Merged:
    return replace(Merged(**asdict(first), parts=parts), layout=layout, state="intact", stats=None)


def _placed(first: Tensor, parts: list[Tensor], ranges: list[list[_Range] | None]) -> Tensor | None:
    if parts[0].shape == first.shape:
        return parts[0]  # Every thread read all of it.
    corners = [[axis.lower for axis in axes or ()] for axes in ranges]
    ends = [[axis.higher for axis in axes or ()] for axes in ranges]
    distinct = {tuple(corner): math.prod(part.shape) for corner, part in zip(corners, parts, strict=True)}
    if not all(ranges) or sum(distinct.values()) < math.prod(first.shape):
        return None
    if tuple(map(max, zip(*ends, strict=True))) != first.shape:
        return None
    return _merged(first, first.layout, list(zip(parts, corners, strict=True)))


def _concatenated(parts: list[Tensor], cuts: list[list[int]]) -> Tensor | None:
    first = parts[0]
    axes = [axis for axis, cut in enumerate(cuts[first.index] if first.index < len(cuts) else ()) if cut != 1]
    if not axes:
        return first
    axis = axes[0]
    others = {part.shape[:axis] + part.shape[axis + 1 :] for part in parts}
    if axis >= len(first.shape) or len(others) > 1 or not dtype_named(first.dtype).bits:
        return None
    placed, end = [], 0
    for part in parts:
        placed.append((part, [end if at == axis else 0 for at in range(len(first.shape))]))
        end += part.shape[axis]
    shape = (*first.shape[:axis], end, *first.shape[axis + 1 :])
    return _merged(first, Layout(first.format, shape), placed)
