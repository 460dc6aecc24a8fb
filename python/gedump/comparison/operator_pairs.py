"""An operator's place on one side, and its twin on the other, which may have extra or missing ones."""

from __future__ import annotations

import sys
from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import NamedTuple, TypeAlias

from gedump import _core
from gedump.comparison.tensors import Operand, Unmatched, UnmatchedKind
from gedump.formats.cann.slices import whole_tensors
from gedump.job.steps import Step
from gedump.records.base import Execution
from gedump.records.dtypes import dtype_named
from gedump.records.tensor import Tensor

Key: TypeAlias = tuple[str | None, str]
"""A model, where that tells operators apart, and an operator's name."""
Slot: TypeAlias = tuple[str, int]
"""A role and an index."""


@dataclass(eq=False, slots=True)
class Placed:
    """An operator's place on one side. Its tensors are fetched when needed, since there may be millions."""

    step: Step
    row: int
    host: str
    op_name: str
    position: int
    key: Key = (None, "")
    number: int = 0
    """How many times the operator ran before."""
    paired: frozenset[Slot] = frozenset()
    counts: Mapping[str, int] = field(default_factory=dict)
    """How many tensors it has in each role."""
    alias: str = ""
    signature: int = 0
    """A hash of its outputs' shapes."""
    is_gradient: bool = False
    is_aligned: bool = False
    """Whether its twin is a guess, because one run calls the operator more often."""
    kept: tuple[Execution, list[Tensor]] | None = None

    def fingerprint(self) -> object:
        """The signs of its first values, which rounding rarely changes."""
        tensor = next(iter(self.fetch().tensors), None)
        if tensor is None or not (width := dtype_named(tensor.dtype).bits // 8):
            return None
        if tensor.state != "intact":
            return tensor.stats and f"{tensor.stats.max:.1e}"
        data = tensor.stored_in().read(tensor.offset, min(tensor.size, 16 * width))
        return bytes(byte >> 7 for byte in data[width - 1 :: width])

    def fetch(self) -> Fetched:
        if self.kept:
            return Fetched(self, *self.kept)
        record = self.step[self.row]
        return Fetched(self, record, whole_tensors(record)[0])


@lru_cache(maxsize=1024)
def _shared_list(shape: tuple[int, ...]) -> list[int]:
    """A step has few shapes, and may have millions of tensors."""
    return list(shape)


class Fetched(NamedTuple):
    execution: Placed
    record: Execution
    tensors: list[Tensor]

    def with_role(self, role: str) -> dict[int, Tensor]:
        return {tensor.index: tensor for tensor in self.tensors if tensor.role == role}

    def operand(self, tensor: Tensor | None) -> Operand:
        name = self.execution.op_name
        if tensor is None:
            return Operand(op_name=name, file=self.record.file.path)
        return Operand(
            op_name=name,
            file=tensor.path,
            dtype=sys.intern(tensor.dtype),
            format=sys.intern(tensor.format),
            shape=_shared_list(tensor.shape),
            address=tensor.address if self.record.source == "tensors" else None,
        )

    def unmatched(self, kind: UnmatchedKind, tensor: Tensor | None) -> Unmatched:
        own, where = self.execution, self.record.where
        return Unmatched(
            reason="",
            op_name=own.op_name,
            op_type=self.record.op_type or None,
            host=own.host,
            device=where.device,
            step=where.step,
            position=own.position,
            execution=own.number,
            kind=kind,
            role=tensor.role if tensor else None,
            index=tensor.index if tensor else None,
        )


def aligned(mine: Sequence[Placed], golden: Sequence[Placed]) -> dict[Placed, Placed]:
    """For each of mine, its twin. Where that is safe, a name's n-th execution stands against its n-th."""
    by_name = {(item.key, item.number): item for item in golden}
    twins = {item: by_name[item.key, item.number] for item in mine if (item.key, item.number) in by_name}
    own, others = (Counter(item.key for item in side) for side in (mine, golden))
    uneven = {key for key in own.keys() & others.keys() if own[key] != others[key]}
    for item in mine:
        item.is_aligned = item.key in uneven
    if uneven:
        twins = {item: twin for item, twin in twins.items() if item.key not in uneven}
        tokens: list[Callable[[Placed], Hashable]] = [
            lambda item: (item.key, item.signature, item.key in uneven and item.fingerprint()),
            lambda item: (item.key, item.signature),
        ]
        twins.update(pair for pair in _matching(mine, golden, tokens) if pair[0].key in uneven)
    return twins


def _matching(
    mine: Sequence[Placed], golden: Sequence[Placed], tokens: Sequence[Callable[[Placed], Hashable]]
) -> Iterator[tuple[Placed, Placed]]:
    """By the strictest token first, and by the next one in the gaps that this leaves."""
    if not tokens:
        return
    hashes = ([hash(tokens[0](item)) for item in side] for side in (mine, golden))
    at = other_at = 0
    for start, end, other_start, other_end in _core.alignment_gaps(*hashes):
        yield from zip(mine[at:start], golden[other_at:other_start], strict=True)
        yield from _matching(mine[start:end], golden[other_start:other_end], tokens[1:])
        at, other_at = end, other_end
    yield from zip(mine[at:], golden[other_at:], strict=True)
