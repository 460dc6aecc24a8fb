"""Pairs the tensors of two calls in PyTorch, which a port may pass in another order, shape or division."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Hashable, Iterable
from typing import NamedTuple

from msgspec.structs import replace

from gedump.comparison.operator_pairs import Fetched
from gedump.comparison.pair import Pair, kind_of_values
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
            # An operator may get the axes of the batch and of the heads as one.
            split = Split("shard" if call.record.is_module else "scattered", axes[0], self.group)
            tensor = replace(tensor, splits=(split,))
        return self.shards.whole(call.execution.step, call.execution.row, tensor, tensor.splits)


def group_of(tensors: Iterable[Tensor]) -> Group | None:
    splits = (split for tensor in tensors if tensor.role == "output" for split in tensor.splits)
    return next((split.group for split in splits), None)


def pairs_of_calls(own: Fetched, other: Fetched, ranks: tuple[Ranks, Ranks]) -> list[Pair]:
    """Each key in turn pairs the tensors that are left, in their order. The inputs come first."""
    keys = [_name_and_size, _size, _name]
    if ranks[0].group != ranks[1].group:
        if kind_of(own.record.op_type) is Kind.COMMUNICATING:
            return []  # Each rank gives another share.
        keys = [_name_and_size, _name, _size]
    mine, golden = (
        {(item.role, item.index): item for item in call.tensors if not item.is_unwritten}
        for call in (own, other)
    )
    pairs = []
    for key in keys:
        waiting = defaultdict(list)
        for slot, tensor in reversed(golden.items()):
            waiting[key(other, tensor)].append(slot)
        for slot, tensor in list(mine.items()):
            if slots := waiting[key(own, tensor)]:
                pairs.append(Pair(own, mine.pop(slot), other, golden.pop(slots.pop())))
    pairs = [_with_one_shape(_made_whole(pair, ranks)) for pair in sorted(pairs, key=lambda pair: pair.place)]
    has_other_sizes = not all(pair.is_of_one_size for pair in pairs)
    return [pair._replace(is_in_doubt=_is_in_doubt(pair, has_other_sizes)) for pair in pairs]


def _is_in_doubt(pair: Pair, has_other_sizes: bool) -> bool:
    own, role = pair.own.execution, pair.mine.role
    is_regrouped = own.counts[role] != pair.other.execution.counts[role]
    # Autograd runs its operators in no fixed order.
    is_of_autograd = own.is_gradient and not pair.own.record.is_module
    if role == "input":
        return not pair.parameter and (is_regrouped or own.is_aligned or is_of_autograd)
    if has_other_sizes:
        return True  # As a fused activation, or a product over a part of its inputs.
    if own.is_gradient and pair.is_joined:
        # Without tensor parallelism, a module shows the gradient from all readers of its input.
        return not is_of_autograd
    return is_regrouped and pair.own.record.encloses > 0


def _name_and_size(call: Fetched, tensor: Tensor) -> Hashable:
    return tensor.role, tensor.argument, kind_of_values(tensor), math.prod(tensor.shape)


def _size(call: Fetched, tensor: Tensor) -> Hashable:
    return tensor.role, bool(tensor.parameter), kind_of_values(tensor), math.prod(tensor.shape)


def _name(call: Fetched, tensor: Tensor) -> Hashable:
    """It means the same only in calls with as many tensors."""
    return tensor.role, tensor.argument, call.execution.counts[tensor.role]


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
