"""What is measured of each pair of tensors. There may be millions, so the JSON has them as they are."""

from __future__ import annotations

import math
from typing import Literal, NamedTuple, TypeAlias

import msgspec

from gedump.records.facts import Fact
from gedump.values.tolerance import precision_of

UnmatchedKind: TypeAlias = Literal["only_mine", "only_golden", "shape", "dtype", "no_data"]
Place: TypeAlias = tuple[int, str, int]
"""A tensor in a step: its operator's position, its role and its index."""
Order: TypeAlias = tuple[int, Place]
"""A tensor in a run: how many steps both runs had made before, and its place."""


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

    @property
    def step_key(self) -> tuple[str, int | None, int | None]:
        return self.host, self.device, self.step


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
    def place(self) -> Place:
        return self.position, self.role, self.index

    def named(self) -> Fact:
        return Fact(
            "compare.named", operator=self.op_name, role=self.role, index=self.index, step=self.step or None
        )

    @property
    def is_negligible(self) -> bool:
        """An epsilon such as 1e-12 has no float16 form. If that matters, its reader differs."""
        is_half_scalar = self.count == 1 and "FLOAT16" in (self.mine.dtype, self.golden.dtype)
        return is_half_scalar and (self.max_absolute_error or 0) <= 2 * precision_of("FLOAT16").floor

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


class Skipped(NamedTuple):
    item: Unmatched
    reason: Fact
    """The report puts it into `item`."""
