"""From the recorded collectives of a run to findings."""

from __future__ import annotations

from collections.abc import Iterator

from gedump.diagnosis.collective_hang.hang import CollectiveHang
from gedump.diagnosis.collective_hang.open_calls import OpenCalls
from gedump.diagnosis.collective_hang.rules import RULES
from gedump.diagnosis.collective_hang.snapshot import Snapshot
from gedump.diagnosis.finding import Finding, all_clear, first_that_applies, note
from gedump.job import clocks
from gedump.job.parts import CallDump
from gedump.job.runs import Run
from gedump.records.base import Unread
from gedump.records.collectives import PythonStack
from gedump.records.facts import Fact


def collective_hangs(run: Run) -> Iterator[Finding]:
    for dump in run.of(CallDump):
        traces, calls = dump.traces, OpenCalls(Snapshot(dump.traces))
        # A rank that fails to dump leaves the file of an earlier dump in place.
        if calls.moved_while_dumping() and (stale := clocks.stale(list(traces.values()))):
            ranks = {trace.where.rank or 0 for trace in stale}
            yield note(Fact("flight_recorder.stale", ranks=sorted(ranks)))
            calls = OpenCalls(Snapshot({rank: traces[rank] for rank in traces if rank not in ranks}))
        unread = {item.where.rank for item in run.of(Unread) if item.may_hold in ("collectives", "anything")}
        stacks = {(stack.where.root, stack.where.rank): stack.site for stack in run.of(PythonStack)}
        sites = {
            rank: stacks[key] for rank, item in traces.items() if (key := (item.where.root, rank)) in stacks
        }
        finding = first_that_applies(RULES, CollectiveHang(calls, unread, sites))
        yield finding or all_clear(Fact("flight_recorder.all_finished", count=len(traces)))
