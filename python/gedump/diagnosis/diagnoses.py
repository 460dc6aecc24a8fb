"""Every diagnosis. A new one is one more entry here."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

from gedump.diagnosis.finding import Finding, Level, note
from gedump.job.attempts import Attempt
from gedump.job.parts import CallDump, Mc2Dump
from gedump.job.profiles import Window
from gedump.job.runs import Run
from gedump.job.steps import Step
from gedump.on_demand import OnDemand
from gedump.records.base import Overflow, TaskFault
from gedump.records.collectives import FinalTrace
from gedump.records.history import History
from gedump.records.logs import HostLog, Installed
from gedump.records.recordings import Recording
from gedump.records.series import Series
from gedump.records.setups import Setup
from gedump.records.standstills import Standstill


class Diagnosis(NamedTuple):
    judge: Callable[[Run], Iterable[Finding]]
    """It gives its most telling finding first, and reads no file."""
    evidence: tuple[type, ...]
    """It is asked only about a run that has one of these."""


DIAGNOSES = (
    Diagnosis(OnDemand("diagnosis.crash.diagnose.crashes"), (Attempt, HostLog)),
    Diagnosis(OnDemand("diagnosis.mc2_hang.diagnose.mc2_hangs"), (Mc2Dump,)),
    Diagnosis(OnDemand("diagnosis.collective_hang.diagnose.collective_hangs"), (CallDump,)),
    Diagnosis(OnDemand("diagnosis.wrong_operator.wrong_operators"), (Recording,)),
    Diagnosis(OnDemand("diagnosis.nan.diagnose.bad_values"), (Step, Overflow)),
    Diagnosis(OnDemand("diagnosis.training.replicas.replica_drift"), (History,)),
    Diagnosis(OnDemand("diagnosis.training.diagnose.training_faults"), (History, Series)),
    Diagnosis(OnDemand("diagnosis.standstill.standstill"), (Standstill,)),
    Diagnosis(OnDemand("diagnosis.slow.diagnose.slow_steps"), (Window, FinalTrace, CallDump)),
    Diagnosis(OnDemand("diagnosis.training.leaks.leaks"), (History,)),
    Diagnosis(OnDemand("diagnosis.exception.failed_tasks"), (TaskFault,)),
    Diagnosis(OnDemand("diagnosis.unfinished.unfinished_records"), (Recording,)),
    Diagnosis(OnDemand("diagnosis.versions.versions"), (Installed,)),
    Diagnosis(OnDemand("diagnosis.versions.setups"), (Setup,)),
)


def diagnose(runs: Sequence[Run]) -> Iterator[Finding]:
    found: list[Finding] = []
    for judge, evidence in DIAGNOSES:
        for run in (run for run in runs if any(map(run.has, evidence))):
            for finding in judge(run):
                finding.age, finding.rule = run.age, finding.rule or judge.__name__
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
