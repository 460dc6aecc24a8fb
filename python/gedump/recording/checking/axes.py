"""The axes along which a call can be cut into smaller calls."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import torch

from gedump.recording.checking.arguments import Arguments, count_values, tensors_in, with_tensors
from gedump.recording.checking.call import Call, Outputs
from gedump.recording.checking.operators import Operator

_ALL_AXES = "mnopqrstuvwxyz"
_PRODUCT = {"": "abcij", "out": "abcij", "bias": "abcij"}
_TWO_FACTORS = _PRODUCT | {"self": "abcik", "mat2": "abckj", "other": "abckj"}
_ADDED = _PRODUCT | {"self": "abcij", "mat1": "ik", "mat2": "kj", "batch1": "cik", "batch2": "ckj"}
_AXES = {
    **dict.fromkeys(["mm", "bmm", "matmul"], _TWO_FACTORS),
    **dict.fromkeys(["addmm", "baddbmm"], _ADDED),
    "linear": _PRODUCT | {"input": "abcik", "weight": "jk"},
    "npu_quant_matmul": _PRODUCT
    | {"x1": "abcik", "x2": "abckj", "scale": "j", "offset": "j", "pertoken_scale": "i"},
}
"""Each tensor's axes, counted from its last. The sum over k is never cut."""
_COPIES = ("_to_copy", "to", "copy", "contiguous", "fill", "zero")
_VALUES_OF_A_TILE = 1 << 21
_SHORTEST_TILE = 1024
"""Each tile of a product reads the other factor again."""


def axes_of(operator: Operator, given: Arguments) -> dict[str, str] | None:
    if operator.base.startswith("_foreach_"):
        return None
    if operator.is_pointwise or operator.base in _COPIES:
        return dict.fromkeys(["", *given], _ALL_AXES)
    axes = _AXES.get(operator.base)
    if axes and operator.base == "matmul" and min(given["self"].dim(), given["other"].dim()) < 2:
        return None
    return axes


def labelled(tensor: torch.Tensor, axes: str) -> list[tuple[int, str, int]]:
    """Without the axes that are broadcast."""
    found = [(-at, axes[-at], tensor.shape[-at]) for at in range(1, min(tensor.dim(), len(axes)) + 1)]
    return [item for item in found if item[2] > 1]


def sizes_of(axes: dict[str, str], given: Arguments) -> dict[str, int]:
    tensors = [(name, tensor) for name in axes for tensor in tensors_in(given.get(name))]
    return {label: size for name, tensor in tensors for _, label, size in labelled(tensor, axes[name])}


def cut(value: Any, axes: str, ranges: dict[str, slice]) -> Any:
    def narrow(tensor: torch.Tensor) -> torch.Tensor:
        index = [slice(None)] * tensor.dim()
        for dim, label, _ in labelled(tensor, axes):
            index[dim] = ranges.get(label, slice(None))
        return tensor[tuple(index)]

    return with_tensors(value, narrow)


def tiles_of(call: Call, outputs: Outputs) -> Iterator[tuple[Call, Outputs]]:
    """Together they are the whole call. Their wide copies fit in the processor's cache."""
    axes = axes_of(call.operator, call.arguments) or {}
    sizes = sizes_of(axes, call.arguments)
    length, label = max(((size, label) for label, size in sizes.items() if label != "k"), default=(1, ""))
    step = max(_SHORTEST_TILE, length * _VALUES_OF_A_TILE // max(1, count_values([call.arguments, outputs])))
    if step >= length:
        yield call, outputs
        return
    for start in range(0, length, step):
        # The last tile of an output that is too long then has the wrong size.
        ranges = {label: slice(start, start + step if start + step < length else None)}
        arguments = {name: cut(value, axes.get(name, ""), ranges) for name, value in call.arguments.items()}
        yield (
            replace(call, arguments=arguments),
            {slot: cut(item, axes[""], ranges) for slot, item in outputs.items()},
        )
