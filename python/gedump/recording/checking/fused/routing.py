"""The choice of experts and of tokens, and the moving of tokens to their experts."""

from __future__ import annotations

import torch
from torch import Tensor

from gedump.recording.checking.expected import Choice, Expected, first_rows
from gedump.recording.checking.fused.quantizing import per_row_to_int8, to_int8, up_to_row
from gedump.recording.checking.limits import decline_unless

_NEAR_TIE_IN_FLOAT32 = 1e-5
_NEAR_THRESHOLD = 2.0**-8
"""A kernel may add up probabilities, and take p from 1, in 16 bits."""


def _slack(x: Tensor) -> float:
    """A kernel may swap scores that are so close, since it may round each twice to the dtype that `x` had."""
    dtypes = (dtype for dtype in (torch.bfloat16, torch.float16) if x.to(dtype).double().equal(x))
    return next((2 * torch.finfo(dtype).eps for dtype in dtypes), _NEAR_TIE_IN_FLOAT32)


def gating_top_k_softmax(x: Tensor, finished: Tensor | None, k: int) -> tuple[Tensor, Expected, Tensor]:
    """A finished row gets an expert that does not exist."""
    scores = x.softmax(-1)
    weights, experts = scores.topk(k)
    if finished is not None:
        experts = experts.masked_fill(finished[..., None], x.shape[-1])
    rows = torch.arange(weights.numel()).reshape(k, -1).T.reshape(weights.shape)
    return weights, Expected(experts, choice=Choice(scores, slack=_slack(x))), rows


def _has_a_near_tie(keys: Tensor, count: int, slack: float) -> Tensor:
    """For each row, whether another choice of its `count` best is as good."""
    best = keys.sort(descending=True).values[:, count - 1 : count + 1]
    return best[:, :-1].isclose(best[:, 1:], slack, 0).any(-1, keepdim=True)


def gating_top_k(
    x: Tensor,
    k: int,
    *,
    bias: Tensor | None,
    k_group: int,
    group_count: int,
    group_select_mode: int,
    norm_type: int,
    out_flag: bool,
    routed_scaling_factor: float,
    eps: float,
) -> tuple[Expected, Expected, Tensor | None]:
    decline_unless(norm_type in (0, 1), "norm_type")
    scores, slack = x.sigmoid() if norm_type else x.softmax(-1), _slack(x)
    groups = (scores if bias is None else scores + bias).unflatten(-1, (group_count, -1))
    ranks = groups.topk(2 if group_select_mode else 1).values.sum(-1)
    is_kept = torch.zeros_like(ranks, dtype=torch.bool).scatter(-1, ranks.topk(k_group).indices, True)
    keys = groups.masked_fill(~is_kept[..., None], -torch.inf).flatten(-2)
    best, experts = keys.topk(min(k + 1, keys.shape[-1]))
    weights, is_open = scores.gather(-1, experts), _has_a_near_tie(ranks, k_group, slack)
    # With a bias, two equally good experts may have different weights.
    is_tied, is_alike = (item[:, :-1].isclose(item[:, 1:], slack, 0) for item in (best, weights))
    swaps = is_tied & ~is_alike
    weights = weights[:, :k] / (weights[:, :k].sum(-1, keepdim=True) + eps if norm_type else 1)
    return (
        Expected(weights * routed_scaling_factor, is_open | swaps.any(-1, keepdim=True)),
        Expected(experts[:, :k], is_open, Choice(keys, slack=slack)),
        scores if out_flag else None,
    )


def init_routing(
    x: Tensor,
    expert_idx: Tensor,
    *,
    scale: Tensor | None,
    offset: Tensor | None,
    active_num: int,
    expert_capacity: int,
    expert_num: int,
    expert_tokens_num_type: int,
    expert_tokens_num_flag: bool,
    quant_mode: int,
    active_expert_range: list[int],
    row_idx_type: int,
) -> tuple[Expected, Expected, Expected | None, Expected | None]:
    """The pairs of a token and an expert outside the active range come last, and are dropped."""
    decline_unless(quant_mode in (-1, 0, 1), "quant_mode")
    experts = expert_idx.flatten().long()
    first, end = active_expert_range or (0, expert_num if expert_num > 0 else int(experts.max()) + 1)
    is_active = (experts >= first) & (experts < end)
    order, used = experts.where(is_active, end).argsort(stable=True), int(is_active.sum())
    places = first_rows(order, used) if row_idx_type else Expected(order.argsort().where(is_active, -1))
    counts = _tokens_per_expert(experts[is_active], first, end, expert_tokens_num_type, expert_num)
    kept = order[:active_num] if active_num > 0 else order
    rows = kept // expert_idx.shape[-1]
    tokens, scales = _quantized(
        x[rows], rows, (experts[kept] - first).clamp(0, end - first - 1), scale, offset, quant_mode
    )
    return (
        up_to_row(tokens, used),
        places,
        counts if expert_tokens_num_flag else None,
        scales and up_to_row(scales, used),
    )


def _tokens_per_expert(experts: Tensor, first: int, end: int, form: int, expert_num: int) -> Expected:
    counts = (experts - first).bincount(minlength=end - first)
    if form != 2:
        return Expected(counts if form else counts.cumsum(0))
    pairs = torch.stack([torch.arange(first, end), counts], -1)[counts > 0]
    return first_rows(torch.cat([pairs, pairs.new_zeros(expert_num - len(pairs), 2)]), len(pairs) + 1)


def _quantized(
    tokens: Tensor,
    rows: Tensor,
    experts: Tensor,
    scale: Tensor | None,
    offset: Tensor | None,
    quant_mode: int,
) -> tuple[Expected, Expected | None]:
    if quant_mode == -1:
        return Expected(tokens), None if scale is None else Expected(scale[rows])
    if quant_mode == 0:
        return Expected(to_int8(tokens * scale, offset)), None
    if scale is not None:
        tokens = tokens * (scale if len(scale) == 1 else scale[experts])
    return per_row_to_int8(tokens)


def token_permute(tokens: Tensor, indices: Tensor, num_out_tokens: int | None) -> tuple[Tensor, Tensor]:
    order = indices.flatten().argsort(stable=True)
    return tokens[order[: num_out_tokens or None] // (indices.numel() // len(tokens))], order.argsort()


def token_unpermute(permuted_tokens: Tensor, sorted_indices: Tensor, probs: Tensor | None) -> Tensor:
    """A token that was dropped adds nothing."""
    padded = torch.cat([permuted_tokens, permuted_tokens.new_zeros(1, permuted_tokens.shape[1])])
    rows = padded[sorted_indices.long().clamp(max=len(permuted_tokens))]
    return rows if probs is None else (rows.reshape(*probs.shape, -1) * probs[..., None]).sum(-2)


def top_k_top_p(logits: Tensor, p: Tensor | None, k: Tensor | None) -> Expected:
    if k is not None:
        lowest = logits.sort(descending=True).values.gather(
            -1, k.long().clamp(1, logits.shape[-1])[:, None] - 1
        )
        logits = logits.masked_fill(logits < lowest, -torch.inf)
    if p is None:
        return Expected(logits)
    # Equal logits may be sorted in any order, so each has a least and a greatest sum up to itself.
    ascending, limit = logits.sort().values.contiguous(), 1 - p[:, None]
    sums = ascending.softmax(-1).cumsum(-1)
    least = sums.gather(-1, torch.searchsorted(ascending, logits.contiguous()))
    greatest = sums.gather(-1, torch.searchsorted(ascending, logits.contiguous(), right=True) - 1)
    is_best = logits == ascending[:, -1:]
    is_only_best = is_best & (is_best.sum(-1, keepdim=True) == 1)
    is_near = (least <= limit * (1 + _NEAR_THRESHOLD)) & (greatest > limit * (1 - _NEAR_THRESHOLD))
    dropped = logits.masked_fill((greatest <= limit) & ~is_only_best, -torch.inf)
    return Expected(dropped, is_near & ~is_only_best & logits.isfinite())
