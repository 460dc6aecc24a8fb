"""Products of matrices: in groups, transposed, and quantized."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from gedump.recording.checking.expected import Expected, first_rows
from gedump.recording.checking.fused.quantizing import FLOAT16, INT8, INT32, to_int8
from gedump.recording.checking.limits import MAX_MULTIPLICATIONS, NotChecked, decline_unless

_BITS_OF_A_PACKED_SCALE = -1 << 13
_PLACE_OF_A_PACKED_OFFSET = 37


def _times(x: Tensor, weight: Tensor) -> Tensor:
    """float64 holds the sums of int8 exactly."""
    decline_unless(all(item.dtype in (torch.float64, torch.int8) for item in (x, weight)), "packed integers")
    if x.numel() * weight.shape[-1] > MAX_MULTIPLICATIONS:
        raise NotChecked("too_large")
    return x.double() @ weight.double()


def _unpacked(scale: Tensor) -> tuple[Tensor, Tensor]:
    """An int64 holds the first 19 bits of a float32 scale, and a signed offset of 9 bits."""
    bits = scale.view(torch.int64)
    offset = ((bits >> _PLACE_OF_A_PACKED_OFFSET) + 256) % 512 - 256
    return (bits.int() & _BITS_OF_A_PACKED_SCALE).view(torch.float32).double(), offset


def _scaled(product: Tensor, scale: Tensor | None, per_token: Tensor | None, bias: Tensor | None) -> Tensor:
    """An integer bias is added before the scales, and a float bias after them."""
    if bias is not None and not bias.is_floating_point():
        product, bias = product + bias, None
    if scale is not None:
        decline_unless(scale.numel() in (1, product.shape[-1]), "scales for groups of channels")
        scale, offset = (scale, 0) if scale.is_floating_point() else _unpacked(scale)
        product = product * scale + offset
    if per_token is not None:
        product = product * per_token.reshape(-1, 1)
    return product if bias is None else product + bias


def _dequantized(weight: Tensor, scale: Tensor, offset: Tensor | None, rows_in_a_group: int = 0) -> Tensor:
    decline_unless(weight.dtype == torch.int8, "packed integers")
    groups = torch.arange(len(weight)) // (rows_in_a_group or len(weight))

    def of_each_row(values: Tensor) -> Tensor:
        return values.reshape(int(groups[-1]) + 1, -1)[groups]

    return (weight + (0 if offset is None else of_each_row(offset))) * of_each_row(scale)


def quant_matmul(
    x1: Tensor,
    x2: Tensor,
    scale: Tensor,
    *,
    offset: Tensor | None,
    pertoken_scale: Tensor | None,
    bias: Tensor | None,
    output_dtype: int | None,
) -> Tensor:
    decline_unless(x1.dtype == x2.dtype == torch.int8, "another dtype than int8")
    if output_dtype == INT32:
        return _scaled(_times(x1, x2), None, None, bias).long()
    if scale.is_floating_point() and pertoken_scale is None and output_dtype in (None, INT8, FLOAT16):
        # torch_npu packs the scale and the offset first.
        scale = _unpacked(scale.float().view(torch.int32).long())[0]
        offset = None if offset is None else offset.round().clamp(-256, 255)
    y = _scaled(_times(x1, x2), scale, pertoken_scale, bias) + (0 if offset is None else offset)
    return to_int8(y) if output_dtype in (None, INT8) else y


def weight_quant_batchmatmul(
    x: Tensor,
    weight: Tensor,
    antiquant_scale: Tensor,
    antiquant_offset: Tensor | None,
    *,
    quant_scale: Tensor | None,
    quant_offset: Tensor | None,
    bias: Tensor | None,
    antiquant_group_size: int,
    inner_precise: int,
) -> Tensor:
    y = _times(x, _dequantized(weight, antiquant_scale, antiquant_offset, antiquant_group_size))
    y = y + (0 if bias is None else bias)
    return y if quant_scale is None else to_int8(_scaled(y, quant_scale, None, None), quant_offset)


def transpose_batchmatmul(
    x: Tensor,
    weight: Tensor,
    *,
    bias: Tensor | None,
    perm_x1: list[int] | None,
    perm_x2: list[int] | None,
    perm_y: list[int] | None,
    batch_split_factor: int | None,
) -> Tensor:
    y = _times(x.permute(perm_x1 or [0, 1, 2]), weight.permute(perm_x2 or [0, 1, 2]))
    y = (y + (0 if bias is None else bias)).permute(perm_y or [1, 0, 2])
    return y.reshape(len(y), batch_split_factor, -1).transpose(0, 1) if (batch_split_factor or 1) > 1 else y


def _groups(group_list: Any, group_list_type: int | None) -> list[tuple[int, slice]]:
    """The number of each group, and its rows."""
    listed = torch.as_tensor(group_list)
    numbers = listed[:, 0].tolist() if group_list_type == 2 else range(len(listed))
    ends = listed if not group_list_type else listed.reshape(len(listed), -1)[:, -1].cumsum(0)
    return list(zip(numbers, map(slice, [0, *ends.tolist()], ends.tolist()), strict=False))


def grouped_matmul(
    x: list[Tensor],
    weight: list[Tensor],
    *,
    bias: list[Tensor] | None,
    scale: list[Tensor] | None,
    antiquant_scale: list[Tensor] | None,
    antiquant_offset: list[Tensor] | None,
    per_token_scale: list[Tensor] | None,
    group_list: Any,
    split_item: int | None,
    group_type: int | None,
    group_list_type: int | None,
    output_dtype: int | None,
    tuning_config: list[int] | None,
) -> list[Any]:
    is_stacked = len(weight) == 1 and weight[0].dim() == 3

    def own(tensors: list[Tensor] | None, group: int) -> Tensor | None:
        return None if not tensors else tensors[0][group] if is_stacked else tensors[group]

    def product(group: int, rows: Tensor, per_token: Tensor | None) -> Tensor:
        matrix = weight[0][group] if is_stacked else weight[group]
        if (factors := own(antiquant_scale, group)) is not None:
            rows_in_a_group = len(matrix) // len(factors) if factors.dim() == 2 else 0
            matrix = _dequantized(matrix, factors, own(antiquant_offset, group), rows_in_a_group)
        y = _scaled(
            _times(rows, matrix),
            None if output_dtype == INT32 else own(scale, group),
            per_token,
            own(bias, group),
        )
        return (
            to_int8(y) if output_dtype == INT8 or (output_dtype is None and rows.dtype == torch.int8) else y
        )

    if group_type == 2:
        decline_unless(len(x) == len(weight) == 1 and not (bias or scale), "group_type")
        return [
            torch.stack([_times(x[0][:, k], weight[0][k]) for _, k in _groups(group_list, group_list_type)])
        ]
    if len(x) > 1 or group_list is None:
        parts = [
            product(at, rows, per_token_scale[at] if per_token_scale else None) for at, rows in enumerate(x)
        ]
    else:
        parts = [
            product(group, x[0][rows], per_token_scale[0][rows] if per_token_scale else None)
            for group, rows in _groups(group_list, group_list_type)
        ]
    return [_in_one_tensor(parts, sum(map(len, x)))] if split_item in (2, 3) else parts


def _in_one_tensor(parts: list[Tensor], rows: int) -> Expected:
    used = sum(map(len, parts))
    return first_rows(torch.cat([*parts, parts[0].new_zeros(rows - used, parts[0].shape[1])]), used)


def matmul_backward(grad: Tensor, x: Tensor, other: Tensor, mask: list[bool]) -> list[Tensor | None]:
    """A vector counts as a row on the left, and as a column on the right."""
    left, right = x[None] if x.dim() == 1 else x, other[:, None] if other.dim() == 1 else other
    if right.dim() == 2:
        left = left.reshape(-1, left.shape[-1])
    grad = grad.reshape(
        *torch.broadcast_shapes(left.shape[:-2], right.shape[:-2]), left.shape[-2], right.shape[-1]
    )
    return [
        _times(grad, right.mT).sum_to_size(left.shape).reshape(x.shape) if mask[0] else None,
        _times(left.mT, grad).sum_to_size(right.shape).reshape(other.shape) if mask[1] else None,
    ]
