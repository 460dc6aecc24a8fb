"""Fused attention, for training and for inference."""

from __future__ import annotations

from collections.abc import Iterable

import torch
from torch import Tensor

from gedump.recording.checking.expected import Expected
from gedump.recording.checking.fused.attending import (
    Attended,
    Masking,
    as_bnsd,
    attend,
    from_bnsd,
    of_sequence,
    spans,
)
from gedump.recording.checking.fused.caches import paged_tokens
from gedump.recording.checking.limits import NotChecked, decline_unless

_COPIES_OF_A_STATISTIC = 8


def _joined(query: Tensor, width: int, sequences: Iterable[tuple[tuple[int, slice], Attended]]) -> Attended:
    """In BNSD. Tokens that belong to no sequence are undefined."""
    zeros = query.new_zeros(*query.shape[:3], 1)
    whole = Attended(query.new_zeros(*query.shape[:3], width), zeros - torch.inf, zeros)
    for (row, tokens), attended in sequences:
        for target, part in zip(whole, attended, strict=True):
            target[row, :, tokens] = part
    return whole


def _in_layout(values: Tensor, attended: Attended, layout: str) -> Expected:
    return Expected(
        from_bnsd(values, layout), from_bnsd(attended.highest.isneginf().expand_as(values), layout)
    )


def fusion_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    *,
    head_num: int,
    input_layout: str,
    pse: Tensor | None,
    atten_mask: Tensor | None,
    scale: float,
    keep_prob: float,
    pre_tockens: int,
    next_tockens: int,
    actual_seq_qlen: list[int] | None,
    actual_seq_kvlen: list[int] | None,
    sparse_mode: int,
    softmax_layout: str,
    inner_precise: int,
    gen_mask_parallel: bool,
    sync: bool,
) -> list[Expected]:
    if keep_prob < 1:
        raise NotChecked("random")
    layout, masking = input_layout.upper(), Masking(atten_mask, sparse_mode, pre_tockens, next_tockens)
    q = as_bnsd(query, layout, head_num)
    k, v = (as_bnsd(item, layout, key.shape[-1] // q.shape[-1]) for item in (key, value))
    is_packed = layout == "TND"
    decline_unless(pse is None or (not is_packed and pse.shape[-2] in (1, q.shape[2])), "a compressed pse")

    def sequence(at: int, own: tuple[int, slice], keys: tuple[int, slice]) -> Attended:
        q1, k1, v1 = q[own[0], :, own[1]], k[keys[0], :, keys[1]], v[keys[0], :, keys[1]]
        bias = None if pse is None else of_sequence(pse, at)
        return attend(q1, k1, v1, scale, masking.hidden(at, q1.shape[1], k1.shape[1]), bias)

    lengths = (actual_seq_qlen, actual_seq_kvlen) if is_packed else (None, None)
    pairs = enumerate(zip(spans(layout, lengths[0], q), spans(layout, lengths[1], k), strict=False))
    whole = _joined(q, v.shape[-1], ((own, sequence(at, own, keys)) for at, (own, keys) in pairs))
    outputs = [_in_layout(whole.values, whole, layout)]
    # By default, the statistics of TND lie in an order that their shape does not show.
    for statistic in whole[1:] if not is_packed or softmax_layout == "TND" else ():
        copies = statistic.expand(-1, -1, -1, _COPIES_OF_A_STATISTIC)
        outputs.append(_in_layout(copies, whole, "TND" if is_packed else "BNSD"))
    return outputs


def _by_rows(cache: Tensor, heads: int, block_size: int) -> Tensor:
    """As [blocks, rows, heads, width]."""
    if cache.dim() == 3:
        return cache.unflatten(-1, (heads, -1))
    decline_unless(cache.dim() == 4 and cache.shape[1:3] == (heads, block_size), "the layout of the cache")
    return cache.transpose(1, 2)


def fused_infer_attention_score(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    *,
    atten_mask: Tensor | None,
    actual_seq_lengths: list[int] | None,
    actual_seq_lengths_kv: list[int] | None,
    block_table: Tensor | None,
    query_rope: Tensor | None,
    key_rope: Tensor | None,
    num_heads: int,
    scale: float,
    pre_tokens: int,
    next_tokens: int,
    input_layout: str,
    num_key_value_heads: int,
    sparse_mode: int,
    block_size: int,
    softmax_lse_flag: bool,
    inner_precise: int,
) -> tuple[Expected, Expected | None]:
    decline_unless(query.is_floating_point() and key.is_floating_point(), "quantized attention")
    layout, out_layout = input_layout.partition("_")[0], input_layout.rpartition("_")[2]
    q = torch.cat([as_bnsd(item, layout, num_heads) for item in (query, query_rope) if item is not None], -1)
    masking = Masking(atten_mask, sparse_mode, pre_tokens, next_tokens)
    if q.shape[2] == 1 and "T" not in layout and query_rope is None:
        # The kernel for decoding knows neither sparse modes nor the lengths of queries.
        decline_unless(atten_mask is None or atten_mask.shape[:-1].numel() in (1, len(q)), "atten_mask")
        mask = None if atten_mask is None else atten_mask.reshape(-1, 1, atten_mask.shape[-1])
        masking, actual_seq_lengths = Masking(mask, 1, 0, 0), None
    sources = [key, *([] if key_rope is None else [key_rope]), value]
    heads = num_key_value_heads or num_heads
    keys = [_keys(item, layout, heads, actual_seq_lengths_kv, block_table, block_size) for item in sources]
    sequences = []
    for at, (own, *k, v) in enumerate(zip(spans(layout, actual_seq_lengths, q), *keys, strict=False)):
        q1 = q[own[0], :, own[1]]
        sequences.append(
            (own, attend(q1, torch.cat(k, -1), v, scale, masking.hidden(at, q1.shape[1], v.shape[1])))
        )
    whole = _joined(q, sequences[0][1].values.shape[-1], sequences)
    log_sum = _in_layout(whole.highest + whole.total.log(), whole, "TND" if "T" in layout else "BNSD")
    return _in_layout(whole.values, whole, out_layout), log_sum if softmax_lse_flag else None


def _keys(
    tensor: Tensor,
    layout: str,
    heads: int,
    lengths: list[int] | None,
    block_table: Tensor | None,
    block_size: int,
) -> Iterable[Tensor]:
    """Those of each sequence. The lengths of paged keys are never cumulative."""
    if block_table is None:
        tensor = as_bnsd(tensor, layout, heads)
        return (tensor[row, :, tokens] for row, tokens in spans(layout, lengths, tensor))
    cache, lengths = _by_rows(tensor, heads, block_size), list(lengths or [])
    counts = lengths * len(block_table) if len(lengths) == 1 else lengths
    return (paged_tokens(cache, blocks, count) for blocks, count in zip(block_table, counts, strict=False))


def paged_attention(
    query: Tensor,
    key_cache: Tensor,
    value_cache: Tensor,
    *,
    num_kv_heads: int,
    num_heads: int,
    scale_value: float,
    block_table: Tensor,
    context_lens: Tensor,
) -> Expected:
    decline_unless(key_cache.is_floating_point() and key_cache.shape[2] == num_kv_heads, "key_cache")
    q, sequences = query.reshape(len(query), num_heads, 1, -1), []
    for at, count in enumerate(context_lens.tolist()):
        k, v = (paged_tokens(cache, block_table[at], count) for cache in (key_cache, value_cache))
        sequences.append(((at, slice(0, 1)), attend(q[at], k, v, scale_value, None)))
    whole = _joined(q, value_cache.shape[-1], sequences)
    return _in_layout(whole.values, whole, "BSND")
