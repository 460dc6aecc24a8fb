"""Writes to caches, and reads of paged ones."""

from __future__ import annotations

import torch
from torch import Tensor

from gedump.recording.checking.expected import Expected
from gedump.recording.checking.limits import decline_unless


def _last_of_several(target: Tensor, places: tuple[Tensor, ...]) -> Tensor:
    """Where several values go to one place, any of them may stay."""
    counts = torch.zeros(target.shape[: len(places)], dtype=torch.int32)
    counts.index_put_(places, torch.ones((), dtype=torch.int32), accumulate=True)
    return (counts > 1).reshape(*counts.shape, *[1] * (target.dim() - len(places)))


def scatter_nd_update(target: Tensor, indices: Tensor, updates: Tensor) -> Expected:
    places = indices.long().unbind(-1)
    target[places] = updates.reshape(target[places].shape)
    return Expected(target, _last_of_several(target, places))


def scatter_pa_kv_cache(
    key: Tensor,
    value: Tensor,
    key_cache: Tensor,
    value_cache: Tensor,
    slot_mapping: Tensor,
    *,
    cache_mode: str | None = "PA_NZ",
) -> list[Expected]:
    """A token whose slot is negative is padding."""
    decline_unless(cache_mode in (None, "Norm", "PA_NZ"), "cache_mode")
    slots, results = slot_mapping[slot_mapping >= 0].long(), []
    for tokens, cache in (key, key_cache), (value, value_cache):
        # A tiled block is [tiles, rows, width], and a plain one is [rows, heads, width].
        by_rows = cache.transpose(1, 2) if cache_mode == "PA_NZ" else cache
        places = slots // by_rows.shape[1], slots % by_rows.shape[1]
        by_rows[places] = tokens[slot_mapping >= 0].reshape(-1, *by_rows.shape[2:])
        undefined = _last_of_several(by_rows, places)
        results.append(Expected(cache, undefined.transpose(1, 2) if cache_mode == "PA_NZ" else undefined))
    return results


def paged_tokens(cache: Tensor, blocks: Tensor, count: int) -> Tensor:
    """From a cache of [blocks, rows, heads, width] to [heads, count, width]."""
    used = blocks[: -(-count // cache.shape[1])].long()
    return cache[used].flatten(0, 1)[:count].transpose(0, 1)
