"""From the profiles or the recorded collectives of a run to findings."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from gedump.diagnosis.finding import Finding, note, unchecked
from gedump.job.parts import CallDump
from gedump.job.profiles import Window
from gedump.job.runs import Run
from gedump.records.collectives import CallTrace, FinalTrace
from gedump.records.facts import Fact
from gedump.records.profiles import Profile
from gedump.records.recordings import Recording

# What needs numpy is imported only for a run that has times.


def slow_steps(run: Run) -> Iterator[Finding]:
    """A profile shows more than the host's times do, so they are used only without one."""
    selection, is_judged = run.store.selection, False
    for window in (item for item in run.of(Window) if selection.has_any_rank(item.ranks)):
        for finding in _of_profiles(window.profiles, run):
            is_judged |= finding.times is not None
            yield finding
    if is_judged or not selection.has_step(None):  # Recorded calls have no numbers of steps.
        return
    if final := [trace for trace in run.of(FinalTrace) if trace.timed]:
        if selection.has_any_rank(trace.where.rank for trace in final):
            yield from _of_calls(final, run)
        return
    traces = [trace for dump in run.of(CallDump) for trace in dump.traces.values()]
    if traces and all(trace.timed for trace in traces):
        # These were not saved for their times, so it needs no mention if they have too few.
        yield from (finding for finding in _of_calls(traces, run) if finding.times)


def _of_profiles(profiles: Sequence[Profile], run: Run) -> Iterator[Finding]:
    from gedump.diagnosis.slow.verdicts import verdicts
    from gedump.job.timing.device_times import device_times, whole_profiles
    from gedump.job.timing.step_times import UntimedError

    if len(profiles) == 1 and profiles[0].splits:
        yield note(Fact("slow.one_rank"))
        return
    whole, steps, flaws = whole_profiles(profiles)
    yield from map(unchecked, flaws)
    try:
        if len(whole) > 1:
            yield from verdicts(device_times(whole, steps, run.store.selection))
    except UntimedError as error:
        yield unchecked(error.reason)


def _of_calls(traces: Sequence[CallTrace], run: Run) -> Iterator[Finding]:
    from gedump.diagnosis.slow.verdicts import verdicts
    from gedump.job.timing.host_times import host_times
    from gedump.job.timing.step_times import UntimedError

    hosts = {item.where.root for item in run.of(Recording) if item.state.tool == "run"}
    try:
        yield from verdicts(host_times(traces, hosts))
    except UntimedError as error:
        yield note(error.reason)
