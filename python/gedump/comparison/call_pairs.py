"""Pairs the tensors of two calls in PyTorch, which a port may pass in another order, shape or division."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from typing import NamedTuple

from msgspec.structs import replace

from gedump.comparison.operator_pairs import Fetched
from gedump.comparison.pair import Pair
from gedump.job.shards import Shards
from gedump.records.splits import Group, Split
from gedump.records.tensor import Layout, Tensor
from gedump.values.operators import Kind, kind_of


class Ranks(NamedTuple):
    """One side's other ranks."""

    shards: Shards
    group: Group | None
    """Those that divide the results of this rank's modules among them."""

    def whole(self, call: Fetched, tensor: Tensor, twin: Tensor) -> Tensor | None:
        """Between two layers of tensor parallelism, a shard is a plain tensor. Only its size shows it."""
        axes = [
            axis
            for axis, sizes in enumerate(zip(tensor.shape, twin.shape, strict=False))
            if len(set(sizes)) > 1
        ]
        if self.group and len(axes) == 1 and not tensor.splits:
            tensor = replace(tensor, splits=(Split("scattered", axes[0], self.group),))
        return self.shards.whole(call.execution.step, call.execution.row, tensor, tensor.splits)


def group_of(tensors: Iterable[Tensor]) -> Group | None:
    splits = (split for tensor in tensors if tensor.role == "output" for split in tensor.splits)
    return next((split.group for split in splits), None)


def pairs_of_calls(own: Fetched, other: Fetched, ranks: tuple[Ranks, Ranks]) -> list[Pair]:
    """By the first of `_MATCHES` that holds. The inputs come first."""
    if ranks[0].group != ranks[1].group and kind_of(own.record.op_type) is Kind.COMMUNICATING:
        return []  # Each rank gives another share.
    mine, golden = ([item for item in call.tensors if not item.is_unwritten] for call in (own, other))
    pairs = []
    for matches in _MATCHES:
        unpaired = []
        for tensor in mine:
            twins = (item for item in golden if item.role == tensor.role)
            if twin := next((item for item in twins if matches(Pair(own, tensor, other, item))), None):
                pairs.append(_with_one_shape(_made_whole(Pair(own, tensor, other, twin), ranks)))
                golden.remove(twin)
            else:
                unpaired.append(tensor)
        mine = unpaired
    return sorted(pairs, key=lambda pair: (pair.mine.role, pair.mine.index))


def _is_namesake(pair: Pair) -> bool:
    return pair.mine.argument == pair.golden.argument


def _fits(pair: Pair) -> bool:
    return pair.is_of_one_kind and pair.is_of_one_size


def _has_as_many(pair: Pair) -> bool:
    return len(pair.own.with_role(pair.mine.role)) == len(pair.other.with_role(pair.mine.role))


_MATCHES: tuple[Callable[[Pair], bool], ...] = (
    lambda pair: _is_namesake(pair) and (_fits(pair) or not pair.is_split_alike),
    lambda pair: _fits(pair) and bool(pair.mine.parameter) == bool(pair.golden.parameter),
    lambda pair: _is_namesake(pair) and _has_as_many(pair),
)


def _made_whole(pair: Pair, ranks: tuple[Ranks, Ranks]) -> Pair:
    if pair.is_split_alike and pair.is_of_one_size:
        return pair
    mine = ranks[0].whole(pair.own, pair.mine, pair.golden)
    golden = ranks[1].whole(pair.other, pair.golden, pair.mine)
    if mine and golden:
        return Pair(pair.own, mine, pair.other, golden, is_joined=bool(mine.splits + golden.splits))
    return pair


def _with_one_shape(pair: Pair) -> Pair:
    """A server gives its layers the tokens of all requests in one axis."""
    short, long = sorted((pair.mine.shape, pair.golden.shape), key=len)
    merged = len(long) - len(short) + 1
    if (
        merged > 1
        and short == (math.prod(long[:merged]), *long[merged:])
        and not pair.golden.is_fortran
        and not pair.is_joined
    ):
        return pair._replace(golden=replace(pair.golden, layout=Layout("ND", pair.mine.shape)))
    return pair
