"""From MC2 snapshots to incidents."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Sequence
from datetime import datetime, timezone

from gedump.analysis.findings import Incident, Rank
from gedump.analysis.hang.grouping import Group, group_snapshots
from gedump.analysis.hang.staged import StagedDiagnosis
from gedump.analysis.hang.summary import Snapshot
from gedump.analysis.hang.verdict import Verdict, whereabouts
from gedump.analysis.hang.windows import WindowDiagnosis
from gedump.analysis.wording import abridged, counted, listed
from gedump.formats.rank_table import RankTable


def diagnose_hangs(snapshots: Sequence[Snapshot], table: RankTable | None) -> list[Incident]:
    """Incidents with a finding first, and of those the latest first."""
    incidents = [_incident(group, table) for group in group_snapshots(snapshots, table)]
    incidents.sort(key=lambda incident: incident.time or "", reverse=True)
    return sorted(incidents, key=lambda incident: {"undecided": 1, "healthy": 2}.get(incident.kind, 0))


def _incident(group: Group, table: RankTable | None) -> Incident:
    snapshots = group.snapshots
    first = snapshots[0]
    verdict, waits = _diagnose(group)
    stage_names = list(first.progress.stage_names) if first.progress else []
    members: list[tuple[int | None, Snapshot]] = [
        *sorted(group.ranked.items()),
        *((None, item) for item in group.unranked),
    ]
    ranks = [_rank(rank, snapshot, stage_names) for rank, snapshot in members]
    for rank in ranks:
        rank.waits_for = sorted(waits.get(rank.rank, ())) if rank.rank is not None else []
    ranks += [Rank(rank=rank) for rank in verdict.culprits if rank not in group.ranked]
    notes = _add_global_ranks(ranks, group, table)
    seconds = [snapshot.seconds for snapshot in snapshots if snapshot.seconds and snapshot.seconds > 0]
    operators = sorted({snapshot.name.op_type for snapshot in snapshots if snapshot.name.op_type})
    return Incident(
        kind=verdict.kind,
        culprit_ranks=verdict.culprits,
        culprit_cores={str(rank): cores for rank, cores in verdict.cores.items()},
        stage=verdict.stage,
        world_size=group.world_size,
        evidence=verdict.evidence,
        operator=" / ".join(operators) or "An MC2 operator",
        soc=Counter(snapshot.soc for snapshot in snapshots).most_common(1)[0][0] or None,
        execution=max(snapshot.execution for snapshot in snapshots),
        time=datetime.fromtimestamp(min(seconds), timezone.utc).isoformat(timespec="seconds")
        if seconds
        else None,
        rank_source=group.rank_source,
        notes=notes,
        stage_names=stage_names,
        ranks=ranks,
    )


def _diagnose(group: Group) -> tuple[Verdict, dict[int, set[int]]]:
    if not group.ranked:
        why = "the files do not hold their ranks, and no device folders tell them"
        places = Counter(
            (item.progress.stage_name, item.execution) for item in group.unranked if item.progress
        )
        lines = [
            f"{counted(count, 'file')} in {stage} of execution {launch}"
            for (stage, launch), count in places.items()
        ]
        return Verdict("undecided", [why, *abridged(lines, 6)]), {}
    kind = WindowDiagnosis if group.snapshots[0].window else StagedDiagnosis
    diagnosis = kind(group.ranked, group.world_size, group.unreadable)
    if group.contested:
        why = f"several files claim {listed('rank', group.contested)}; give each host and run its own folder"
        return Verdict("undecided", [why, *whereabouts(diagnosis.places())]), diagnosis.waits
    verdict = diagnosis.verdict()
    # A rank that is itself in a wait is singled out by its number alone.
    if group.may_be_shifted and diagnosis.waits.keys() & set(verdict.culprits):
        why = f"the others wait for {listed('rank', verdict.culprits)}, but not every host's files are here"
        verdict = Verdict("undecided", [why, *whereabouts(diagnosis.places())])
    return verdict, diagnosis.waits


def _rank(rank: int | None, snapshot: Snapshot, stage_names: list[str]) -> Rank:
    """Adds a window's positions to `stage_names`, since a window has no list of its own."""
    host = os.path.basename(snapshot.host)
    view = Rank(
        rank=rank, host=host, device=snapshot.device, file=snapshot.file, execution=snapshot.execution
    )
    if progress := snapshot.progress:
        view.stage = None if progress.activity == "unknown" else progress.stage_name
        view.core_stages = progress.core_stages
    elif window := snapshot.window:
        view.stage, operator = window.stage, window.operator
        counts_tokens = window.stage != "DISPATCH" and not operator.a2_form
        indexes = {}
        for position in sorted(set(operator.positions)):
            name = (window.stage or "UNKNOWN") + ("" if counts_tokens else f" position {position}")
            if name not in stage_names:
                stage_names.append(name)
            indexes[position] = stage_names.index(name)
        view.core_stages = [indexes[position] for position in operator.positions]
        for core in operator.late_cores:
            view.core_stages[core] = -1
    return view


def _add_global_ranks(ranks: list[Rank], group: Group, table: RankTable | None) -> list[str]:
    """Returns what the reader should know of how ranks were found."""
    known = {
        rank.rank: group.global_ranks[rank.file]
        for rank in ranks
        if rank.rank is not None and rank.file in group.global_ranks
    }
    offsets = {global_rank - rank for rank, global_rank in known.items()}
    # Without a table, folder order is a guess; the payload's own ranks must bear it out.
    is_credible = len(set(known.values())) == len(known) and all(known[rank] >= rank for rank in known)
    if group.table_used or is_credible:
        for rank in ranks:
            if rank.rank in known:
                rank.global_rank = known[rank.rank]
            elif rank.rank is not None and len(offsets) == 1:
                rank.global_rank = rank.rank + min(offsets)
    if table and group.table_used:
        homes = {
            rank: (server, device) for server, devices in table.items() for device, rank in devices.items()
        }
        for rank in ranks:
            if rank.global_rank in homes:
                rank.host, rank.device = homes[rank.global_rank]
        return []
    notes = (
        ["the rank table was not used: its server_id and device_id values do not match every folder"]
        if table
        else []
    )
    order = "(hosts by name, then devices); --rank-table overrides that"
    if group.rank_source == "assumed" and group.ranked:
        notes.append(f"ranks are assumed from the folders {order}")
        if group.may_be_shifted:
            notes.append("the files of a whole host seem to be absent, which shifts the assumed ranks")
    elif is_credible and offsets - {0}:
        notes.append(f"global ranks are assumed from the folders {order}")
    return notes
