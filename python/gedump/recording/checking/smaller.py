"""Smaller forms of a call's arguments. Many are no valid call, which only a trial can show."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from itertools import combinations, product
from typing import Any

import torch

from gedump.recording.checking.arguments import Arguments, mapped, tensors_in, with_tensors

Layout = Callable[[Arguments], Arguments]
Axis = tuple[int, int]
"""The identity of a tensor, and one of its axes."""
_MARGIN = 64
"""The values that stay on each side of a view, for a kernel that reads or writes beyond it."""
_FILLER = 3
_MAX_AXES_TO_COMBINE = 6
_LONGEST_AXIS_NUMBER = 8


def contiguous(arguments: Arguments) -> Arguments:
    return dict(with_tensors(arguments, lambda tensor: tensor.clone(memory_format=torch.contiguous_format)))


def compact(arguments: Arguments) -> Arguments:
    """Each tensor keeps the order of its strides and a gap where it had one, in little memory."""
    return dict(with_tensors(arguments, _compact))


def _compact(tensor: torch.Tensor) -> torch.Tensor:
    strides, old_end, new_end = [0] * tensor.dim(), 1, 1
    for stride, dim in sorted((stride, dim) for dim, stride in enumerate(tensor.stride()) if stride):
        strides[dim] = new_end + (stride > old_end)
        old_end, new_end = stride * tensor.shape[dim], strides[dim] * tensor.shape[dim]
    offset = tensor.storage_offset() and _MARGIN + tensor.storage_offset() % _MARGIN
    memory = torch.full([offset + new_end + _MARGIN], _FILLER).to(tensor.dtype)
    once = [size if stride else min(size, 1) for size, stride in zip(tensor.shape, strides, strict=True)]
    memory.as_strided(once, strides, offset).copy_(tensor[tuple(map(slice, once))])
    return memory.as_strided(tensor.shape, strides, offset)


def shorter_lengths(length: int) -> list[int]:
    """The boldest first. One more than a power of two is the shortest that still has a tail."""
    steps = [length - (length >> shift) for shift in range(1, length.bit_length())]
    with_a_tail = [(1 << shift) + 1 for shift in range(length.bit_length())][-3:]
    return sorted({item for item in (1, *steps, *with_a_tail) if item < length})


def lengths_in(arguments: Arguments) -> list[int]:
    return sorted(
        {size for tensor in tensors_in(arguments) for size in tensor.shape if size > 1}, reverse=True
    )


def shortened(arguments: Arguments, length: int, *, all_together: bool) -> Iterator[Arguments]:
    """Axes of one length mostly belong together. Afterwards, those that only happen to be equal are tried."""
    axes = [
        (id(item), dim)
        for item in tensors_in(arguments)
        for dim, size in enumerate(item.shape)
        if size == length
    ]
    groups = [tuple(axes)]
    if not all_together:
        sizes = range(1, len(axes)) if len(axes) <= _MAX_AXES_TO_COMBINE else ()
        groups = [group for size in sizes for group in combinations(axes, size)]
        groups = [group for group in groups if _keeps_equal_shapes(tensors_in(arguments), group)]
    for group, new in product(groups, shorter_lengths(length)):
        for start in 0, length - new:
            yield _cut(arguments, group, length, slice(start, start + new), all_together)


def _keeps_equal_shapes(tensors: list[torch.Tensor], axes: tuple[Axis, ...]) -> bool:
    """Not every kernel checks that keys and values agree. Two matrices may be the factors of a product."""
    return all(
        ((id(first), dim) in axes) == ((id(second), dim) in axes)
        for first, second in combinations(tensors, 2)
        if first.shape == second.shape and first.dim() != 2
        for dim in range(first.dim())
    )


def _cut(
    arguments: Arguments, axes: tuple[Axis, ...], length: int, kept: slice, all_together: bool
) -> Arguments:
    new = kept.stop - kept.start

    def cut(value: Any) -> Any:
        if not isinstance(value, torch.Tensor):
            is_the_length = type(value) is int and value == length > _LONGEST_AXIS_NUMBER
            return new if is_the_length and all_together else value
        part = value[tuple(kept if (id(value), dim) in axes else slice(None) for dim in range(value.dim()))]
        may_index = value.dtype in (torch.int32, torch.int64) and length not in value.shape
        return part % new if may_index and part.numel() and new <= part.max() < length else part

    return dict(mapped(arguments, cut))
