"""Decides which finding leads: of the latest run that failed, the one that explains most.

A finding that another one explains is only a symptom, whatever its own level.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Sequence

from gedump.diagnosis.finding import Finding, Level
from gedump.job.parts import grouped
from gedump.records.where import Process

_WAITS = (Level.KERNEL_HANG, Level.HANG, Level.TIMEOUT)


def ranked(findings: Sequence[Finding]) -> list[Finding]:
    """The failures, the leading one first. Equal ones keep their order."""
    failures = [finding for finding in findings if finding.level < Level.HARMLESS]
    symptoms = {
        item for of_one_run in grouped(failures, lambda item: item.age) for item in _symptoms(of_one_run)
    }
    oldest_fault = max((item.age for item in failures if item.level < Level.SLOW), default=0)

    def place(finding: Finding) -> tuple[int, Level]:
        age = max(finding.age, oldest_fault) if finding.level is Level.SLOW else finding.age
        return age, Level.SYMPTOM if finding in symptoms else finding.level

    return sorted(_without_explained_dumps(failures), key=place)


def _symptoms(failures: list[Finding]) -> Iterator[Finding]:
    levels = {finding.level for finding in failures}
    complaints = [finding for finding in failures if finding.may_follow in levels]
    yield from complaints
    complainers = _ranks(process for finding in complaints for process in finding.culprits)
    victims = _ranks(process for finding in failures for process in finding.victims)
    yield from _later_bad_values(failures)
    for finding in failures:
        # One kind of file does not make a culprit of a rank that another kind shows to be waiting.
        if finding.may_be_victims and _blames_only(finding, victims):
            yield finding
        # A rank that stops at another finding's fault holds up the rest.
        if finding.level in _WAITS and _blames_only(finding, complainers):
            yield finding


def _later_bad_values(failures: list[Finding]) -> list[Finding]:
    """A history has every step. What began after its fault follows from that."""
    steps = {item: item.step for item in failures if item.level is Level.BAD_VALUE and item.step is not None}
    first = min((step for item, step in steps.items() if not item.details), default=math.inf)
    return [
        item for item, step in steps.items() if step > first or (step == first and item.comes_from_the_loss)
    ]


def _ranks(processes: Iterable[Process]) -> set[int]:
    return {process.rank for process in processes if process.rank is not None}


def _blames_only(finding: Finding, ranks: set[int]) -> bool:
    return bool(finding.culprits) and all(process.rank in ranks for process in finding.culprits)


def _without_explained_dumps(failures: list[Finding]) -> list[Finding]:
    explained = {file for finding in failures if finding.level < Level.UNDECIDED for file in finding.explains}
    return [item for item in failures if item.level != Level.FAILED_TASK or item.file not in explained]
