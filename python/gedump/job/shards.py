"""Puts a tensor together from the parts that the ranks of a device mesh hold."""

from __future__ import annotations

import math
from collections.abc import Sequence
from itertools import chain, islice
from typing import TYPE_CHECKING, Any

from msgspec.structs import asdict, replace

from gedump.formats.cann.slices import Merged
from gedump.job.steps import Step
from gedump.records.dtypes import dtype_named
from gedump.records.splits import Split
from gedump.records.tensor import Assembled, Layout, Stats, Tensor

if TYPE_CHECKING:
    from numpy.typing import NDArray


class _Summed(Assembled, kw_only=True):
    """Its terms are added when it is read."""

    terms: list[Tensor]
    divisor: int

    def elements(self) -> NDArray[Any]:
        total: Any = sum(term.numpy().astype("f8") for term in self.terms)
        rounded: NDArray[Any] = (total / self.divisor).astype(dtype_named(self.dtype).numpy())
        return rounded.reshape(-1).view("u1")


class Shards:
    """Finds the other parts of a tensor among the steps of one run."""

    def __init__(self, steps: Sequence[Step]) -> None:
        self._steps = {(step.where.step, step.where.rank): step for step in steps}
        self._ranks = {step.where.rank for step in steps}

    def whole(self, step: Step, row: int, tensor: Tensor, splits: Sequence[Split]) -> Tensor | None:
        """`None` if a part is missing, or the record does not say how the parts fit."""
        if not splits:
            return tensor
        split, parts = splits[0], []
        ranks = math.prod(len(range(*item.group or (0,))) for item in splits)
        if not split.group or split.kind == "unknown" or not 0 < ranks <= len(self._ranks):
            return None
        name = step[row].op_name
        for rank in range(*split.group):
            other = self._steps.get((step.where.step, rank))
            found = other and _same_tensor(other, row, name, tensor)
            if not other or not found:
                return None
            at, part = found
            # Along the other axes of the mesh, each part has groups of its own.
            inner = part.splits[1 - len(splits) :] if len(splits) > 1 else ()
            parts.append(self.whole(other, at, part, inner))
        known = [part for part in parts if part and part.stats and part.dtype == tensor.dtype]
        if len(known) < len(parts):
            return None
        known[0].splits = tuple(splits)
        return _added(known, split) if split.is_partial else _joined(known, split)


def _same_tensor(step: Step, row: int, name: str, tensor: Tensor) -> tuple[int, Tensor] | None:
    """Ranks mostly make the same calls, so the search begins at the same row."""
    rows = chain(range(row, len(step)), range(min(row, len(step))))
    for at in islice((at for at in rows if step[at].op_name == name), 1):
        for item in step[at].tensors():
            if (item.role, item.index) == (tensor.role, tensor.index):
                return at, item
    return None


def _figures(parts: list[Tensor]) -> list[Stats]:
    return [part.stats for part in parts if part.stats]


def _have_values(parts: list[Tensor]) -> bool:
    return all(part.state == "intact" for part in parts)


def _bad_counts(figures: list[Stats]) -> dict[str, int]:
    return {name: sum(getattr(item, name) for item in figures) for name in ("nan", "pos_inf", "neg_inf")}


def _added(parts: list[Tensor], split: Split) -> Tensor | None:
    """Of the statistics, only the mean follows from those of the terms."""
    if len({part.shape for part in parts}) > 1:
        return None
    figures, divisor = _figures(parts), len(parts) if split.kind == "avg" else 1
    total = sum(item.sum for item in figures) / divisor
    stats = Stats(figures[0].count, math.nan, math.nan, total, math.nan, **_bad_counts(figures))
    whole = replace(parts[0].plain(), stats=stats, checksum="")
    if not _have_values(parts):
        return replace(whole, state="statistics")
    return _Summed(**asdict(whole), terms=parts, divisor=divisor)


def _joined(parts: list[Tensor], split: Split) -> Tensor | None:
    axis, figures = split.axis, _figures(parts)
    if len({(len(part.shape), part.shape[:axis], part.shape[axis + 1 :]) for part in parts}) > 1:
        return None
    placed, end = [], 0
    for part in parts:
        placed.append((part, [end if at == axis else 0 for at in range(len(part.shape))]))
        end += part.shape[axis]
    stats = Stats(
        sum(item.count for item in figures),
        min(item.min for item in figures),
        max(item.max for item in figures),
        sum(item.sum for item in figures),
        sum(item.squares for item in figures),
        **_bad_counts(figures),
    )
    shape = (*parts[0].shape[:axis], end, *parts[0].shape[axis + 1 :])
    size = sum(part.size for part in parts)
    whole = replace(parts[0].plain(), layout=Layout("ND", shape), size=size, stats=stats, checksum="")
    if split.kind == "scattered" or not _have_values(parts):
        return replace(whole, state="statistics")
    return Merged(**asdict(whole), parts=placed)
