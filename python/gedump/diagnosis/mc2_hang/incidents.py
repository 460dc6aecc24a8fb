"""From MC2 states to incidents."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Sequence

from msgspec.structs import replace

from gedump.diagnosis.findings import Incident, Rank
from gedump.diagnosis.mc2_hang.grouping import Group, group_states
from gedump.diagnosis.mc2_hang.staged import StagedDiagnosis
from gedump.diagnosis.mc2_hang.verdict import Verdict, whereabouts
from gedump.diagnosis.mc2_hang.windows import WindowDiagnosis
from gedump.formats.rank_table import RankTable
from gedump.job.job import Job
from gedump.job.ranks import device_of
from gedump.job.selection import Selection
from gedump.records.base import TaskFault, Unread
from gedump.records.mc2 import RankState
from gedump.records.where import SAME_RUN_SECONDS, Moment
from gedump.wording import abridged, counted, duration, listed

_MAX_ZONE_SECONDS = 14 * 3600


def diagnose_hangs(job: Job, *, ranks_are_logged: bool) -> list[Incident]:
    """Incidents with a finding first, and of those the latest first."""
    lost = [record for record in job._of(Unread) if record.may_hold in ("ranks", "anything")]
    states = _with_true_times(_one_for_each_task(job._of(RankState)), job._of(TaskFault))
    incidents = [
        _incident(group, job._table)
        for group in group_states(states, lost, bool(job._table) or ranks_are_logged)
    ]
    for incident in incidents:
        if ranks_are_logged and incident.rank_source == "rank_table":
            incident.rank_source = "logs"
    incidents = [incident for incident in incidents if _is_selected(incident, job._selection)]
    incidents.sort(key=lambda incident: incident.time or "", reverse=True)
    return sorted(incidents, key=lambda incident: {"undecided": 1, "healthy": 2}.get(incident.kind, 0))


def _is_selected(incident: Incident, selection: Selection) -> bool:
    ranks = (rank.rank if rank.global_rank is None else rank.global_rank for rank in incident.ranks)
    return selection.has_operator(*incident.operator.split(" / ")) and any(map(selection.has_rank, ranks))


def _one_for_each_task(states: Sequence[RankState]) -> list[RankState]:
    """A window may be both in a file of its own and in the task's exception file."""
    own_files = {
        (device_of(item.where), item.task_id, item.execution) for item in states if not item.is_from_workspace
    }
    return [
        item
        for item in states
        if not item.is_from_workspace
        or (device_of(item.where), item.task_id, item.execution) not in own_files
    ]


def _with_true_times(states: Sequence[RankState], faults: Sequence[TaskFault]) -> list[RankState]:
    """CANN stamps MC2 files in UTC, but gedump's format version 1 used local time.

    An exception file has local time in its name and UTC in its header, so it gives the difference.
    """
    stamped = {(device_of(fault.where), fault.task_id): fault for fault in faults if fault.stamp and fault.at}
    corrected = []
    for state in states:
        fault = stamped.get((device_of(state.where), state.task_id))
        if fault and abs(fault.stamp.seconds - state.at.seconds) < 60 < abs(
            fault.stamp.seconds - fault.at.seconds
        ):
            zone = round((fault.stamp.seconds - fault.at.seconds) / 900) * 900
            if abs(zone) <= _MAX_ZONE_SECONDS:
                state = replace(state, at=Moment(state.at.micros - zone * 10**6))
        corrected.append(state)
    return corrected


def _incident(group: Group, table: RankTable | None) -> Incident:
    states = group.states
    first = states[0]
    verdict, waits = _diagnose(group)
    stage_names = list(first.progress.stage_names) if first.progress else []
    members: list[tuple[int | None, RankState]] = [
        *sorted(group.ranked.items()),
        *((None, item) for item in group.unranked),
    ]
    ranks = [_rank(rank, state, stage_names) for rank, state in members]
    for rank in ranks:
        rank.waits_for = sorted(waits.get(rank.rank, ())) if rank.rank is not None else []
    ranks += [Rank(rank=rank) for rank in verdict.culprits if rank not in group.ranked]
    notes = _add_global_ranks(ranks, group, table)
    start = Moment(min((state.at.micros for state in states if state.at), default=0))
    if (spread := max(state.at.seconds for state in states) - start.seconds) > SAME_RUN_SECONDS and start:
        notes.append(
            f"the files span {duration(spread)}, but are assumed to be one execution; clocks may differ"
        )
    operators = sorted({state.operator for state in states if state.operator})
    return Incident(
        kind=verdict.kind,
        culprit_ranks=verdict.culprits,
        culprit_cores={str(rank): cores for rank, cores in verdict.cores.items()},
        stage=verdict.stage,
        world_size=group.world_size,
        evidence=verdict.evidence,
        operator=" / ".join(operators) or "An MC2 operator",
        soc=Counter(state.soc for state in states).most_common(1)[0][0] or None,
        execution=max(state.execution for state in states),
        time=start.iso(),
        rank_source=group.rank_source,
        notes=notes,
        stage_names=stage_names,
        ranks=ranks,
        suspect_ranks=verdict.suspects,
    )


def _diagnose(group: Group) -> tuple[Verdict, dict[int, set[int]]]:
    if not group.ranked:
        why = "the ranks are unknown: the files hold none, and there are no device folders"
        places = Counter(
            (item.progress.stage_name, item.execution) for item in group.unranked if item.progress
        )
        lines = [
            f"{counted(count, 'file')} in {stage} of execution {launch}"
            for (stage, launch), count in places.items()
        ]
        return Verdict("undecided", [why, *abridged(lines, 6)]), {}
    kind = WindowDiagnosis if group.states[0].window else StagedDiagnosis
    diagnosis = kind(group.ranked, group.world_size, group.unreadable)
    if group.contested:
        why = f"several files claim {listed('rank', group.contested)}; give each host and run its own folder"
        return Verdict("undecided", [why, *whereabouts(diagnosis.places())]), diagnosis.waits
    verdict = diagnosis.verdict()
    # A rank that is itself in a wait is singled out by its number alone.
    is_shifted = group.may_be_shifted or _hosts_disagree(group, diagnosis.waits)
    if is_shifted and diagnosis.waits.keys() & set(verdict.culprits):
        why = (
            f"the others wait for {listed('rank', verdict.culprits)}, but some host's files seem to be absent"
        )
        verdict = Verdict("undecided", [why, *whereabouts(diagnosis.places())])
    return verdict, diagnosis.waits


def _hosts_disagree(group: Group, waits: dict[int, set[int]]) -> bool:
    """Hosts that wait for different ranks may belong to different groups, if their ranks are only assumed."""
    awaited: dict[str, set[int]] = defaultdict(set)
    for rank, targets in waits.items():
        awaited[group.ranked[rank].where.root].update(targets)
    differing = [targets for targets in awaited.values() if targets]
    return group.rank_source == "assumed" and bool(differing) and not set.intersection(*differing)


def _rank(rank: int | None, state: RankState, stage_names: list[str]) -> Rank:
    """Adds a window's positions to `stage_names`, since a window has no list of its own."""
    where = state.where
    view = Rank(
        rank=rank, host=where.host, device=where.device, file=state.file.path, execution=state.execution
    )
    if progress := state.progress:
        view.stage = None if progress.activity == "unknown" else progress.stage_name
        view.core_stages = progress.core_stages
    elif window := state.window:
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
    seats = {rank: device_of(state.where) for rank, state in group.ranked.items()}
    known = {rank: group.global_ranks[seat] for rank, seat in seats.items() if seat in group.global_ranks}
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
    if group.table_used:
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
            notes.append("a whole host's files seem to be missing, so the assumed ranks may be wrong")
    elif is_credible and offsets - {0}:
        notes.append(f"global ranks are assumed from the folders {order}")
    return notes
