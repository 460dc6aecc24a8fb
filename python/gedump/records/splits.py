"""How a tensor is divided among ranks."""

from __future__ import annotations

from typing import Any, Literal, TypeAlias

import msgspec

Group: TypeAlias = tuple[int, int, int]
"""Ranks, as the arguments of `range`."""


class Split(msgspec.Struct, frozen=True, gc=False):
    """One axis of a device mesh, along which the ranks hold different parts."""

    kind: Literal["shard", "scattered", "sum", "avg", "unknown"]
    """Shards follow each other along `axis`. Scattered ones do so in an order that is not known."""
    axis: int = 0
    group: Group | None = None
    """`None` if the record does not give it."""

    @property
    def is_partial(self) -> bool:
        return self.kind not in ("shard", "scattered")


def groups_in(mesh: Any, rank: int | None) -> list[Group | None]:
    """For each axis of a mesh, which is nested lists of ranks, the ranks in line with `rank`."""
    import numpy as np

    ranks = np.array(mesh, np.int64)
    groups: list[Group | None] = []
    for place in np.argwhere(ranks == rank)[:1].tolist():
        for axis in range(ranks.ndim):
            line = ranks[(*place[:axis], slice(None), *place[axis + 1 :])].tolist()
            step = (line[-1] - line[0]) // max(1, len(line) - 1) or 1
            group = line[0], line[-1] + step, step
            groups.append(group if list(range(*group)[: len(line) + 1]) == line else None)
    return groups
