"""How a DTensor is divided among ranks, in the words of a `dump.json`."""

from __future__ import annotations

import weakref
from typing import Any

from gedump.recording.pytorch.host import unseen_by_modes
from gedump.records.splits import Group, groups_in

_GROUPS: weakref.WeakKeyDictionary[Any, list[Group | None]] = weakref.WeakKeyDictionary()


def placements_of(tensor: Any) -> list[dict[str, Any]]:
    return list(map(_placement, tensor.placements))


def _placement(placement: Any) -> dict[str, Any]:
    if placement.is_partial():
        # A partial norm is no term of a sum. A masked lookup's rows are cleared only when they are added.
        is_plain = type(placement).__name__ == "Partial"
        return {"Partial": {"reduce_op": str(placement.reduce_op) if is_plain else type(placement).__name__}}
    if hasattr(placement, "split_factor"):
        return {"Shard": {"dim": placement.dim, "is_strided": True}}
    return {"Shard": {"dim": placement.dim}} if hasattr(placement, "dim") else {"Replicate": {}}


def groups_of(mesh: Any) -> list[Group | None]:
    """msprobe writes the whole mesh, which takes 4 KB for each tensor at 1,024 ranks."""
    if mesh not in _GROUPS:
        with unseen_by_modes():
            _GROUPS[mesh] = groups_in(mesh.mesh.tolist(), mesh.get_rank())
    return _GROUPS[mesh]
