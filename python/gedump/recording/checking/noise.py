"""How much an operator's own arithmetic may move each value of its outputs."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import torch

from gedump import _core
from gedump.recording.checking.arguments import Arguments, Slot, is_inexact, tensors_in, with_floats
from gedump.recording.checking.call import Call, Expectations
from gedump.values.tolerance import Rounding, growth_of_a_sum, has_a_cancelling_tail

Sizes = dict[Slot, torch.Tensor]
"""For each float output, a tensor that is broadcast over it. The noise is a share of it."""
_NUDGE = 2.0**-20
_SEED = 0x6765_6475
"""Not a usual one: changes that equal the inputs themselves would all push one way."""
_TRIALS, _TRIALS_FOR_FEW_VALUES, _FEW_VALUES = 2, 8, 64


def _floats(expected: Expectations) -> Iterator[tuple[Slot, torch.Tensor]]:
    return ((slot, item.values) for slot, item in expected.items() if is_inexact(item.values))


def row_rms(values: torch.Tensor, *, beside: torch.Tensor | None = None) -> torch.Tensor:
    """Along the last axis that is longer than 1. It leaves out where `beside` has a mask or a bad value."""
    beside = values if beside is None else beside
    dim = max((at for at, size in enumerate(values.shape) if size > 1), default=None)
    if dim is None:
        return values.abs().nan_to_num(0, 0)
    norm = torch.linalg.vector_norm(values, dim=dim, keepdim=True)
    if not values.is_complex() and not (norm < -_core.MILDEST_MASK).all():
        ordinary = values.double().where(beside.isfinite() & (beside > _core.MILDEST_MASK), 0)
        norm = torch.linalg.vector_norm(ordinary, dim=dim, keepdim=True)
    return norm.nan_to_num(0, 0) / values.shape[dim] ** 0.5


def least_sizes(call: Call, expected: Expectations) -> Sizes:
    """They need no further run of the reference, and most right outputs pass with them alone."""
    if call.operator.rounding is Rounding.NEVER:
        return {}
    return {slot: row_rms(values) for slot, values in _floats(expected)}


def full_sizes(call: Call, arguments: Arguments, expected: Expectations) -> Sizes:
    if call.operator.rounding is not Rounding.IN_A_SUM:
        return sizes_by_movement(call, arguments, expected)
    sizes = _with_least(call, expected, _sums_of_terms(call, arguments))
    for slot, values in _floats(expected):
        sizes[slot] += values.abs().nan_to_num_(0, 0).mul_(growth_of_a_sum(_terms(call, values)))
    return sizes


def _terms(call: Call, output: torch.Tensor) -> int:
    """About how many are added for each value."""
    tensors = tensors_in(call.arguments)
    if call.operator.base == "cumsum" and tensors[0].dim():
        return int(tensors[0].shape[call.value("dim")])
    return int(max(tensor.numel() for tensor in tensors) // max(1, output.numel()))


def sizes_by_movement(call: Call, arguments: Arguments, expected: Expectations) -> Sizes:
    """From how far each value moves if the inputs change a little."""
    if call.operator.rounding is Rounding.NEVER:
        return {}
    if not call.operator.is_pointwise:
        return _with_least(call, expected, _movement_at_random(call, arguments, expected))
    sizes = {slot: values.abs().nan_to_num(0, 0) for slot, values in _floats(expected)}
    for name in (name for name, value in arguments.items() if any(map(is_inexact, tensors_in(value)))):
        nudged = arguments | {name: with_floats(arguments[name], lambda tensor: tensor * (1 + _NUDGE))}
        for slot, movement in _movement(call, nudged, expected):
            sizes[slot] += movement
    if has_a_cancelling_tail(call.operator.base):
        for slot in sizes:
            sizes[slot] += _size_of_tail(arguments, slot)
    return _with_least(call, expected, sizes)


def _with_least(call: Call, expected: Expectations, sizes: Sizes) -> Sizes:
    return {slot: least + sizes.get(slot, 0) for slot, least in least_sizes(call, expected).items()}


def _sums_of_terms(call: Call, arguments: Arguments) -> Sizes:
    weights = {name: abs(arguments[name]) for name in ("alpha", "beta") if name in arguments}
    sums = call.expect(with_floats(arguments, lambda tensor: tensor.abs().to(tensor.dtype)) | weights)
    return {slot: values.abs().nan_to_num_(0, 0) for slot, values in _floats(sums)}


def _movement(call: Call, nudged: Arguments, expected: Expectations) -> Iterator[tuple[Slot, torch.Tensor]]:
    for slot, values in _floats(call.expect(nudged)):
        if values.shape == expected[slot].values.shape:
            yield slot, (values - expected[slot].values).abs().nan_to_num_(0, 0).div_(_NUDGE)


def _movement_at_random(call: Call, arguments: Arguments, expected: Expectations) -> Sizes:
    """A value may stay in place by chance, so it also gets the movement of its row."""
    generator = torch.Generator().manual_seed(_SEED)  # The job's own generator must not advance.

    def nudge(tensor: torch.Tensor) -> torch.Tensor:
        change = torch.randn(tensor.shape, generator=generator, dtype=torch.float32)
        return torch.addcmul(tensor, tensor.nan_to_num(0, 0, 0), change, value=_NUDGE)

    sizes: Sizes = {}
    is_small = any(0 < values.numel() < _FEW_VALUES for _, values in _floats(expected))
    for _ in range(_TRIALS_FOR_FEW_VALUES if is_small else _TRIALS):
        for slot, movement in _movement(call, with_floats(arguments, nudge), expected):
            sizes[slot] = movement.maximum(sizes.get(slot, movement))
    return {slot: size + row_rms(size, beside=expected[slot].values.real) for slot, size in sizes.items()}


def _size_of_tail(arguments: Arguments, slot: Slot) -> Any:
    size: Any = 1
    for name in ("self", "grad_output"):
        if tensors := tensors_in(arguments.get(name)):
            values = tensors[slot.path[0] if len(tensors) > 1 else 0].abs().nan_to_num(0, 0)
            size = size * (1 + values if name == "self" else values)
    return size
