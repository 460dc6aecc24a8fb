"""Fills `Findings` from what the diagnoses found."""

from __future__ import annotations

from collections.abc import Sequence

from gedump.diagnosis.exception import FailedTask
from gedump.diagnosis.finding import Finding, Level
from gedump.diagnosis.mc2_hang.details import HangDetails
from gedump.diagnosis.nan.details import Repeats
from gedump.job import clocks
from gedump.job.runs import Run
from gedump.job.store import Store
from gedump.records.base import Unread
from gedump.records.collectives import CallTrace
from gedump.records.facts import Fact
from gedump.records.history import History
from gedump.records.mc2 import RankState
from gedump.records.where import natural_key
from gedump.report.analysis.conclusion import Entries, cannot_tell, leading_conclusion
from gedump.report.analysis.exceptions import exception_of, likeness
from gedump.report.analysis.failures import failure_of
from gedump.report.analysis.incidents import incident_of
from gedump.report.analysis.numerics import numeric_headline, numeric_of
from gedump.report.analysis.wait_links import links_by_place
from gedump.report.results import Extras, Findings, RankStep
from gedump.report.wording import problems_of, say


def findings_of(
    found: Sequence[Finding], failures: Sequence[Finding], store: Store, runs: Sequence[Run], root: str
) -> Findings:
    """`failures` are those of `found` in their ranking."""
    findings = Findings(
        files=store.files,
        operators=store.executions,
        processes=sum(run.processes for run in runs),
        ignored=store.ignored.total(),
        hosts=store.hosts,
    )
    places = _add_entries(findings, found)
    _link_exceptions(findings, found, places)
    _add_notes_and_problems(findings, found, store, root)
    findings.extras = _extras(found, store)
    findings.extras.wait_rows = {
        index: links_by_place(finding.waits)
        for finding, (name, index) in places.items()
        if name == "failures"
    }
    findings.rank_steps = _rank_steps([*failures, *found])
    _add_histories(
        findings, places, found, [run for run in runs if run.age == (failures[0].age if failures else 0)]
    )
    if failures:
        findings.lead = places[failures[0]]
        earlier = (places[item] for item in failures if item.age > failures[0].age)
        findings.extras.earlier_failures = {index for name, index in earlier if name == "failures"}
        findings.conclusion = leading_conclusion(failures, places, findings)
        findings.extras.is_led_by_history = failures[0].step is not None and not failures[0].details
        if failures[0].age:
            findings.notes.append(say(Fact("files.later_run")))
    elif findings.problems:
        findings.conclusion = cannot_tell(findings.problems)
    return findings


def _add_entries(findings: Findings, found: Sequence[Finding]) -> Entries:
    def order(finding: Finding) -> tuple[int, list[str | int]]:
        if isinstance(finding.details, FailedTask):
            return 0, natural_key(finding.file or "")
        return finding.level if finding.details and finding.level >= Level.UNDECIDED else 0, []

    places = {}
    for finding in sorted((item for item in found if item.level <= Level.HARMLESS), key=order):
        details = finding.details
        entry: object
        if isinstance(details, HangDetails):
            name, entry = "incidents", incident_of(finding, details)
        elif isinstance(details, Repeats):
            name, entry = "numerics", numeric_of(details)
        elif isinstance(details, FailedTask):
            name, entry = "exceptions", exception_of(finding, details)
        else:
            name, entry = "failures", failure_of(finding)
        places[finding] = name, len(getattr(findings, name))
        getattr(findings, name).append(entry)
    return places


def _link_exceptions(findings: Findings, found: Sequence[Finding], places: Entries) -> None:
    by_file = {report.file: report for report in findings.exceptions}
    for finding, (name, index) in places.items():
        for file in finding.explains:
            setattr(by_file[file], "incident" if name == "incidents" else "failure", index)
    latest: dict[object, int] = {}
    tasks = [finding for finding in found if isinstance(finding.details, FailedTask)]
    for task in clocks.latest_first(tasks, lambda task: task.at, exactly=True):
        index = places[task][1]
        report = findings.exceptions[index]
        if (first := latest.setdefault(likeness(report), index)) != index:
            report.like = first


def _add_notes_and_problems(findings: Findings, found: Sequence[Finding], store: Store, root: str) -> None:
    notes: dict[str, Fact] = {}
    for finding in (item for item in found if item.level is Level.NOTE):
        notes.setdefault(finding.facts[0].name, finding.facts[0])  # That of the latest run.
    findings.notes = list(map(say, [*store.notes, *notes.values()]))
    problems = {*store.problems, *(item.facts[0] for item in found if item.level is Level.UNCHECKED)}
    # Such a file means that something failed. That prevents an all-clear, but adds little to a finding.
    skipped = [item for item in store.of(Unread) if item.kind == "unsupported"]
    if skipped and findings.exit_status == 1:
        problems -= {item.problem for item in skipped}
        findings.notes.append(say(Fact("files.skipped", count=len(skipped), message=skipped[0].message)))
    findings.problems = problems_of(problems)
    is_checked = findings.operators or findings.processes or any(item.cause == "healthy" for item in found)
    if findings.exit_status == 0 and not is_checked:
        filtered = Fact("files.nothing_left", file=root, selection=str(store.selection))
        findings.problems = problems_of(
            [filtered if store.selection else Fact("files.nothing_to_check", file=root)]
        )


def _rank_steps(found: Sequence[Finding]) -> list[RankStep]:
    if not (times := next((finding.times for finding in found if finding.times), None)):
        return []
    means = (part.mean(axis=1).round(6).tolist() for part in (times.compute, times.waiting, times.idle))
    return [
        RankStep(
            rank=process.rank or 0,
            stage=times.stage_of[row],
            source="profile" if times.profiles else "host",
            compute=compute,
            waiting=waiting,
            idle=idle,
        )
        for row, (process, compute, waiting, idle) in enumerate(zip(times.processes, *means, strict=True))
    ]


def _extras(found: Sequence[Finding], store: Store) -> Extras:
    extras = Extras(store.of(RankState), store.of(CallTrace), workers=store.workers)
    for finding in sorted(found, key=lambda finding: finding.level):
        for item in finding.details.occurrences if isinstance(finding.details, Repeats) else ():
            if item.step:
                extras.steps.setdefault(item.step, []).append(item)
    by_weight = sorted(found, key=lambda finding: (finding.level, finding.age))
    extras.curves = next((finding.curves for finding in by_weight if finding.curves), [])
    clear = (item for item in found if item.cause == "healthy" and not item.age)
    extras.all_clears = [say(item.headline) for item in clear if item.headline]
    for step in store.steps:
        extras.steps.setdefault(step, [])
    return extras


def _add_histories(
    findings: Findings, places: Entries, found: Sequence[Finding], runs: Sequence[Run]
) -> None:
    extras = findings.extras
    extras.histories = [history for run in runs for history in run.of(History)]
    for finding in found if extras.histories else ():
        if finding.step is None or finding.age != runs[0].age:
            continue
        if not finding.details:
            extras.marks.append((finding.step, say(finding.headline or finding.facts[0])))
        elif (numeric := findings.numerics[places[finding][1]]) is findings.verdict:
            extras.marks.append((finding.step, numeric_headline(numeric, findings)))
