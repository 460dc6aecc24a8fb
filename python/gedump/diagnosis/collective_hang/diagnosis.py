"""From the recorded collectives of a job to its failures."""

from __future__ import annotations

from dataclasses import dataclass, field
from statistics import median

from gedump.diagnosis.collective_hang.snapshot import Snapshot, split_into_dumps
from gedump.diagnosis.collective_hang.story import tell
from gedump.diagnosis.collective_hang.verdict import Judge, Verdict
from gedump.diagnosis.collective_hang.waiting import Waiting
from gedump.diagnosis.findings import Failure
from gedump.job.job import Job
from gedump.records.base import Unread
from gedump.records.collectives import CallTrace, PythonStack
from gedump.wording import counted, listed

_STALE_SECONDS = 300


@dataclass
class CollectiveFindings:
    failures: list[Failure] = field(default_factory=list)
    processes: int = 0
    notes: list[str] = field(default_factory=list)


def diagnose_collectives(job: Job) -> CollectiveFindings:
    found = CollectiveFindings()
    unreadable = {item.where.rank for item in job._of(Unread) if item.may_hold in ("collectives", "anything")}
    stacks = {(stack.where.root, stack.where.rank): stack for stack in job._of(PythonStack)}
    for dump in split_into_dumps(job._of(CallTrace)):
        if not any(map(job._selection.has_rank, dump)):
            continue
        found.processes += len(dump)
        waiting = _without_stale_files(dump, found.notes)
        verdict = Judge(waiting, unreadable).verdict() or _doubt(waiting.snapshot)
        if verdict is None:
            found.notes.append(
                f"all collectives finished on {counted(len(dump), 'rank')}; other hangs are not visible"
            )
            continue
        own = {
            rank: stacks[key] for rank, trace in dump.items() if (key := (trace.where.root, rank)) in stacks
        }
        found.failures.append(tell(waiting, verdict, own))
    return found


def _doubt(snapshot: Snapshot) -> Verdict | None:
    """Why files without an open call are still no all-clear."""
    if snapshot.missing:
        why = f"no call is open, but there is no dump of {listed('rank', snapshot.missing)}"
    elif not any(trace.calls for trace in snapshot.traces.values()):
        why = "the dumps hold no calls; set TORCH_HCCL_TRACE_BUFFER_SIZE or TORCH_FR_BUFFER_SIZE to 2000"
    else:
        return None
    return Verdict("undecided", reasons=[why])


def _without_stale_files(dump: dict[int, CallTrace], notes: list[str]) -> Waiting:
    """A rank that fails to dump leaves the file of an earlier dump in place."""
    waiting = Waiting(Snapshot(dump))
    if not waiting.moved_while_dumping():
        return waiting
    usual = median(trace.at.seconds for trace in dump.values())
    fresh = {
        rank: trace
        for rank, trace in dump.items()
        if not trace.at or usual - trace.at.seconds < _STALE_SECONDS
    }
    if len(fresh) == len(dump):
        return waiting
    notes.append(
        f"the dump of {listed('rank', dump.keys() - fresh.keys())} is older than the rest, and was left out"
    )
    return Waiting(Snapshot(fresh))
