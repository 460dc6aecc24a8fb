"""Decides which finding leads: of the latest run that failed, the one that explains most.

A finding that another one explains is only a symptom, whatever its own level.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence

from gedump.diagnosis.finding import Finding, Level


def ranked(findings: Sequence[Finding]) -> list[Finding]:
    """The failures, the leading one first. Equal ones keep their order."""
    failures = [finding for finding in findings if finding.level < Level.HARMLESS]
    victims: dict[int, set[int | None]] = defaultdict(set)
    levels: dict[int, set[Level]] = defaultdict(set)
    for finding in failures:
        victims[finding.age].update(process.rank for process in finding.victims if process.rank is not None)
        levels[finding.age].add(finding.level)

    def weight(finding: Finding) -> tuple[int, Level]:
        if _blames_victims(finding, victims[finding.age]) or finding.may_follow in levels[finding.age]:
            return finding.age, Level.SYMPTOM
        return finding.age, finding.level

    return sorted(_without_explained_dumps(failures), key=weight)


def _blames_victims(finding: Finding, victims: set[int | None]) -> bool:
    """One kind of file does not make a culprit of a rank that another kind shows to be waiting."""
    culprits = {process.rank for process in finding.culprits}
    return finding.may_be_victims and bool(culprits) and culprits <= victims


def _without_explained_dumps(failures: list[Finding]) -> list[Finding]:
    explained = {file for finding in failures if finding.level < Level.UNDECIDED for file in finding.explains}
    return [item for item in failures if item.level != Level.FAILED_TASK or item.file not in explained]
