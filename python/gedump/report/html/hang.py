"""An incident as a map of ranks and cores, and a list of who waits for whom."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass
from itertools import groupby
from typing import NamedTuple

from gedump.diagnosis.findings import Incident, Rank
from gedump.diagnosis.headlines import incident_headline
from gedump.wording import listed, spans

_MAX_CELLS = 100_000
"""In all the maps of a page."""
_MAX_MAPS = 16
_MAX_CORES = 128
_MAX_UNFOLDED_RANKS = 32
_MAX_WAITS = 24


class MapRow(NamedTuple):
    label: str
    place: str
    is_culprit: bool
    stages: list[int]
    culprit_cores: set[int]


class Wait(NamedTuple):
    who: str
    stage: str
    whom: str
    """Empty if the files do not show it."""
    is_culprit: bool
    awaits_culprit: bool


@dataclass
class HangView:
    title: str
    cores: int
    legend: dict[int, str]
    rows: list[MapRow]
    rows_left_out: int
    waits: list[Wait]
    waits_left_out: int


def hang_views(incidents: list[Incident]) -> list[HangView]:
    views = []
    cells_left = _MAX_CELLS
    for incident in incidents[:_MAX_MAPS]:
        cores = min(max(len(rank.core_stages) for rank in incident.ranks), _MAX_CORES)
        rows = _rows(incident)
        # A row's two labels weigh as much as several cells.
        room = cells_left // (cores + 16)
        kept = sorted(sorted(range(len(rows)), key=lambda at: not rows[at].is_culprit)[:room])
        cells_left -= len(kept) * (cores + 16)
        shown = sorted({stage for at in kept for stage in rows[at].stages if stage >= 0})
        waits = _waits(incident)
        views.append(
            HangView(
                title=incident_headline(incident),
                cores=cores,
                legend={stage: incident.stage_names[stage] for stage in shown},
                rows=[rows[at] for at in kept],
                rows_left_out=len(rows) - len(kept),
                waits=waits[:_MAX_WAITS],
                waits_left_out=len(waits[_MAX_WAITS:]),
            )
        )
    return views


def _rows(incident: Incident) -> list[MapRow]:
    """In a large job, neighbours that look the same share a row."""
    known = {rank.rank: rank for rank in incident.ranks}
    ranks = [known.get(number) or Rank(rank=number) for number in range(incident.world_size)]
    ranks += [rank for rank in incident.ranks if rank.rank is None or rank.rank >= incident.world_size]
    culprits = set(incident.culprit_ranks)

    def look(rank: Rank) -> object:
        stands_alone = len(ranks) <= _MAX_UNFOLDED_RANKS or rank.rank is None or rank.rank in culprits
        return id(rank) if stands_alone else (rank.core_stages, rank.execution)

    rows = []
    for _, same in groupby(ranks, look):
        first, *others = same
        numbers = [rank.rank for rank in (first, *others) if rank.rank is not None]
        place = [] if others or first.device is None else [f"{first.host}, device {first.device}"]
        if first.execution not in (None, incident.execution):
            place.append(f"execution {first.execution}")
        rows.append(
            MapRow(
                label=spans(numbers) or "?",
                place=", ".join(place),
                is_culprit=first.rank in culprits,
                stages=first.core_stages[:_MAX_CORES],
                culprit_cores=set(incident.culprit_cores.get(str(first.rank), ())),
            )
        )
    return rows


def _waits(incident: Incident) -> list[Wait]:
    """The culprits first, then those who wait for them."""
    if incident.kind == "healthy":
        return []
    culprits = set(incident.culprit_ranks)
    groups = defaultdict(list)
    for rank in incident.ranks:
        stage = f"in {rank.stage or 'an unknown stage'}" if rank.file else "no file"
        if rank.execution not in (None, incident.execution):
            stage += f" of execution {rank.execution}"
        if rank.rank is not None:
            groups[rank.rank in culprits, stage, tuple(rank.waits_for)].append(rank.rank)
    waits = [
        Wait(
            who=listed("rank", ranks),
            stage=stage,
            whom=listed("rank", targets) if targets else "",
            is_culprit=is_culprit,
            awaits_culprit=not culprits.isdisjoint(targets),
        )
        for (is_culprit, stage, targets), ranks in groups.items()
    ]
    return sorted(waits, key=lambda wait: (not wait.is_culprit, not wait.awaits_culprit, not wait.whom))
