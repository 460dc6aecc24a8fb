"""Records of `watch`, `check` and `run` that do not reach the end of their job."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from gedump.diagnosis.finding import Finding, Level, note
from gedump.job import clocks
from gedump.job.parts import grouped
from gedump.job.runs import Run
from gedump.records.facts import Fact
from gedump.records.recordings import Recording
from gedump.records.where import Process

_MAX_REASONS = 4


def unfinished_records(run: Run) -> Iterator[Finding]:
    """What a record does not cover may have gone wrong, so it gives no all-clear."""
    recordings = run.of(Recording)
    if unfinished := [item for item in recordings if item.state.ending != "finished"]:
        # The one that tells its reason comes before those that were only killed.
        unfinished.sort(key=lambda item: (item.state.ending is None, item.state.rank or 0))
        kinds = grouped(unfinished, lambda item: (item.state.tool, item.state.ending, item.state.reason))
        yield Finding(
            cause="unfinished",
            level=Level.UNFINISHED,
            headline=Fact("record.unfinished"),
            facts=list(map(_why, kinds[:_MAX_REASONS])),
            at=clocks.latest(item.at for item in unfinished),
        )
    if len(run.store.starts) > 1:
        yield note(Fact("record.runs", count=len(run.store.starts)))
    if trimmed := next((item for item in recordings if item.state.removed), None):
        spans = [str(first) if first == last else f"{first}-{last}" for first, last in trimmed.state.removed]
        yield note(Fact("record.removed", spans=spans, who=_process(trimmed)))


def _process(recording: Recording) -> Process:
    return Process(rank=recording.state.rank, pid=recording.state.pid)


def _why(alike: Sequence[Recording]) -> Fact:
    first = min(alike, key=lambda item: item.state.steps)
    state, file = first.state, first.file.path
    if state.tool == "run":
        hosts = list(dict.fromkeys(item.state.host for item in alike))
        if state.ending is None:
            return Fact("record.run_has_no_end", file=file, hosts=hosts, time=first.at.iso())
        return Fact(
            "record.run_stopped", file=file, hosts=hosts, reason=state.reason, status=state.exit_status
        )
    who = list(map(_process, alike))
    if state.ending is None:
        return Fact("record.has_no_end", file=file, who=who, step=state.steps)
    if state.ending == "raised":
        return Fact("record.raised", file=file, who=who, step=state.steps, reason=state.reason)
    return Fact("record.stopped", file=file, tool=state.tool, who=who, step=state.steps, reason=state.reason)
