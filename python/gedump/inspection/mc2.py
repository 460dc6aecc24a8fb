"""A packed MC2 file or a raw window."""

from __future__ import annotations

import math
from typing import Any, Literal

import msgspec

from gedump.formats.mc2.packed import PackedDump
from gedump.formats.mc2.window import WindowDump
from gedump.records.mc2 import Operator

_MAX_VALUES = 256
_HEADER_FIELDS = (
    "header_magic major_version minor_version patch_version op_type stage_num tiling_data_size "
    "num_blocks dump_count exec_times"
)


class RegionView(msgspec.Struct):
    name: str
    dtype: str
    shape: list[int]
    values: list[int] | None
    """Flat; null for a region too large to list."""


class CoreView(msgspec.Struct):
    index: int
    stage: int | None
    stage_name: str
    entered: dict[str, int]
    """Cycles from the rank's first stamp to the entry of each stage, in this execution."""


class PackedView(msgspec.Struct, kw_only=True, tag="mc2_packed", tag_field="kind"):
    schema: Literal[1] = 1
    file: str
    operator: str
    soc: str | None
    rank: int | None
    world_size: int | None
    execution: int
    cycles_per_us: int | None
    header: dict[str, int | list[int]]
    tiling: dict[str, float | None]
    cores: list[CoreView]
    regions: list[RegionView]
    problems: list[str]


class WindowView(msgspec.Struct, kw_only=True, tag="mc2_window", tag_field="kind"):
    schema: Literal[1] = 1
    file: str
    operator: str
    rank: int
    world_size: int
    stage: str | None
    base: int
    dispatch: Operator | None
    combine: Operator | None
    regions: list[RegionView]
    problems: list[str]


def _regions(arrays: dict[str, Any]) -> list[RegionView]:
    return [
        RegionView(
            name,
            array.dtype.name,
            list(array.shape),
            array.ravel().tolist() if array.size <= _MAX_VALUES else None,
        )
        for name, array in arrays.items()
    ]


def packed_view(dump: PackedDump) -> PackedView:
    start = min((cycle for core in dump.cores for cycle in core.cycles.values()), default=0)
    names = dump.kernel.stages
    return PackedView(
        file=dump.path,
        operator=dump.op,
        soc=dump.kernel.soc or None,
        rank=dump.rank,
        world_size=dump.world_size,
        execution=dump.execution,
        cycles_per_us=dump.kernel.cycles_per_us,
        header={field: getattr(dump.header, field) for field in _HEADER_FIELDS.split()},
        tiling={name: value if math.isfinite(value) else None for name, value in dump.tiling.items()},
        cores=[
            CoreView(
                core.index,
                core.stage,
                core.stage_name,
                {names[stage]: at - start for stage, at in core.cycles.items()},
            )
            for core in dump.cores
        ],
        regions=_regions(dump.regions),
        problems=[dump.problem] if dump.problem else [],
    )


def window_view(dump: WindowDump) -> WindowView:
    return WindowView(
        file=dump.path,
        operator=dump.op,
        rank=dump.rank,
        world_size=dump.world_size,
        stage=dump.stage,
        base=dump.base,
        dispatch=dump.dispatch,
        combine=dump.combine,
        regions=_regions(dump.regions),
        problems=[dump.problem] if dump.problem else [],
    )
