"""Fills `Findings` from what the diagnoses found."""

from __future__ import annotations

from collections.abc import Sequence

from gedump.diagnosis.exception import FailedTask
from gedump.diagnosis.finding import Finding, Level
from gedump.diagnosis.mc2_hang.hang import HangDetails
from gedump.diagnosis.nan.diagnose import Repeats
from gedump.job.store import Store
from gedump.records.base import Problem, Unread
from gedump.records.collectives import CallTrace
from gedump.records.facts import Fact
from gedump.records.mc2 import RankState
from gedump.records.where import natural_key
from gedump.report.analysis.conclusion import conclusion_of
from gedump.report.analysis.exceptions import exception_advice, exception_headline, exception_of, likeness
from gedump.report.analysis.failures import failure_of
from gedump.report.analysis.incidents import incident_advice, incident_headline, incident_of
from gedump.report.analysis.numerics import numeric_headline, numeric_of
from gedump.report.results import Citation, Conclusion, Extras, Findings
from gedump.report.wording import abridged, counted, problems_of, say, show_command

_MAX_MENTIONS = 5
_Places = dict[Finding, tuple[str, int]]
"""For each finding, its list in the JSON and its index there."""


def findings_of(
    found: Sequence[Finding], failures: Sequence[Finding], store: Store, processes: int, root: str
) -> Findings:
    """`failures` are those of `found` in their ranking."""
    findings = Findings(
        files=store.files,
        operators=store.executions,
        processes=processes,
        ignored=store.ignored.total(),
        hosts=store.hosts,
    )
    places = _add_entries(findings, found)
    _link_exceptions(findings, found, places)
    _add_notes_and_problems(findings, found, store, root)
    findings.extras = _extras(found, store)
    if failures:
        findings.lead, findings.conclusion = places[failures[0]], _conclusion(failures, places, findings)
    elif findings.problems:
        findings.conclusion = cannot_tell(findings.problems)
    return findings


def cannot_tell(problems: Sequence[Problem]) -> Conclusion:
    return Conclusion(
        cause="undecided",
        headline="The files cannot tell whether anything is wrong",
        certainty="unknown",
        evidence=[Citation(problem.message, problem.file) for problem in problems[:_MAX_MENTIONS]],
    )


def _add_entries(findings: Findings, found: Sequence[Finding]) -> _Places:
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


def _link_exceptions(findings: Findings, found: Sequence[Finding], places: _Places) -> None:
    by_file = {report.file: report for report in findings.exceptions}
    for finding, (name, index) in places.items():
        for file in finding.explains:
            setattr(by_file[file], "incident" if name == "incidents" else "failure", index)
    latest: dict[object, int] = {}
    tasks = [finding for finding in found if isinstance(finding.details, FailedTask)]
    for _, index in (places[task] for task in sorted(tasks, key=lambda task: task.at.micros, reverse=True)):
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
    if findings.exit_status == 0 and not (findings.operators or findings.processes or findings.incidents):
        filtered = Fact("files.nothing_left", file=root, selection=str(store.selection))
        findings.problems = problems_of(
            [filtered if store.selection else Fact("files.nothing_to_check", file=root)]
        )


def _extras(found: Sequence[Finding], store: Store) -> Extras:
    extras = Extras(store.of(RankState), store.of(CallTrace), workers=store.workers)
    for finding in sorted(found, key=lambda finding: finding.level):
        for item in finding.details.occurrences if isinstance(finding.details, Repeats) else ():
            if item.step:
                extras.steps.setdefault(item.step, []).append(item)
    for step in store.steps:
        extras.steps.setdefault(step, [])
    return extras


def _conclusion(failures: Sequence[Finding], places: _Places, findings: Findings) -> Conclusion:
    lead = failures[0]
    conclusion = _told(lead, places[lead], findings)
    if lead.age:
        conclusion.evidence.append(Citation("a later run in these files shows no failure"))
    numeric_runs = {lead.age} if places[lead][0] == "numerics" else set()
    mentions: list[Citation] = []
    for other in failures[1:]:
        name, index = places[other]
        is_repeat = name == "exceptions" and findings.exceptions[index].like is not None
        if is_repeat or (name == "numerics" and other.age in numeric_runs) or len(mentions) == _MAX_MENTIONS:
            continue
        numeric_runs.update([other.age] if name == "numerics" else [])
        told = _told(other, places[other], findings)
        when = "an earlier failure" if other.age > lead.age else "also"
        mentions.append(
            Citation(f"{when}: {told.headline}", next((item.file for item in told.evidence), None))
        )
    conclusion.evidence += mentions
    return conclusion


def _told(finding: Finding, place: tuple[str, int], findings: Findings) -> Conclusion:
    name, index = place
    if name == "incidents":
        incident = findings.incidents[index]
        headline = incident_headline(incident, dated=len(findings.incidents) > 1)
        return conclusion_of(finding, headline, incident_advice(incident))
    if name == "numerics":
        numeric = findings.numerics[index]
        told = conclusion_of(finding, numeric_headline(numeric, findings), [show_command(numeric.file)])
        if len(numeric.hosts) > 1:
            told.evidence.append(Citation(f"seen on the hosts {', '.join(abridged(numeric.hosts, 8))}"))
        return told
    if name == "exceptions":
        report = findings.exceptions[index]
        told = conclusion_of(finding, exception_headline(report, findings), exception_advice(report))
        if alike := sum(other.like == index for other in findings.exceptions):
            text = f"{counted(alike + 1, 'dump')} have the same arguments, and this is the latest"
            told.evidence.append(Citation(text, report.file))
        return told
    return failure_of(finding).conclusion
