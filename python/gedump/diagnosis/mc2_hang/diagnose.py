"""From the MC2 files of a run to findings."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator

from gedump.diagnosis.finding import Finding, Level, first_that_applies
from gedump.diagnosis.mc2_hang import staged, windows
from gedump.diagnosis.mc2_hang.details import HangDetails
from gedump.diagnosis.mc2_hang.groups import ExpertGroup, expert_groups
from gedump.job import clocks
from gedump.job.parts import Mc2Dump
from gedump.job.ranks import processes_in
from gedump.job.runs import Run
from gedump.job.tasks import FailedTasks
from gedump.records.base import TaskFault
from gedump.records.facts import Fact, at_most
from gedump.records.where import Process


def mc2_hangs(run: Run) -> list[Finding]:
    """The latest first."""
    findings, tasks, selection = [], FailedTasks(run.of(TaskFault)), run.store.selection
    for group in (group for dump in run.of(Mc2Dump) for group in expert_groups(dump)):
        processes = _processes(group, run)
        operators = sorted({state.operator for state in group.states if state.operator})
        ranks = [rank if process.rank is None else process.rank for rank, process in processes.items()]
        if not selection.has_operator(*operators) or not selection.has_any_rank(ranks):
            continue
        finding = _judge(group, processes)
        finding.operator = " / ".join(operators) or None
        finding.at = clocks.earliest(state.at for state in group.states)
        finding.explains = [fault.file.path for fault in tasks.written_with(group.states)]
        if run.store.table and group.global_ranks.source == "assumed":
            finding.facts.append(Fact("mc2.table_not_used"))
        assumptions = list(_assumptions(group, processes))
        finding.facts += assumptions
        if finding.cause != "undecided":
            is_shown = not assumptions and finding.cause not in ("missing_rank", "no_straggler")
            finding.certainty = "shown" if is_shown else "inferred"
        findings.append(finding)
    return clocks.latest_first(findings, lambda finding: finding.at)


def _judge(group: ExpertGroup, processes: dict[int, Process]) -> Finding:
    if not group.ranked:
        return unknown_ranks(group)
    if group.states[0].window:
        finding = first_that_applies(windows.RULES, windows.WindowHang(group, processes))
    else:
        finding = first_that_applies(staged.RULES, staged.StagedHang(group, processes))
    assert finding  # The last rule always applies.
    return finding


def unknown_ranks(group: ExpertGroup) -> Finding:
    """Without ranks there are no waits to follow."""
    places = Counter(
        Fact("mc2.in_stage", stage=item.progress.stage_name, execution=item.execution)
        for item in group.unranked
        if item.progress
    )
    facts = [Fact("mc2.files_are", count=count, place=place) for place, count in places.items()]
    return Finding(
        rule=unknown_ranks.__name__,
        cause="undecided",
        level=Level.UNDECIDED,
        facts=[Fact("mc2.ranks_unknown"), *at_most(6, facts)],
        file=group.states[0].file.path,
        details=HangDetails(group, {}, [], {}, None, [], {}),
    )


def _processes(group: ExpertGroup, run: Run) -> dict[int, Process]:
    """By rank in the group."""
    global_ranks = group.global_ranks.of_group(group.ranked, group.world_size)
    listed = processes_in(run.store.table or {}) if group.global_ranks.source == "rank_table" else {}
    processes = {rank: Process(rank=global_ranks.get(rank)) for rank in range(group.world_size)}
    for rank, state in group.ranked.items():
        processes[rank] = Process(
            rank=global_ranks.get(rank), host=state.where.host, device=state.where.device
        )
    return processes | {rank: listed[own] for rank, own in global_ranks.items() if own in listed}


def _assumptions(group: ExpertGroup, processes: dict[int, Process]) -> Iterator[Fact]:
    if group.rank_source == "assumed" and group.ranked:
        yield Fact("mc2.ranks_assumed")
    elif group.global_ranks.source == "assumed" and any(
        item.rank not in (None, rank) for rank, item in processes.items()
    ):
        yield Fact("mc2.global_ranks_assumed")
    if group.may_be_shifted:
        yield Fact("mc2.host_missing")
    times = [state.at for state in group.states]
    if (spread := clocks.distance(clocks.earliest(times), clocks.latest(times))) > clocks.SAME_RUN_SECONDS:
        yield Fact("mc2.hours_apart", seconds=spread)
