"""What `check` has found in one process. It is a part of that process's record."""

from __future__ import annotations

from typing import Annotated, Literal, TypeAlias

import msgspec

from gedump.records.spots import Pattern, Places

Gap: TypeAlias = Literal[
    "no_reference", "declined", "failed", "too_large", "too_slow", "unreadable", "random", "collective"
]
"""Why a call was not checked."""
Remark: TypeAlias = Literal[
    "imprecise", "short_inputs", "tanh_gelu", "saved_variance", "short_sums", "busy_memory", "in_part"
]
"""What is worth knowing of a call that is not wrong."""
_Count: TypeAlias = Annotated[int, msgspec.Meta(ge=0)]


class Tally(msgspec.Struct, kw_only=True):
    """The calls of one operator on one type of device. Calls with one signature are of one kind."""

    operator: str
    device_type: str
    calls: _Count = 0
    kinds: _Count = 0
    values: _Count = 0
    """Those in the inputs of all calls."""
    checked_calls: _Count = 0
    checked_kinds: _Count = 0
    covered_values: _Count = 0
    """Those of the calls whose kind was checked."""
    wrong_calls: _Count = 0
    gaps: dict[Gap, str] = {}
    """Each with the first message, if there is one."""
    remarks: set[Remark] = set()


class Fault(msgspec.Struct, kw_only=True):
    kind: Literal["values", "shape", "changed_input", "stray_write"]
    argument: str = ""
    """Empty for a result."""
    index: list[int] = []
    """Its place among the results, or in the argument's list."""
    count: _Count = 0
    """The wrong values, or the changed bytes."""
    size: _Count = 0
    largest: float | None = None
    """The largest error in units. `None` if a value is wrong by any measure, as a NaN or an index is."""
    pattern: Pattern | None = None
    places: Places | None = None


class WrongCall(msgspec.Struct, kw_only=True):
    """An operator's first wrong call."""

    operator: str
    device_type: str
    device: _Count | None
    inputs: list[tuple[str, list[int]]]
    """The dtype and the shape of its first tensors."""
    step: _Count
    number: _Count
    """How many calls the process had made before."""
    module: str = ""
    site: str = ""
    is_backward: bool = False
    is_part: bool = False
    """Whether only a part of the call was read, which `fault` and the reproducer then refer to."""
    fault: Fault
    reproducer: str = ""
    """Its folder, below the folder that `check` was given."""
    failure: str = ""
    """Why there is no reproducer."""


class CheckState(msgspec.Struct, kw_only=True):
    tallies: list[Tally] = []
    wrong: list[WrongCall] = []
    has_unrecorded_code: bool = False
