"""SwiGLU, and quantizing to int8. Values are not rounded here, so that a near tie may go either way."""

from __future__ import annotations

import torch
from torch import Tensor

from gedump.recording.checking.expected import Expected, first_rows
from gedump.recording.checking.limits import decline_unless

INT8, INT32, FLOAT16 = 1, 3, 5
"""torch's numbers for them, as an argument of type `int` gets them."""


def to_int8(values: Tensor, offset: Tensor | None = None) -> Tensor:
    return (values if offset is None else values + offset).clamp(-128, 127)


def per_row_to_int8(values: Tensor) -> tuple[Expected, Expected]:
    """With the scales. A kernel may give a row of zeros any tiny scale."""
    scales = values.abs().amax(-1, keepdim=True) / 127
    return Expected(values / scales, scales == 0), Expected(scales[..., 0], scales[..., 0] == 0)


def group_of_each_row(counts: Tensor, rows: int) -> Tensor:
    """The rows after the last group count as its own."""
    return torch.bucketize(torch.arange(rows), counts.cumsum(0), right=True).clamp(max=len(counts) - 1)


def up_to_row(expected: Expected, count: int) -> Expected:
    beyond = first_rows(expected.values, count).undefined
    return Expected(expected.values, beyond if expected.undefined is None else beyond | expected.undefined)


def swiglu(x: Tensor, dim: int) -> Tensor:
    gate, up = x.chunk(2, dim)
    return gate * gate.sigmoid() * up


def dynamic_quant(
    x: Tensor, *, smooth_scales: Tensor | None, group_index: Tensor | None, dst_type: int | None
) -> tuple[Expected, Expected]:
    decline_unless(dst_type in (None, INT8), "dst_type")
    if smooth_scales is not None and group_index is not None:
        counts = group_index.diff(prepend=group_index.new_zeros(1))
        smooth_scales = smooth_scales[group_of_each_row(counts, x[..., 0].numel())].reshape(x.shape)
    return per_row_to_int8(x if smooth_scales is None else x * smooth_scales)


def dequant_swiglu_quant(
    x: Tensor,
    *,
    weight_scale: Tensor | None,
    activation_scale: Tensor | None,
    bias: Tensor | None,
    quant_scale: Tensor | None,
    quant_offset: Tensor | None,
    group_index: Tensor | None,
    activate_left: bool,
    quant_mode: int,
    dst_type: int | None,
    swiglu_mode: int = 0,
    clamp_limit: float,
    glu_alpha: float,
    glu_bias: float,
) -> tuple[Expected, Expected | None]:
    decline_unless(dst_type in (None, INT8), "dst_type")
    decline_unless(bias is None or not bias.is_floating_point(), "bias")
    decline_unless(swiglu_mode in (0, 1, 2), "swiglu_mode")
    x = x.reshape(-1, x.shape[-1]).double() + (0 if bias is None else bias)
    counts = torch.tensor([len(x)]) if group_index is None else group_index
    groups, used = group_of_each_row(counts, len(x)), int(counts.sum())

    def of_each_row(scale: Tensor | None) -> Tensor | int:
        return 1 if scale is None else scale.reshape(len(counts), -1)[groups]

    x = x * of_each_row(weight_scale) * (1 if activation_scale is None else activation_scale.reshape(-1, 1))
    gate, up = (x[:, 0::2], x[:, 1::2]) if swiglu_mode == 1 else x.chunk(2, -1)[:: 1 if activate_left else -1]
    if swiglu_mode:
        gate, up = gate.clamp(max=clamp_limit), up.clamp(-clamp_limit, clamp_limit) + glu_bias
    y = gate * (gate * (glu_alpha if swiglu_mode else 1)).sigmoid() * up
    if quant_mode == 0:
        offset = None if quant_offset is None else of_each_row(quant_offset)
        return first_rows(to_int8(y / of_each_row(quant_scale), offset), used), None
    values, scales = per_row_to_int8(y * of_each_row(quant_scale))
    return up_to_row(values, used), up_to_row(scales, used)
