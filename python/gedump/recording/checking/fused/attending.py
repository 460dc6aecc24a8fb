"""The attention of one sequence, whose tensors are [heads, tokens, width], and its masks and layouts."""

from __future__ import annotations

from itertools import pairwise
from typing import NamedTuple

import torch
from torch import Tensor

from gedump.recording.checking.limits import MAX_VALUES, NotChecked, decline_unless

_SCORES_AT_ONCE = 1 << 22


class Attended(NamedTuple):
    values: Tensor
    highest: Tensor
    """Each row's highest score. It is -Inf in a row that sees no key, whose results are undefined."""
    total: Tensor
    """Of exp(score - highest)."""


def attend(
    query: Tensor, key: Tensor, value: Tensor, scale: float, hidden: Tensor | None, bias: Tensor | None = None
) -> Attended:
    (heads, rows, _), columns = query.shape, key.shape[1]
    if not rows or not columns:
        nothing = query.new_zeros(heads, rows, 1)
        return Attended(nothing.expand(-1, -1, value.shape[-1]), nothing - torch.inf, nothing)
    parts, step = [], max(1, _SCORES_AT_ONCE // (heads * columns))
    for some in (slice(start, start + step) for start in range(0, rows, step)):
        # The heads of one group share a key.
        scores = (query[:, some].reshape(len(key), -1, query.shape[-1]) @ key.mT).reshape(heads, -1, columns)
        if bias is not None:
            scores = scores + bias.expand(heads, rows, columns)[:, some]
        scores = scores * scale
        if hidden is not None:
            scores = scores.masked_fill(hidden.expand(heads, rows, columns)[:, some], -torch.inf)
        highest = scores.amax(-1, keepdim=True)
        weights = (scores - highest).exp()
        total = weights.sum(-1, keepdim=True)
        values = (weights.reshape(len(key), -1, columns) @ value).reshape(heads, -1, value.shape[-1])
        parts.append((values / total, highest, total))
    return Attended(*(torch.cat(items, 1) for items in zip(*parts, strict=True)))


class Masking(NamedTuple):
    mask: Tensor | None
    sparse_mode: int
    before: int
    after: int

    def hidden(self, sequence: int, rows: int, columns: int) -> Tensor | None:
        """True where a query may not see a key. From mode 2 on, the mask is only a fixed pattern."""
        if self.mask is None:
            return None
        decline_unless(self.sparse_mode in range(5), "sparse_mode")
        if rows * columns > MAX_VALUES:
            raise NotChecked("too_large")
        if self.sparse_mode in (2, 3):
            return _outside_band(rows, columns, (columns - rows) * (self.sparse_mode == 3), rows + columns, 0)
        if self.sparse_mode == 4:
            return _outside_band(rows, columns, columns - rows, self.before, self.after)
        own = self.mask if self.mask.dim() == 2 else of_sequence(self.mask, sequence)
        hidden = own[..., :rows, :columns].bool()
        # A kernel skips the whole tiles outside the band, so the mask must hide all of those places too.
        outside = _outside_band(rows, columns, 0, self.before, self.after)
        decline_unless(self.sparse_mode == 1 or not (outside & ~hidden).any(), "a band that the mask lacks")
        return hidden


def _outside_band(rows: int, columns: int, diagonal: int, before: int, after: int) -> Tensor:
    own, keys = torch.arange(rows)[:, None] + diagonal, torch.arange(columns)
    return (keys > own + after) | (keys < own - before)


def of_sequence(batch: Tensor, sequence: int) -> Tensor:
    return batch[sequence if len(batch) > 1 else 0]


def as_bnsd(tensor: Tensor, layout: str, heads: int) -> Tensor:
    """A view. The tokens of all sequences in TND become one long sequence."""
    if "H" in layout:
        tensor, layout = tensor.unflatten(-1, (heads, -1)), layout.replace("H", "ND")
    if "T" in layout:
        tensor, layout = tensor[None], "B" + layout.replace("T", "S")
    decline_unless(sorted(layout) == sorted("BNSD"), "input_layout")
    return tensor.permute([layout.index(axis) for axis in "BNSD"])


def from_bnsd(tensor: Tensor, layout: str) -> Tensor:
    axes = "B" + layout.replace("T", "S") if "T" in layout else layout.replace("H", "ND")
    tensor = tensor.permute(["BNSD".index(axis) for axis in axes])
    return tensor.flatten(-2) if "H" in layout else tensor[0] if "T" in layout else tensor


def spans(layout: str, lengths: list[int] | None, tensor: Tensor) -> list[tuple[int, slice]]:
    """Each sequence's row and tokens in a BNSD tensor. The lengths of TND are cumulative."""
    if "T" in layout:
        return [(0, slice(start, end)) for start, end in pairwise([0, *(lengths or [])]) if end >= start]
    lengths = list(lengths or [tensor.shape[2]])
    return [(at, slice(0, lengths[at if len(lengths) > 1 else 0])) for at in range(len(tensor))]
