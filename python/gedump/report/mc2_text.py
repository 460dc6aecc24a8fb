"""`gedump show` for MC2 files."""

from __future__ import annotations

from collections import defaultdict
from typing import Any

from gedump.inspection.mc2 import PackedView, RegionView, WindowView
from gedump.records.mc2 import Operator
from gedump.report.terminal import labelled, paragraphs, table
from gedump.wording import counted, listed, spans


def _region_lines(regions: list[RegionView]) -> list[str]:
    def values(region: RegionView) -> str:
        listed = region.values or []
        return " ".join(map(str, listed[:16])) + (" ..." if len(listed) > 16 else "")

    return labelled(
        "Regions",
        table([[region.name, f"{region.dtype}{region.shape}", values(region)] for region in regions]),
    )


def _pairs(fields: dict[str, Any]) -> list[str]:
    pairs = [
        f"{name}={value:g}" if isinstance(value, float) else f"{name}={value}"
        for name, value in fields.items()
    ]
    return [" ".join(pairs[start : start + 5]) for start in range(0, len(pairs), 5)]


def packed_text(view: PackedView) -> str:
    rank = "rank not recorded" if view.rank is None else f"rank {view.rank}"
    size = counted(view.world_size, "rank") if view.world_size else None
    details = ", ".join(filter(None, [rank, size, view.soc]))
    cores_by_stage, entries = defaultdict(list), defaultdict(list)
    for core in view.cores:
        cores_by_stage[core.stage_name].append(core.index)
        for stage, cycles in core.entered.items():
            entries[stage].append(cycles / (view.cycles_per_us or 1))
    unit = "us" if view.cycles_per_us else "cycles"
    timings = [
        [stage, len(times), f"{min(times):.1f}", f"{max(times):.1f}"] for stage, times in entries.items()
    ]
    return paragraphs(
        [
            [f"{view.operator} execution {view.execution} ({details})"],
            labelled("Cores", table([[stage, spans(cores)] for stage, cores in cores_by_stage.items()])),
            labelled("Entered", table([["stage", "cores", f"first ({unit})", f"last ({unit})"], *timings])),
            labelled("Header", _pairs(view.header | {"header_magic": "0x5A5A5A5A"})),
            labelled("Tiling", _pairs(view.tiling) or ["not a struct that gedump knows"]),
            _region_lines(view.regions),
            labelled("Problem", view.problems),
        ]
    )


def _operator_lines(operator: Operator | None) -> list[str]:
    if operator is None:
        return ["never ran"]
    cores_by_position = defaultdict(list)
    for core, position in enumerate(operator.positions):
        cores_by_position[position].append(core)
    form = "A2 layered" if operator.layered else "A2 full mesh" if operator.a2_form else "usual form"
    lines = [f"launch {operator.launches}, {operator.experts} experts, batch {operator.global_batch}, {form}"]
    lines += [
        f"position {position}: {listed('core', cores)}"
        for position, cores in sorted(cores_by_position.items())
    ]
    if operator.late_cores:
        lines.append(f"a launch behind: {listed('core', operator.late_cores)}")
    if operator.missing:
        lines.append(f"not arrived (valid only if the rank waits here): {listed('rank', operator.missing)}")
    return lines


def window_text(view: WindowView) -> str:
    return paragraphs(
        [
            [f"{view.operator} window (rank {view.rank} of {view.world_size}, base {view.base})"],
            labelled("Dispatch", _operator_lines(view.dispatch)),
            labelled("Combine", _operator_lines(view.combine)),
            _region_lines(view.regions),
            labelled("Problem", view.problems),
        ]
    )
