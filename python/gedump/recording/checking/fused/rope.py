"""Rotary position embeddings."""

from __future__ import annotations

import torch
from torch import Tensor

from gedump.recording.checking.limits import decline_unless


def rotary_mul(
    x: Tensor, r1: Tensor, r2: Tensor, rotary_mode: str = "half", rotate: Tensor | None = None
) -> Tensor:
    decline_unless(rotary_mode in ("half", "interleave"), "rotary_mode")
    if rotate is not None:
        turned = x @ rotate
    elif rotary_mode == "half":
        first, second = x.chunk(2, -1)
        turned = torch.cat([-second, first], -1)
    else:
        turned = torch.stack([-x[..., 1::2], x[..., 0::2]], -1).flatten(-2)
    return x * r1 + turned * r2


def apply_rotary_pos_emb(
    query: Tensor, key: Tensor, cos: Tensor, sin: Tensor, layout: str, rotary_mode: str = "half"
) -> tuple[Tensor, Tensor]:
    """`cos` and `sin` have the same layout, with one head, so they are simply broadcast."""
    for x in query, key:
        x.copy_(rotary_mul(x, cos, sin, rotary_mode))
    return query, key


def interleave_rope(x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    return rotary_mul(torch.cat([x[..., 0::2], x[..., 1::2]], -1), cos, sin, "half")
