"""Memory that grows with every step."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from itertools import pairwise

from gedump.diagnosis.finding import Finding, Level, note
from gedump.diagnosis.training.faults import NAMES
from gedump.job.runs import Run
from gedump.records.facts import Fact
from gedump.records.history import History
from gedump.records.recordings import Recording
from gedump.records.series import Quantity, Reading
from gedump.records.where import Process

_MEMORIES: tuple[Quantity, ...] = ("device_memory", "host_memory")
_SPANS = 5
_LEAST_BYTES = 4 << 20
_LEAST_SHARE = 0.25
"""Each span grows by at least this share of the mean growth."""
_RAN_OUT = re.compile(r"MemoryError|out of memory|can't allocate memory")


def _rate(readings: Sequence[Reading]) -> float | None:
    """In bytes a step. A job warms up, and a cache fills, so only the last half or quarter counts."""
    rate, cut = _steady_rate(readings[len(readings) // 2 :], _SPANS), len(readings) * 3 // 4
    # A buffer that is emptied now and then grows for a short time too, but to no new height.
    if rate or readings[-1].value < _LEAST_BYTES + max((item.value for item in readings[:cut]), default=0):
        return rate
    return _steady_rate(readings[cut:], 4 * _SPANS)


def _steady_rate(late: Sequence[Reading], fewest: int) -> float | None:
    """They are cut into spans. Batches differ in size, but the lowest value of each span shows what stays."""
    if len(late) < fewest:
        return None
    spans = (late[len(late) * at // _SPANS : len(late) * (at + 1) // _SPANS] for at in range(_SPANS))
    lowest = [min(span, key=lambda reading: reading.value) for span in spans]
    growth, steps = lowest[-1].value - lowest[0].value, (lowest[-1].step or 0) - (lowest[0].step or 0)
    least = _LEAST_SHARE * growth / (_SPANS - 1)
    is_steady = all(later.value - earlier.value >= least for earlier, later in pairwise(lowest))
    return growth / steps if is_steady and _LEAST_BYTES <= growth < 1 << 64 and steps > 0 else None


def _leak(quantity: Quantity, run: Run) -> Fact | None:
    leaks = []
    for history in run.of(History):
        if (series := run.series_in(history, quantity)) and (rate := _rate(series.readings)):
            leaks.append((rate, history, series.readings[-1]))
    if not leaks:
        return None
    rate, history, last = max(leaks, key=lambda leak: leak[0])
    return Fact(
        "history.leak",
        file=history.file.path,
        memory=NAMES[quantity],
        who=[own.process for _, own, _ in leaks if own.where.rank is not None],
        rate=rate,
        size=last.value,
        step=last.step,
    )


def _may_follow_a_leak(failure: Finding) -> bool:
    return failure.cause == "out_of_memory" or any(fact.name == "logs.killed" for fact in failure.facts)


def leaks(run: Run) -> Iterator[Finding]:
    if not (found := [leak for quantity in _MEMORIES if (leak := _leak(quantity, run))]):
        return
    finding = note(Fact("history.leaks", leaks=found))
    # A record of `watch` shows the exception even if no log does.
    for recording in [item for item in run.of(Recording) if _RAN_OUT.search(item.state.reason)][:1]:
        who, state = Process(rank=recording.state.rank, pid=recording.state.pid), recording.state
        finding = Finding(
            cause="out_of_memory",
            level=Level.OWN_FAULT,
            headline=Fact("history.out_of_memory", who=who, step=state.steps, reason=state.reason),
            certainty="shown",
            facts=finding.facts,
            culprits=[who],
            file=recording.file.path,
        )
    finding.facts.append(Fact("history.find_the_leak"))
    finding.is_part_of = _may_follow_a_leak
    yield finding
