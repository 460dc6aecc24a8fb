"""Two tensors that stand against each other, and why some cannot be compared."""

from __future__ import annotations

import math
from typing import NamedTuple

from gedump.comparison.operator_pairs import Fetched
from gedump.comparison.tensors import Place, Skipped, UnmatchedKind
from gedump.records.dtypes import dtype_named
from gedump.records.facts import Fact
from gedump.records.tensor import ABSENCES, Tensor


class Pair(NamedTuple):
    own: Fetched
    mine: Tensor
    other: Fetched
    golden: Tensor
    is_joined: bool = False
    """Whether the parts of several ranks were put together for it."""
    is_in_doubt: bool = False
    """Whether it may be another quantity in each run."""

    @property
    def place(self) -> Place:
        return self.own.execution.position, self.mine.role, self.mine.index

    @property
    def goldens_place(self) -> Place:
        return self.other.execution.position, self.golden.role, self.golden.index

    @property
    def parameter(self) -> str:
        """A side that casts or shards a weight may not know it for one."""
        return self.mine.parameter or self.golden.parameter

    @property
    def has_values(self) -> bool:
        return "statistics" not in (self.mine.state, self.golden.state)

    @property
    def is_split_alike(self) -> bool:
        return self.mine.splits == self.golden.splits

    @property
    def is_of_one_size(self) -> bool:
        return math.prod(self.mine.model_shape) == math.prod(self.golden.model_shape)

    def skipped(self, kind: UnmatchedKind, reason: Fact) -> Skipped:
        found = self.own.unmatched(kind, self.mine)
        found.mine, found.golden = self.own.operand(self.mine), self.other.operand(self.golden)
        return Skipped(found, reason)


def kind_of_values(tensor: Tensor) -> tuple[bool, bool]:
    dtype = dtype_named(tensor.dtype)
    return dtype.is_float, dtype.is_complex


def why_not_comparable(pair: Pair) -> Skipped | None:
    """As far as the headers show."""
    mine, golden = pair.mine, pair.golden
    for side, tensor in ("mine", mine), ("golden", golden):
        if tensor.state not in ("intact", "statistics"):
            role, index, absence = tensor.role, tensor.index, ABSENCES[tensor.state]
            return pair.skipped(
                "no_data", Fact("compare.no_data", side=side, role=role, index=index, absence=absence)
            )
        if not dtype_named(tensor.dtype).bits:
            return pair.skipped("dtype", Fact("compare.unknown_encoding", dtype=tensor.dtype))
    if not pair.is_split_alike and not pair.is_joined:
        return pair.skipped("no_data", Fact("compare.only_a_part"))
    if not pair.has_values and not pair.is_of_one_size:
        if mine.format == golden.format:
            return pair.skipped(
                "shape", Fact("compare.shapes", mine=list(mine.shape), golden=list(golden.shape))
            )
        return pair.skipped("no_data", Fact("compare.may_cover_padding"))
    if kind_of_values(mine) != kind_of_values(golden):
        return pair.skipped("dtype", Fact("compare.dtypes", mine=mine.dtype, golden=golden.dtype))
    return None
