"""Every diagnosis. A new one is one more line here."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence

from gedump.diagnosis.collective_hang.diagnose import collective_hangs
from gedump.diagnosis.crash.diagnose import crashes
from gedump.diagnosis.exception import failed_tasks
from gedump.diagnosis.finding import Finding, Level, note
from gedump.diagnosis.mc2_hang.diagnose import mc2_hangs
from gedump.diagnosis.nan.diagnose import bad_values
from gedump.diagnosis.slow.diagnose import slow_steps
from gedump.diagnosis.standstill import standstill
from gedump.diagnosis.training.diagnose import training_faults
from gedump.diagnosis.training.leaks import leaks
from gedump.diagnosis.training.replicas import replica_drift
from gedump.diagnosis.unfinished import unfinished_records
from gedump.diagnosis.versions import setups, versions
from gedump.diagnosis.wrong_operator import wrong_operators
from gedump.job.runs import Run

DIAGNOSES: tuple[Callable[[Run], Iterable[Finding]], ...] = (
    crashes,
    mc2_hangs,
    collective_hangs,
    wrong_operators,
    bad_values,
    replica_drift,
    training_faults,
    standstill,
    slow_steps,
    leaks,
    failed_tasks,
    unfinished_records,
    versions,
    setups,
)
"""Each gives its most telling finding first. None reads a file."""


def diagnose(runs: Sequence[Run]) -> Iterator[Finding]:
    found: list[Finding] = []
    for diagnosis in DIAGNOSES:
        for run in runs:
            for finding in diagnosis(run):
                finding.age, finding.rule = run.age, finding.rule or diagnosis.__name__
                found.append(finding)
    found = [finding for finding in found if not _joins_another(finding, found)]
    failed = {finding.age for finding in found if finding.level < Level.UNFINISHED}
    for finding in found:
        is_explained = finding.level is Level.UNFINISHED and finding.age in failed
        yield note(finding.facts[0]) if is_explained else finding


def _joins_another(part: Finding, found: Sequence[Finding]) -> bool:
    others = (item for item in found if item is not part and item.age == part.age)
    whole = next(filter(part.is_part_of, others), None) if part.is_part_of else None
    if whole:
        for fact in part.facts:
            fact.file = fact.file or part.file
        whole.facts = [*whole.facts, *part.facts]
    return whole is not None
