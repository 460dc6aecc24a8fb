"""Pairs the tensors of one device and step, by operator name or by the operator that was fused."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from typing import Any, Literal, TypeAlias

from gedump.analysis.comparison.lanes import LanePair, Placed
from gedump.analysis.comparison.results import Operand, Unmatched
from gedump.formats.container import Tensor
from gedump.formats.dtypes import dtype_named
from gedump.formats.names import escape

# The compiler puts these around the name of an operator that it splits.
_SPLIT_MARKS = re.compile(r"^.*sgt_graph_[0-9]+_|_lxslice[0-9]+$")

_Key: TypeAlias = tuple[str | None, str]
"""A model, where that tells operators apart, and an operator's name."""


@dataclass(eq=False)
class Operator:
    """One execution, and its place in its lane."""

    placed: Placed
    key: _Key
    position: int
    execution: int
    used: set[tuple[str, int]] = field(default_factory=set)
    """The roles and indexes that found a partner."""

    @property
    def tensors(self) -> list[Tensor]:
        return self.placed.execution.tensors

    def with_role(self, role: str) -> dict[int, Tensor]:
        return {tensor.index: tensor for tensor in self.tensors if tensor.role == role}

    def location(self) -> dict[str, Any]:
        """The fields of `Located`."""
        run, place = self.placed.execution, self.placed.place
        return {
            "op_name": run.op_name,
            "op_type": run.op_type or None,
            "host": self.placed.host,
            "device": place.device,
            "step": place.step,
            "position": self.position,
            "execution": self.execution,
        }

    def operand(self, tensor: Tensor | None) -> Operand:
        run = self.placed.execution
        if tensor is None:
            return Operand(op_name=run.op_name, file=run.file)
        return Operand(
            op_name=run.op_name,
            file=tensor.path,
            dtype=tensor.dtype,
            format=tensor.format,
            shape=list(tensor.shape),
            address=None if tensor.path.endswith(".npy") else tensor.address,
        )


@dataclass
class Pair:
    operators: tuple[Operator, Operator]
    mine: Tensor
    golden: Tensor

    def described(self) -> dict[str, Any]:
        own, other = self.operators
        operands = {"mine": own.operand(self.mine), "golden": other.operand(self.golden)}
        return {**own.location(), "role": self.mine.role, "index": self.mine.index, **operands}


class _Names:
    """Gives both sides' operators the same key. Array files have only the escaped name."""

    def __init__(self, lane: LanePair) -> None:
        sides = lane.mine, lane.golden
        own, others = ({name for item in side for name in _names_of(item)} for side in sides)
        self.exact = own & others
        own_models, other_models = ({item.place.model for item in side} for side in sides)
        self.models = own_models & other_models

    def key(self, item: Placed, name: str) -> _Key:
        model = item.place.model if item.place.model in self.models else None
        return model, name if name in self.exact else _SPLIT_MARKS.sub("", escape(name))

    def operators(self, side: list[Placed]) -> list[Operator]:
        seen: Counter[_Key] = Counter()
        operators = []
        for position, item in enumerate(side):
            key = self.key(item, item.execution.op_name)
            operators.append(Operator(item, key, position, seen[key]))
            seen[key] += 1
        return operators

    def source(self, operator: Operator, output: Tensor) -> tuple[_Key, int]:
        """The output of the model's own graph that a tensor stands for."""
        if original := output.original_op:
            return self.key(operator.placed, original.name), original.output_index or 0
        return operator.key, output.index


def _names_of(item: Placed) -> list[str]:
    originals = (tensor.original_op.name for tensor in item.execution.tensors if tensor.original_op)
    return [item.execution.op_name, *originals]


def pair_tensors(lane: LanePair, *, any_name: bool) -> tuple[list[Pair], list[Unmatched]]:
    """The pairs are in the order of mine. With `any_name`, each side has one operator, and they pair."""
    names = _Names(lane)
    mine, golden = names.operators(lane.mine), names.operators(lane.golden)
    namesakes = {(operator.key, operator.execution): operator for operator in golden}
    sources: dict[tuple[object, ...], list[tuple[Operator, Tensor]]] = defaultdict(list)
    for operator in golden:
        for output in operator.with_role("output").values():
            sources[(*names.source(operator, output), operator.execution)].append((operator, output))

    pairs: list[Pair] = []
    for operator in mine:
        namesake = golden[0] if any_name else namesakes.get((operator.key, operator.execution))
        outputs = []
        for output in operator.with_role("output").values():
            found = sources.get((*names.source(operator, output), operator.execution), [])
            found = [item for item in found if item[0] is namesake] or found
            if not found and namesake and (any_name or _is_same_kernel(operator, namesake)):
                twin = namesake.with_role("output").get(output.index)
                found = [(namesake, twin)] if twin else []
            outputs += [Pair((operator, other), output, twin) for other, twin in found[:1]]
        # A fused operator may keep the name of one of its parts, but not that part's inputs.
        is_itself = all(pair.operators[1] is namesake for pair in outputs)
        if namesake and is_itself and (any_name or not _may_be_fused(operator, namesake)):
            pairs += _input_pairs(operator, namesake)
        pairs += outputs
    for pair in pairs:
        for operator, tensor in zip(pair.operators, (pair.mine, pair.golden), strict=True):
            operator.used.add((tensor.role, tensor.index))
    return pairs, _leftovers(mine, golden, "mine") + _leftovers(golden, mine, "golden")


def _is_same_kernel(operator: Operator, other: Operator) -> bool:
    """Then an output pairs by index, though only one file says what it stands for."""
    return bool(operator.placed.execution.op_type) and (
        operator.placed.execution.op_type == other.placed.execution.op_type
    )


def _may_be_fused(operator: Operator, other: Operator) -> bool:
    """The compiler's own types only add to the model's, as in MatMulV2 and Conv2D."""
    if not any(tensor.original_op for tensor in (*operator.tensors, *other.tensors)):
        return False
    shorter, longer = sorted((item.placed.execution.op_type for item in (operator, other)), key=len)
    return not longer.startswith(shorter) or len(operator.with_role("input")) != len(other.with_role("input"))


def _input_pairs(operator: Operator, other: Operator) -> list[Pair]:
    own, others = operator.with_role("input"), other.with_role("input")
    return [
        Pair((operator, other), tensor, others[index]) for index, tensor in own.items() if index in others
    ]


def _leftovers(
    operators: list[Operator], others: list[Operator], side: Literal["mine", "golden"]
) -> list[Unmatched]:
    keys = {other.key for other in others}
    # A side that was dumped without inputs, or without outputs, lacks them for every operator.
    roles = {tensor.role for other in others for tensor in other.tensors}
    unmatched = []
    for operator in operators:
        spare: list[Tensor | None] = [None]
        reason = f"only in {side}"
        if operator.used:
            spare = [
                tensor
                for tensor in operator.tensors
                if (tensor.role, tensor.index) not in operator.used and tensor.role in roles and tensor.size
            ]
        elif operator.key in keys:
            reason = (
                f"execution {operator.execution} is {reason}" if operator.execution else "no tensor in common"
            )
        for tensor in spare:
            fields = {side: operator.operand(tensor), **operator.location()}
            fields |= {"role": tensor.role, "index": tensor.index} if tensor else {}
            kind: Any = f"only_{side}"
            unmatched.append(Unmatched(kind=kind, reason=reason, **fields))
    return unmatched


def obstacle(pair: Pair) -> Unmatched | None:
    """Why the values of a pair cannot be compared, as far as the headers show."""
    for side, tensor in (("mine", pair.mine), ("golden", pair.golden)):
        if absence := tensor._absence():
            return Unmatched(kind="no_data", reason=f"in {side}, {absence}", **pair.described())
    dtypes = dtype_named(pair.mine.dtype), dtype_named(pair.golden.dtype)
    if unknown := next((dtype for dtype in dtypes if not dtype.bits), None):
        reason = f"the encoding of {unknown.name} is not known"
    elif len({(dtype.is_float, "COMPLEX" in dtype.name) for dtype in dtypes}) > 1:
        reason = f"{dtypes[0].name} against {dtypes[1].name}"
    else:
        return None
    return Unmatched(kind="dtype", reason=reason, **pair.described())
