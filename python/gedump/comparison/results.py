"""What a comparison returns. These structs are the JSON output, key for key."""

from __future__ import annotations

import math
from typing import Literal, TypeAlias

import msgspec

from gedump.records.base import Problem
from gedump.values.spots import Spots

UnmatchedKind: TypeAlias = Literal["only_mine", "only_golden", "shape", "dtype", "no_data"]


class Operand(msgspec.Struct, kw_only=True, gc=False):
    """One side of a pair, as it is stored."""

    op_name: str
    file: str
    dtype: str | None = None
    format: str | None = None
    shape: list[int] | None = None
    address: int | None = None
    """Null for a plain array."""


class Located(msgspec.Struct, kw_only=True, gc=False):
    """Names and places are mine, unless only golden has the operator."""

    op_name: str
    op_type: str | None
    host: str
    device: int | None
    step: int | None
    position: int
    """The operator's place in the step's order of execution."""
    execution: int
    """How many times the operator ran earlier in the step."""


class Moments(msgspec.Struct, gc=False):
    mine_mean: float | None
    mine_std: float | None
    golden_mean: float | None
    golden_std: float | None


class ComparedTensor(Located, kw_only=True):
    """The metrics cover the `count` pairs of values that are finite and not masked."""

    role: str
    index: int
    diverges: bool = False
    cosine_similarity: float | None
    """Null if just one side is all zeros."""
    max_absolute_error: float | None
    relative_euclidean_distance: float | None
    """Null if golden alone is all zeros."""
    accumulated_relative_error: float | None = None
    kullback_leibler_divergence: float | None = None
    standard_deviation: Moments | None = None
    mean_absolute_error: float | None = None
    root_mean_square_error: float | None = None
    max_relative_error: float | None = None
    mean_relative_error: float | None = None
    count: int
    masked: int
    one_sided: int
    """Places that are NaN or infinite on one side, and anything else on the other."""
    mine: Operand
    golden: Operand
    local_distance: float | None = None
    """The relative distance in the worst stretch of 1,024 values."""
    from_statistics: bool = False
    """If so, the distance is the largest difference of the statistics, scaled by the values' size."""

    @property
    def severity(self) -> float:
        distance = self.relative_euclidean_distance
        return math.inf if self.one_sided or distance is None else distance

    def __repr__(self) -> str:
        verdict = "diverges" if self.diverges else "agrees"
        return f"<ComparedTensor {self.op_name} {self.role} {self.index} {verdict}>"


class Unmatched(Located, kw_only=True):
    """An operator or a tensor that is not comparable."""

    kind: UnmatchedKind
    reason: str
    role: str | None = None
    """Null for a whole operator."""
    index: int | None = None
    mine: Operand | None = None
    golden: Operand | None = None

    def __repr__(self) -> str:
        return f"<Unmatched {self.op_name}: {self.reason}>"


class Divergence(ComparedTensor, kw_only=True):
    """The worst output of the first operator that diverges, or its worst input if the outputs agree."""

    inputs_agreed: bool | None
    """Null unless every input was compared, or one diverges."""
    evidence: list[str]
    cause: Literal["jump", "drift", "limit", "random"] = "limit"
    """With "drift", errors only add up, and the operator is the first past the limits and no culprit."""
    pattern: str | None = None
    """The kind of error, where that is plain."""
    spots: Spots | None = None
    parameter: str | None = None
    """The module's parameter, if that is what differs first."""
    site: str | None = None
    """The user's line of code."""

    def __repr__(self) -> str:
        return f"<Divergence in {self.op_name}, {self.role} {self.index}>"


class Comparison(msgspec.Struct, kw_only=True):
    """The output of `gedump compare --json`."""

    schema: Literal[1] = 1
    first_divergence: Divergence | None = None
    worst_after: list[ComparedTensor] = []
    """Of the operators that follow the first divergence in its step."""
    tensors: list[ComparedTensor] = []
    unmatched: list[Unmatched] = []
    problems: list[Problem] = []
    notes: list[str] = []
    min_cosine: float
    max_distance: float
    top1_agreement: float | None = None
    """If the last output may be logits, the share of its rows with the same largest value on both sides."""

    @property
    def exit_status(self) -> int:
        """0 if the runs agree, 1 if they diverge, 2 if the files cannot tell."""
        return 1 if self.first_divergence else 2 if self.problems or not self.tensors else 0

    @property
    def measured(self) -> list[ComparedTensor]:
        """Without the scalars too small for float16, which agree however large their distance."""
        return [tensor for tensor in self.tensors if tensor.diverges or tensor.severity <= self.max_distance]

    def __repr__(self) -> str:
        first = self.first_divergence
        verdict = f"first divergence in {first.op_name}" if first else "no divergence"
        counts = f"{len(self.unmatched)} unmatched, {len(self.problems)} problems"
        return f"<Comparison of {len(self.tensors)} tensors: {verdict}, {counts}>"
