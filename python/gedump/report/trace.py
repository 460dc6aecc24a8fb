"""Incidents as Chrome trace events, which Perfetto opens."""

from __future__ import annotations

import json
from collections.abc import Iterator
from itertools import chain
from typing import Any, TypeAlias

from gedump.records.collectives import CallTrace
from gedump.records.mc2 import NOT_STARTED, StageState
from gedump.report.analysis.incidents import incident_headline
from gedump.report.results import Findings, Incident, Rank
from gedump.report.terminal import printable

_Event: TypeAlias = dict[str, Any]

_CLOCK = (
    "Each device has its own clock origin: 0 is that rank's first stamp. Do not compare times across ranks."
)
_ASSUMED_CYCLES_PER_US = 1000
_OPEN_ENDED = {"end": "not recorded; the length shown means nothing"}


def trace_json(findings: Findings) -> str:
    """What `gedump analyze --trace` writes: Chrome trace events, which Perfetto opens."""
    incidents = findings.incidents
    progress_of = {state.file.path: state.progress for state in findings.extras.states}
    members = [(incident, rank) for incident in incidents for rank in incident.ranks if rank.file]
    # One rank at a time, so that a large job's events are never all objects at once.
    processes = (
        json.dumps(
            list(_process(pid, incident, rank, progress_of.get(rank.file or ""))), separators=(",", ":")
        )
        for pid, (incident, rank) in enumerate(members, 1)
    )
    traces = findings.extras.traces
    start = min((call.at.micros for trace in traces for call in trace.calls if call.at.micros), default=0)
    recorded = (
        json.dumps(list(_calls(pid, trace, findings, start)), separators=(",", ":"))
        for pid, trace in enumerate(sorted(traces, key=lambda trace: trace.where.rank or 0), len(members) + 1)
    )
    events = ",\n".join(process[1:-1] for process in chain(processes, recorded))
    about = {"clock": _CLOCK, "incidents": [incident_headline(incident) for incident in incidents]}
    return f'{{"otherData":{json.dumps(about)},"traceEvents":[\n{events}\n]}}\n'


def _process(pid: int, incident: Incident, rank: Rank, progress: StageState | None) -> Iterator[_Event]:
    def metadata(kind: str, tid: int = 0, **args: object) -> _Event:
        return {"ph": "M", "name": kind, "pid": pid, "tid": tid, "args": args}

    clock = "own clock origin" if progress else "no times recorded"
    if progress and not progress.cycles_per_us:
        clock += ", a cycle drawn as 1 ns"
    name = f"rank {'?' if rank.rank is None else rank.rank}"
    if rank.rank in incident.culprit_ranks:
        name += " CULPRIT"
    where = f"{incident.operator} execution {rank.execution}, {rank.host}, device {rank.device}"
    yield metadata("process_name", name=f"{name} ({clock})")
    yield metadata("process_labels", labels=printable(where))
    yield metadata("process_sort_index", sort_index=pid)

    starts = _starts(rank, progress)
    latest = max((time for core in starts for time in core.values()), default=0)
    end = latest * 1.1 or 1
    culprit_cores = incident.culprit_cores.get(str(rank.rank), ())
    for core, entered in enumerate(starts):
        # Perfetto takes thread 0 for the idle task, and a thread's id for unique across processes.
        tid = pid * 1000 + core + 1
        yield metadata(
            "thread_name", tid, name=f"core {core} CULPRIT" if core in culprit_cores else f"core {core}"
        )
        yield metadata("thread_sort_index", tid, sort_index=core)
        times = [*entered.values(), None]
        for (stage, start), stop in zip(entered.items(), times[1:], strict=True):
            yield {
                "ph": "X",
                "name": incident.stage_names[stage] if stage >= 0 else NOT_STARTED,
                "pid": pid,
                "tid": tid,
                "ts": start,
                "dur": round((end if stop is None else stop) - start, 3),
                **({"args": _OPEN_ENDED} if stop is None else {}),
            }


def _calls(pid: int, trace: CallTrace, findings: Findings, start: int) -> Iterator[_Event]:
    """A rank's last collectives, each at the time when its host issued it, with a row for each group."""
    is_culprit = findings.conclusion and trace.where.rank in findings.conclusion.culprit_ranks
    name = f"rank {trace.where.rank}{' CULPRIT' if is_culprit else ''} (collectives, by the host's clock)"
    yield {"ph": "M", "name": "process_name", "pid": pid, "tid": 0, "args": {"name": name}}
    yield {"ph": "M", "name": "process_sort_index", "pid": pid, "tid": 0, "args": {"sort_index": pid}}
    tids = {group: pid * 1000 + at for at, group in enumerate({call.group: None for call in trace.calls}, 1)}
    for group, tid in tids.items():
        yield {"ph": "M", "name": "thread_name", "pid": pid, "tid": tid, "args": {"name": printable(group)}}
    for call in trace.calls:
        yield {
            "ph": "i",
            "name": f"{call.op or 'call'} {call.number} ({call.state})",
            "pid": pid,
            "tid": tids[call.group],
            "ts": max(call.at.micros - start, 0),
            "args": {"code": printable(call.site), "data": printable(call.payload)},
        }


def _starts(rank: Rank, progress: StageState | None) -> list[dict[int, float]]:
    """For each core, the microsecond at which it entered each stage, in that order."""
    if progress is None:
        return [{stage: 0} for stage in rank.core_stages]
    origin = min((cycle for core in progress.core_cycles for cycle in core.values()), default=0)
    rate = progress.cycles_per_us or _ASSUMED_CYCLES_PER_US
    return [
        {stage: round((cycle - origin) / rate, 3) for stage, cycle in cycles.items()} or {current: 0}
        for current, cycles in zip(rank.core_stages, progress.core_cycles, strict=True)
    ]
