"""The arguments and the results of an operator, by name."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import torch
from numpy.typing import NDArray

Arguments: TypeAlias = dict[str, Any]


class Slot(NamedTuple):
    """Where an output is."""

    argument: str
    """Empty for the result."""
    path: tuple[int, ...] = ()


def slots_in(value: Any, slot: Slot) -> Iterator[tuple[Slot, Any]]:
    if isinstance(value, list | tuple):
        for at, item in enumerate(value):
            yield from slots_in(item, Slot(slot.argument, (*slot.path, at)))
    else:
        yield slot, value


def tensors_in(value: Any) -> list[torch.Tensor]:
    if isinstance(value, torch.Tensor):
        return [value]
    if isinstance(value, dict):
        value = list(value.values())
    return (
        [tensor for item in value for tensor in tensors_in(item)] if isinstance(value, list | tuple) else []
    )


def count_values(value: Any) -> int:
    return sum(tensor.numel() for tensor in tensors_in(value))


def mapped(value: Any, change: Callable[[Any], Any]) -> Any:
    """`change` gets everything but dicts, lists and tuples."""
    if isinstance(value, dict):
        return {name: mapped(item, change) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [mapped(item, change) for item in value]
    return change(value)


def with_tensors(value: Any, change: Callable[[torch.Tensor], Any]) -> Any:
    return mapped(value, lambda item: change(item) if isinstance(item, torch.Tensor) else item)


def is_inexact(value: Any) -> bool:
    return isinstance(value, torch.Tensor) and (value.is_floating_point() or value.is_complex())


def with_floats(value: Any, change: Callable[[torch.Tensor], Any]) -> Any:
    return mapped(value, lambda item: change(item) if is_inexact(item) else item)


def bytes_of(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.reshape(-1).contiguous().view(torch.uint8)


def as_array(tensor: torch.Tensor) -> NDArray[Any]:
    """After `numpy()`, the job could no longer resize that memory, as FSDP does."""
    return np.from_dlpack(tensor.detach())


def dtype_name(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


def widened(arguments: Arguments, dtype: torch.dtype | None) -> Arguments:
    """For the CPU, with all floats in `dtype`. An argument such as `dtype=` would narrow them again."""

    def widen(value: Any) -> Any:
        if isinstance(value, torch.device):
            return torch.device("cpu")
        own = value.dtype if isinstance(value, torch.Tensor) else value
        if dtype is None or not isinstance(own, torch.dtype) or not (own.is_floating_point or own.is_complex):
            return value
        wide = dtype.to_complex() if own.is_complex else dtype
        return wide if value is own else value.to(wide)

    # The CPU has neither.
    off = {name: False for name in ("half_to_float", "pin_memory") if arguments.get(name)}
    return dict(mapped(arguments, widen)) | off
