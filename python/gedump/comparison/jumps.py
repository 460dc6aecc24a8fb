"""Finds the operator at which the error of one step jumps.

Rounding errors grow slowly, so an operator is judged against the largest error before it, and at
least against the resolution of the coarsest dtype so far.

    distance   4e-4  6e-4  5e-4  9e-4  2e-2  3e-2  2e-2
                                       ^ more than JUMP times 9e-4
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

from gedump.comparison.tensors import ComparedTensor
from gedump.records.dtypes import dtype_named
from gedump.records.facts import Fact
from gedump.values.bad_values import ON_SINGLE_VALUES, SATURATES
from gedump.values.operators import Kind, kind_of

JUMP = 5
"""Healthy models grew their error by up to 2.5 times in one operator, and faults mostly by 10 or more."""
_FLOORS = {"FLOAT16": 2.0**-10, "BF16": 2.0**-8, "INT8": 0.01, "UINT8": 0.01}
_FLOAT32_FLOOR = 2e-5
"""Far above its epsilon, since two machines add up long sums in different orders."""
_SMALL_FLOAT_FLOOR = 0.03
_LOCAL_LIMIT = 0.1
_FEWEST_DRIFTING = 4
# Twice the smallest step of float16.
_FLOAT16_RESOLUTION = 2.0**-23


@dataclass
class Jump:
    tensor: ComparedTensor
    reason: Fact
    limit: float
    """Later tensors diverge if their distance is above it."""


@dataclass
class Jumps:
    jump: Jump | None = None
    excused: list[ComparedTensor] = field(default_factory=list)
    """They hold an infinity on one side that does no harm."""
    noise: list[ComparedTensor] = field(default_factory=list)


def is_negligible(tensor: ComparedTensor) -> bool:
    """An epsilon such as 1e-12 has no float16 form. If that matters, the operator that uses it diverges."""
    is_half_scalar = tensor.count == 1 and "FLOAT16" in (tensor.mine.dtype, tensor.golden.dtype)
    return is_half_scalar and (tensor.max_absolute_error or 0) <= _FLOAT16_RESOLUTION


def _floor(dtype: str | None) -> float:
    known = dtype_named(dtype or "")
    is_small = known.bits <= 8 and known.name != "BOOL"
    return _FLOORS.get(known.name) or (_SMALL_FLOAT_FLOOR if is_small else _FLOAT32_FLOOR)


def _is_exact(tensor: ComparedTensor) -> bool:
    """Indexes and flags. Quantized values may round either way."""
    known = dtype_named(tensor.mine.dtype or "")
    return not known.is_float and not known.is_complex and (known.bits > 8 or known.name == "BOOL")


def _harmless_infinities(tensors: Sequence[ComparedTensor], start: int) -> list[ComparedTensor]:
    """From `start` on, if they pass through single values into an operator that saturates."""
    holders: list[ComparedTensor] = []
    for tensor in tensors[start : start + 48]:
        kind, is_own = kind_of(tensor.op_type or ""), tensor.position == tensors[start].position
        if kind in SATURATES and tensor.role == "output" and not is_own:
            return [] if tensor.one_sided else holders
        if not is_own and kind not in (*ON_SINGLE_VALUES, *SATURATES, Kind.FILLING):
            break
        holders.append(tensor)
    return []


def _is_drift(first: ComparedTensor, later: Sequence[ComparedTensor]) -> bool:
    """Whether most later operators of its type add as much. Independent errors add in squares."""
    step = first.severity**2
    largest, growths = step, []
    for tensor in (tensor for tensor in later if tensor.role == "output" and not _is_exact(tensor)):
        if tensor.op_type == first.op_type:
            growths.append(tensor.severity**2 - largest >= step / 2)
        largest = max(largest, tensor.severity**2)
    return len(growths) >= _FEWEST_DRIFTING and sum(growths) >= 0.75 * len(growths)


class _ErrorSoFar:
    def __init__(self, limit: float, *, has_history: bool) -> None:
        self.limit, self.has_history = limit, has_history
        self.floor = self.largest = self.largest_local = 0.0
        self._outputs: list[ComparedTensor] = []
        """Those of the current operator, which do not excuse each other."""

    def reason(self, tensor: ComparedTensor) -> Fact | None:
        while self._outputs and self._outputs[-1].position != tensor.position:
            self._count(self._outputs.pop())
        if tensor.one_sided:
            return Fact("compare.one_sided", count=tensor.one_sided)
        if _is_exact(tensor):
            return Fact("compare.integers") if tensor.max_absolute_error else None
        self.floor = max(self.floor, _floor(tensor.mine.dtype), _floor(tensor.golden.dtype))
        distance, local, before = tensor.severity, tensor.local_distance or 0, max(self.largest, self.floor)
        # A sum may cancel to nearly nothing. If its error matters, the operator that uses it jumps.
        if is_negligible(tensor) or (
            kind_of(tensor.op_type or "") is Kind.REDUCING and distance <= self.limit
        ):
            return None
        if tensor.relative_euclidean_distance is None:
            return Fact("compare.golden_zeros")
        if distance > JUMP * before and (self.has_history or distance > self.limit):
            if self.largest > self.floor:
                return Fact("compare.jump", distance=distance, times=distance / before)
            return Fact("compare.above_rounding", distance=distance, times=distance / before)
        if local > max(_LOCAL_LIMIT, 2 * JUMP * max(self.largest_local, before), 3 * distance):
            return Fact("compare.part_is_wrong", local=local, distance=distance)
        self.note(tensor)
        return None

    def note(self, tensor: ComparedTensor) -> None:
        if tensor.role == "output":
            self._outputs.append(tensor)
        else:
            self._count(tensor)

    def _count(self, tensor: ComparedTensor) -> None:
        self.largest = max(self.largest, tensor.severity)
        self.largest_local = max(self.largest_local, tensor.local_distance or 0)


def _outputs_agree(tensors: Sequence[ComparedTensor], so_far: _ErrorSoFar) -> bool:
    """Then an input may differ where it is not read, as a KV cache does in its stale blocks."""
    outputs = [item for item in tensors if item.position == tensors[0].position and item.role == "output"]
    return all(item.severity <= JUMP * max(so_far.largest, so_far.floor) for item in outputs)


def _is_noise(tensor: ComparedTensor, near: Sequence[ComparedTensor], so_far: _ErrorSoFar) -> bool:
    """A bias before a norm or a softmax has a true gradient of zero. Its weight's gives the scale."""
    if tensor.one_sided or not (tensor.op_type or "").endswith(".parameters_grad"):
        return False
    return any(
        other.position == tensor.position
        and other.severity <= JUMP * max(so_far.largest, so_far.floor)
        and (tensor.max_absolute_error or 0) <= 4 * JUMP * (other.max_absolute_error or 0)
        for other in near
    )


def find_jump(tensors: Sequence[ComparedTensor], limit: float, *, is_ordered: bool) -> Jumps:
    """`tensors` are those of one step. A lone operator has no past, so only `limit` judges its distance."""
    found = Jumps()
    so_far = _ErrorSoFar(limit, has_history=is_ordered and tensors[0].position != tensors[-1].position)
    excused: set[int] = set()
    for at, tensor in enumerate(tensors):
        if tensor.one_sided and id(tensor) not in excused:
            found.excused += (harmless := _harmless_infinities(tensors, at))
            excused.update(map(id, harmless))
        if id(tensor) in excused or (reason := so_far.reason(tensor)) is None:
            continue
        if tensor.from_statistics and tensor.role == "input" and _outputs_agree(tensors[at:][:64], so_far):
            continue
        if _is_noise(tensor, tensors[max(at - 4, 0) : at + 5], so_far):
            found.noise.append(tensor)
            continue
        if is_ordered and tensor.severity <= limit and _is_drift(tensor, tensors[at + 1 :]):
            so_far.note(tensor)
            continue
        found.jump = Jump(tensor, reason, JUMP * max(so_far.largest, so_far.floor))
        break
    return found
