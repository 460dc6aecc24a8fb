"""The finding for processes that failed by themselves."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence

from gedump.diagnosis.crash.complaints import complains_of_a_wait, complains_of_bad_values
from gedump.diagnosis.crash.crash import Crash, cited, earliest, is_before, processes_of, quoted
from gedump.diagnosis.crash.details import details_of, operator_of
from gedump.diagnosis.crash.error_log import ErrorLog
from gedump.diagnosis.crash.peers import Party
from gedump.diagnosis.finding import Certainty, Finding, Level
from gedump.records.facts import Fact

_TOGETHER_SECONDS = 60
_OF_THE_PROGRAM = (
    "hccl_config",
    "bad_argument",
    "unsupported_operator",
    "compile_error",
    "environment",
    "graph_capture",
)
"""The call, the operator or the installation is at fault, on whichever rank it ran."""

Blame = tuple[Sequence[Party], Sequence[Party]]
"""Culprits and suspects."""


def _likeness(log: ErrorLog) -> tuple[str, ...]:
    return log.cause, log.fields.get("type", ""), re.sub(r"[\d_].*", "", log.fields.get("kernel", ""))


def _workers(faulted: list[ErrorLog]) -> list[ErrorLog]:
    """Whoever only passes an exception on has no device and no rank."""
    return [log for log in faulted if log.process.is_worker or log.process.label.startswith("Worker")]


def first_fault(faulted: list[ErrorLog]) -> ErrorLog:
    """The earliest, unless it only passes on a worker's fault, or a Python exception carries a device's."""
    first, workers = earliest(faulted), _workers(faulted)
    if workers and not first.process.is_worker and first.cause in ("host_error", workers[0].cause):
        first = earliest(workers)
    if first.cause != "host_error":
        return first
    telling = [log for log in faulted if log.cause not in ("host_error", "process_exit")]
    carried = [log for log in telling if not is_before(first, log, _TOGETHER_SECONDS)]
    return earliest(carried) if carried else first


def _alike(first: ErrorLog, faulted: list[ErrorLog]) -> list[ErrorLog]:
    same = (log for log in _workers(faulted) or faulted if _likeness(log) == _likeness(first))
    return [log for log in same if not is_before(first, log, _TOGETHER_SECONDS)] or [first]


def _blame(crash: Crash, cause: str, alike: list[ErrorLog]) -> Blame:
    """If nobody waits, a fault that most ranks share is the program's."""
    processes = [log.process for log in alike]
    if cause == "hccl_mismatch":
        return [], processes
    size = crash.attempt.world_size or sum(process.is_worker for process in crash.attempt.processes)
    is_general = cause in _OF_THE_PROGRAM or (len(alike) > 1 and 2 * len(alike) > size)
    return ([] if is_general and not crash.peers.waiters else processes), []


def _unordered(first: ErrorLog, faulted: list[ErrorLog]) -> Iterator[Fact]:
    """Faults of another kind that the logs do not place after the first."""
    for log in faulted:
        assert log.fault
        assert first.fault
        if log.fault.file != first.fault.file and log.cause != first.cause and not is_before(first, log):
            yield cited(log.fault, Fact("logs.also_failed", who=log.process.identity, text=log.fault.text))


def fault_finding(
    crash: Crash, faulted: list[ErrorLog], certainty: Certainty, blame: Blame | None = None
) -> Finding:
    first = first_fault(faulted)
    alike, unordered = _alike(first, faulted), list(_unordered(first, faulted))
    culprits, suspects = blame or _blame(crash, first.cause, alike)
    finding = crash.finding(first.cause, first, alike, culprits, suspects)
    finding.certainty = "inferred" if unordered else certainty
    finding.operator = operator_of(first, first.cause)
    if first.cause == "host_error":
        _mark_exception(finding, first, alike)
    finding.headline = Fact("logs.in_operator", claim=finding.headline, operator=finding.operator)
    finding.facts.append(quoted(first))
    if (others := [log for log in alike if log is not first]) and others[0].fault:
        finding.facts.append(cited(others[0].fault, Fact("logs.same_on", who=processes_of(others))))
    finding.facts += [*unordered[:2], *crash.timeouts(culprits, since=first.at), *details_of(first)]
    finding.facts += _about_the_culprit(finding, first, alike)
    return finding


def _mark_exception(finding: Finding, first: ErrorLog, alike: list[ErrorLog]) -> None:
    """A program also raises when it notices a fault that began elsewhere."""
    name = first.fields["type"].rpartition(".")[2]
    finding.headline = Fact("logs.raised", who=finding.culprits or processes_of(alike), type=name)
    finding.may_be_victims = True
    if complains_of_bad_values(first.fields):
        finding.may_follow = Level.BAD_VALUE
    elif complains_of_a_wait(first.fields) and all(item.rank is None for item in finding.culprits):
        finding.may_follow = Level.HANG


def _about_the_culprit(finding: Finding, first: ErrorLog, alike: list[ErrorLog]) -> list[Fact]:
    if len(finding.culprits) == 1:
        return [
            Fact("logs.id", kind=name, id=first.fields[name])
            for name in ("stream", "task")
            if name in first.fields
        ]
    if finding.culprits or finding.suspects:
        return []
    return [Fact("logs.all_fail_alike") if len(alike) > 1 else Fact("logs.call_or_set_up")]
