"""The entries of `incidents`."""

from __future__ import annotations

import os
from collections import Counter
from typing import cast

from gedump.diagnosis.finding import Finding
from gedump.diagnosis.mc2_hang.details import HangDetails
from gedump.records.mc2 import RankState, Window
from gedump.report.results import Incident, IncidentKind, Rank
from gedump.report.terminal import Rows
from gedump.report.wording import (
    abridged,
    advice_for,
    commas,
    levels,
    phrase,
    said,
    show_command,
    with_details,
)
from gedump.translation import N_, tr

_HEADLINES = {
    "healthy": N_("{operator} finished execution {execution} ({details}){time:? at _}"),
    "undecided": N_("{operator} left dumps in execution {execution} ({details}){time:? at _}"),
}
_HUNG = N_("{operator} hung in execution {execution} ({details}){time:? at _}")


def incident_of(finding: Finding, hang: HangDetails) -> Incident:
    group, states = hang.group, hang.group.states
    stage_names = list(states[0].progress.stage_names) if states[0].progress else []
    ranks = [_rank(rank, state, stage_names) for rank, state in sorted(group.ranked.items())]
    ranks += [_rank(None, state, stage_names) for state in group.unranked]
    ranks += [Rank(rank=rank) for rank in hang.culprits if rank not in group.ranked]
    for rank in ranks:
        if rank.rank is not None:
            process = hang.processes[rank.rank]
            rank.global_rank, rank.host, rank.device = process.rank, process.host, process.device
            rank.waits_for = sorted(hang.waits.get(rank.rank, ()))
    return Incident(
        kind=cast(IncidentKind, finding.cause),
        culprit_ranks=hang.culprits,
        culprit_cores={str(rank): cores for rank, cores in hang.cores.items()},
        stage=hang.stage,
        world_size=group.world_size,
        evidence=said(finding.facts, "Why"),
        operator=finding.operator or tr("An MC2 operator"),
        soc=Counter(state.soc for state in states).most_common(1)[0][0] or None,
        execution=max(state.execution for state in states),
        time=finding.at.iso(),
        rank_source=group.rank_source,
        notes=said(finding.facts, "Note"),
        stage_names=stage_names,
        ranks=ranks,
        suspect_ranks=hang.suspects,
    )


def _rank(rank: int | None, state: RankState, stage_names: list[str]) -> Rank:
    where = state.where
    view = Rank(
        rank=rank, host=where.host, device=where.device, file=state.file.path, execution=state.execution
    )
    if progress := state.progress:
        view.stage = None if progress.activity == "unknown" else progress.stage_name
        view.core_stages = progress.core_stages
    elif state.window:
        view.stage, view.core_stages = state.window.stage, _core_stages(state.window, stage_names)
    return view


def _core_stages(window: Window, stage_names: list[str]) -> list[int]:
    """Adds the window's positions to `stage_names`, since a window has no list of its own."""
    operator, indexes = window.operator, {}
    counts_tokens = window.stage != "DISPATCH" and not operator.a2_form
    for position in sorted(set(operator.positions)):
        name = phrase(
            "{stage}{position:? position _}",
            stage=window.stage or "UNKNOWN",
            position=None if counts_tokens else position,
        )
        if name not in stage_names:
            stage_names.append(name)
        indexes[position] = stage_names.index(name)
    stages = [indexes[position] for position in operator.positions]
    for core in operator.late_cores:
        stages[core] = -1
    return stages


def incident_headline(incident: Incident, *, dated: bool = False) -> str:
    return phrase(
        _HEADLINES.get(incident.kind, _HUNG),
        operator=incident.operator,
        execution=incident.execution,
        details=commas([phrase("{count:count rank}", count=incident.world_size), incident.soc]),
        time=incident.time if dated else None,
    )


def incident_advice(incident: Incident) -> list[str]:
    culprits = [rank for rank in incident.ranks if rank.rank in incident.culprit_ranks]
    files = [rank.file for rank in culprits or incident.ranks if rank.file]
    return advice_for("mc2", incident.kind) or list(map(show_command, files[:1]))


def incident_rows(incident: Incident, task: list[str]) -> Rows:
    """The answer, the evidence, then what to do."""
    if incident.kind == "healthy":
        return [(N_("Healthy"), incident.evidence), (N_("Note"), incident.notes)]
    culprits = [rank for rank in incident.ranks if rank.rank in incident.culprit_ranks]
    answer = abridged([_culprit(incident, rank) for rank in culprits], 4)
    if len(culprits) > 4:
        answer[-1] += phrase(" ({ranks:list rank} in all)", ranks=incident.culprit_ranks)
    if not answer:
        answer = [
            tr("none: every rank waits in {stage}", stage=incident.stage)
            if incident.kind == "no_straggler"
            else tr("unknown (undecided)")
        ]
    files = [rank.file for rank in culprits or incident.ranks if rank.file]
    folders = list(dict.fromkeys(os.path.dirname(file) or "." for file in files)) if culprits else []
    return [
        (N_("Culprit"), answer),
        (N_("Folder"), abridged(folders, 3)),
        (N_("Why"), incident.evidence),
        (N_("Note"), incident.notes),
        (N_("Task"), task),
        (N_("Next"), incident_advice(incident)),
    ]


def _culprit(incident: Incident, rank: Rank) -> str:
    where = []
    if rank.global_rank not in (None, rank.rank):
        where.append(tr("global rank {rank}", rank=rank.global_rank))
    if rank.host and len({other.host for other in incident.ranks if other.host}) > 1:
        where.append(levels(host=rank.host))
    if rank.device is not None:
        where.append(levels(device=rank.device))
    parts = [with_details(f"rank {rank.rank}", *where)]
    if cores := incident.culprit_cores.get(str(rank.rank)):
        parts.append(phrase("{cores:list core}", cores=cores))
    if rank.stage:
        parts.append(place_of(rank, incident))
    elif rank.file is None:
        parts.append(tr("missing"))
    return commas(parts)


def place_of(rank: Rank, incident: Incident) -> str:
    execution = None if rank.execution == incident.execution else rank.execution
    return phrase(
        "in {stage:or an unknown stage}{execution:? of execution _}", stage=rank.stage, execution=execution
    )
