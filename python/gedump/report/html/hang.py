"""An incident as a map of ranks and cores, and a list of who waits for whom."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass
from typing import NamedTuple

from gedump.report.analysis.incidents import incident_headline, place_of
from gedump.report.html.page import folded, most_needed
from gedump.report.results import Incident, Rank, WaitLink
from gedump.report.wording import commas, levels, listed, spans

_MAX_CELLS = 100_000
"""In all the maps of a page."""
_MAX_MAPS = 16
_MAX_CORES = 128


class MapRow(NamedTuple):
    label: str
    place: str
    is_culprit: bool
    stages: list[int]
    culprit_cores: set[int]


@dataclass
class HangView:
    title: str
    cores: int
    legend: dict[int, str]
    rows: list[MapRow]
    rows_left_out: int
    waits: list[WaitLink]


def hang_views(incidents: list[Incident]) -> list[HangView]:
    views = []
    cells_left = _MAX_CELLS
    for incident in incidents[:_MAX_MAPS]:
        cores = min(max(len(rank.core_stages) for rank in incident.ranks), _MAX_CORES)
        rows = _rows(incident)
        # A row's two labels weigh as much as several cells.
        room = cells_left // (cores + 16)
        kept = most_needed(rows, room, lambda row: not row.is_culprit)
        cells_left -= len(kept) * (cores + 16)
        shown = sorted({stage for row in kept for stage in row.stages if stage >= 0})
        views.append(
            HangView(
                title=incident_headline(incident),
                cores=cores,
                legend={stage: incident.stage_names[stage] for stage in shown},
                rows=kept,
                rows_left_out=len(rows) - len(kept),
                waits=_waits(incident),
            )
        )
    return views


def _rows(incident: Incident) -> list[MapRow]:
    known = {rank.rank: rank for rank in incident.ranks}
    ranks = [known.get(number) or Rank(rank=number) for number in range(incident.world_size)]
    ranks += [rank for rank in incident.ranks if rank.rank is None or rank.rank >= incident.world_size]
    culprits = set(incident.culprit_ranks)

    def look(rank: Rank) -> object:
        return None if rank.rank is None or rank.rank in culprits else (rank.core_stages, rank.execution)

    rows = []
    for first, *others in folded(ranks, look):
        numbers = [rank.rank for rank in (first, *others) if rank.rank is not None]
        place = [] if others or first.device is None else [commas([first.host, levels(device=first.device)])]
        if first.execution not in (None, incident.execution):
            place.append(levels(execution=first.execution))
        rows.append(
            MapRow(
                label=spans(numbers) or "?",
                place=commas(place),
                is_culprit=first.rank in culprits,
                stages=first.core_stages[:_MAX_CORES],
                culprit_cores=set(incident.culprit_cores.get(str(first.rank), ())),
            )
        )
    return rows


def _waits(incident: Incident) -> list[WaitLink]:
    """Those who wait for a culprit come first."""
    culprits, groups = set(incident.culprit_ranks), defaultdict(list)
    for rank in incident.ranks if incident.kind != "healthy" else ():
        if rank.rank is not None and rank.rank not in culprits:
            groups[tuple(rank.waits_for), place_of(rank, incident)].append(rank.rank)
    return [
        WaitLink(listed("rank", groups[awaited, place]), listed("rank", awaited) if awaited else "", place)
        for awaited, place in sorted(groups, key=lambda key: (culprits.isdisjoint(key[0]), not key[0]))
    ]
