"""From the profiles or the recorded collectives of a run to findings."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from gedump.diagnosis.finding import Finding, Level, note, unchecked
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
    is_judged = False
    for window in run.of(Window):
        for finding in _of_profiles(window.profiles, run):
            is_judged |= finding.times is not None
            yield finding
    final: Sequence[CallTrace] = run.of(FinalTrace)
    traces = final or [trace for dump in run.of(CallDump) for trace in dump.traces.values()]
    if not is_judged and (timed := [trace for trace in traces if trace.timed]):
        # Other dumps were not saved for their times, so they are mentioned only if they show a loss.
        yield from (finding for finding in _of_calls(timed, run) if final or finding.level is Level.SLOW)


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
