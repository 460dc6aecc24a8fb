"""A tensor's statistics, and where its values are bad."""

from __future__ import annotations

from collections.abc import Sequence

from gedump.records.facts import Fact
from gedump.records.spots import Extent, Places
from gedump.records.statistics import TensorStatistics
from gedump.report.results import Spots
from gedump.report.terminal import table
from gedump.report.wording import commas, say
from gedump.translation import N_, tr


def statistics_columns() -> list[str]:
    return ["", "", tr("min"), tr("max"), tr("mean"), "L2", "NaN", "+Inf", "-Inf", tr("at limit")]


def with_type(op_name: str, op_type: str | None) -> str:
    return f"{op_name} ({op_type})" if op_type else op_name


def tensor_name(role: str, index: int | None) -> str:
    return f"{tr(role)} {index}"


def number(value: float | None) -> str:
    return "-" if value is None else f"{value:.5g}"


def statistics_cells(tensor: TensorStatistics) -> list[object]:
    counts = (tensor.nan, tensor.pos_inf, tensor.neg_inf, tensor.at_limit)
    return [
        tensor_name(tensor.role, tensor.index),
        f"{tensor.dtype}{tensor.shape}",
        *map(number, (tensor.min, tensor.max, tensor.mean, tensor.l2_norm)),
        *("-" if count is None else count for count in counts),
    ]


def statistics_table(tensors: Sequence[TensorStatistics]) -> list[str]:
    return table([statistics_columns(), *map(statistics_cells, tensors)]) if tensors else []


def spots_lines(spots: Spots | None, other: str = N_("golden")) -> list[str]:
    if spots is None:
        return []
    examples = [
        f"{item.index} = {item.value}" + (f" ({tr(other)} {item.golden})" if item.golden else "")
        for item in spots.examples
    ]
    return [spots.summary, ", ".join(examples[: 2 if spots.examples[0].golden else 4])]


def _told(extent: Extent) -> str:
    facts = {
        "all": Fact("nan.all_values"),
        "positions": Fact("nan.positions", numbers=extent.numbers),
        "axis": Fact("nan.axis", axis=extent.axis, numbers=extent.numbers),
        "rows": Fact("nan.rows", numbers=extent.numbers),
        "channels": Fact("nan.channels", numbers=extent.numbers),
        "last": Fact("nan.last_values", count=extent.count),
        "every_row": Fact("nan.in_every_row"),
        "scattered": Fact("nan.scattered", count=extent.count, size=extent.size),
    }
    return say(facts[extent.kind])


def spots_of(places: Places | None) -> Spots | None:
    if places is None:
        return None
    return Spots(commas(map(_told, places.summary)), places.examples, places.map)
