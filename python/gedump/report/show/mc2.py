"""A packed MC2 file or a raw window."""

from __future__ import annotations

import math
from collections import defaultdict
from typing import Any, Literal

import msgspec

from gedump.formats.mc2.packed import PackedDump
from gedump.formats.mc2.window import WindowDump
from gedump.records.mc2 import Operator
from gedump.report.terminal import labelled, paragraphs, table
from gedump.report.wording import commas, phrase, spans
from gedump.translation import N_, tr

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

    def text(self) -> str:
        rank = tr("rank not recorded") if self.rank is None else f"rank {self.rank}"
        size = phrase("{count:count rank}", count=self.world_size) if self.world_size else None
        details = commas([rank, size, self.soc])
        cores_by_stage, entries = defaultdict(list), defaultdict(list)
        for core in self.cores:
            cores_by_stage[core.stage_name].append(core.index)
            for stage, cycles in core.entered.items():
                entries[stage].append(cycles / (self.cycles_per_us or 1))
        unit = "us" if self.cycles_per_us else tr("cycles")
        timings = [
            [stage, len(times), f"{min(times):.1f}", f"{max(times):.1f}"] for stage, times in entries.items()
        ]
        return paragraphs(
            [
                [
                    tr(
                        "{operator} execution {execution} ({details})",
                        operator=self.operator,
                        execution=self.execution,
                        details=details,
                    )
                ],
                labelled(
                    N_("Cores"), table([[stage, spans(cores)] for stage, cores in cores_by_stage.items()])
                ),
                labelled(
                    N_("Entered"),
                    table(
                        [
                            [
                                tr("stage"),
                                tr("cores"),
                                tr("first ({unit})", unit=unit),
                                tr("last ({unit})", unit=unit),
                            ],
                            *timings,
                        ]
                    ),
                ),
                labelled(N_("Header"), _pairs(self.header | {"header_magic": "0x5A5A5A5A"})),
                labelled(N_("Tiling"), _pairs(self.tiling) or [tr("not a struct that gedump knows")]),
                _region_lines(self.regions),
                labelled(N_("Problem"), self.problems),
            ]
        )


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

    def text(self) -> str:
        return paragraphs(
            [
                [
                    tr(
                        "{operator} window (rank {rank} of {size}, base {base})",
                        operator=self.operator,
                        rank=self.rank,
                        size=self.world_size,
                        base=self.base,
                    )
                ],
                labelled(N_("Dispatch"), _operator_lines(self.dispatch)),
                labelled(N_("Combine"), _operator_lines(self.combine)),
                _region_lines(self.regions),
                labelled(N_("Problem"), self.problems),
            ]
        )


def _region_lines(regions: list[RegionView]) -> list[str]:
    def values(region: RegionView) -> str:
        listed = region.values or []
        return " ".join(map(str, listed[:16])) + (" ..." if len(listed) > 16 else "")

    return labelled(
        N_("Regions"),
        table([[region.name, f"{region.dtype}{region.shape}", values(region)] for region in regions]),
    )


def _pairs(fields: dict[str, Any]) -> list[str]:
    pairs = [
        f"{name}={value:g}" if isinstance(value, float) else f"{name}={value}"
        for name, value in fields.items()
    ]
    return [" ".join(pairs[start : start + 5]) for start in range(0, len(pairs), 5)]


def _operator_lines(operator: Operator | None) -> list[str]:
    if operator is None:
        return [tr("never ran")]
    cores_by_position = defaultdict(list)
    for core, position in enumerate(operator.positions):
        cores_by_position[position].append(core)
    form = (
        tr("A2 layered") if operator.layered else tr("A2 full mesh") if operator.a2_form else tr("usual form")
    )
    lines = [
        tr(
            "launch {launch}, {experts} experts, batch {batch}, {form}",
            launch=operator.launches,
            experts=operator.experts,
            batch=operator.global_batch,
            form=form,
        )
    ]
    lines += [
        phrase("position {position}: {cores:list core}", position=position, cores=cores)
        for position, cores in sorted(cores_by_position.items())
    ]
    if operator.late_cores:
        lines.append(phrase("a launch behind: {cores:list core}", cores=operator.late_cores))
    if operator.missing:
        lines.append(
            phrase(
                "not arrived (valid only if the rank waits here): {ranks:list rank}", ranks=operator.missing
            )
        )
    return lines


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
