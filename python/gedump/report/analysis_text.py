"""The findings of `gedump analyze` in words."""

from __future__ import annotations

from gedump.diagnosis.conclusion import of_exception, of_incident
from gedump.diagnosis.findings import ExceptionReport, Findings, Incident
from gedump.diagnosis.headlines import exception_headline, numeric_headline
from gedump.diagnosis.pipeline import details_of
from gedump.report.exception_text import exception_rows
from gedump.report.failure_text import failure_rows
from gedump.report.hang_text import incident_rows
from gedump.report.numerics_text import numeric_rows, other_numeric_rows
from gedump.report.terminal import Rows, Section, closing_rows, sections_text
from gedump.wording import abridged, counted

_MAX_INCIDENTS = 4


def analysis_text(findings: Findings) -> str:
    return sections_text(analysis_sections(findings))


def analysis_sections(findings: Findings) -> list[Section]:
    """The section of the conclusion comes first."""
    sections = (
        _failure_sections(findings)
        + _incident_sections(findings)
        + _exception_sections(findings)
        + _numerics_sections(findings)
    )
    if conclusion := findings.conclusion:
        lead = next((section for section in sections if section[0] == conclusion.headline), None)
        sections = [
            lead or (conclusion.headline, []),
            *(section for section in sections if section is not lead),
        ]
    workers = details_of(findings).workers
    closing = [("Workers", [", ".join(workers)] if workers else [])]
    return [*sections, ("", closing + closing_rows(findings.notes, findings.problems, findings.ignored))]


def _failure_sections(findings: Findings) -> list[Section]:
    """The latest of each source in full, and a line for each other."""
    if not findings.failures:
        count = f"{findings.processes:,} {'process' if findings.processes == 1 else 'processes'}"
        return [(f"No failure in what {count} recorded", [])] if findings.processes else []
    lead = findings.conclusion and findings.conclusion.headline
    first = next(
        (item for item in findings.failures if item.conclusion.headline == lead), findings.failures[0]
    )
    others = [
        f"{item.time or ''} {item.conclusion.headline}".strip()
        for item in findings.failures
        if item is not first
    ]
    return [(first.conclusion.headline, [*failure_rows(first), ("Also", abridged(others, 5))])]


def _incident_sections(findings: Findings) -> list[Section]:
    sections: list[Section] = []
    for index, incident in enumerate(findings.incidents):
        told = of_incident(incident, findings)
        if index < _MAX_INCIDENTS or (
            findings.conclusion
            and findings.conclusion.headline == told.headline
            and incident.kind == "undecided"
        ):
            reports = [report for report in findings.exceptions if report.incident == index]
            *rows, last = incident_rows(incident, told.advice)
            sections.append((told.headline, [*rows, *_task_rows(incident, reports, findings), last]))
    if rest := len(findings.incidents) - len(sections):
        sections.append((f"... and {counted(rest, 'more incident')}; --json lists them all", []))
    return sections


def _task_rows(incident: Incident, reports: list[ExceptionReport], findings: Findings) -> Rows:
    if not reports:
        return []
    culprits = {(rank.host, rank.device) for rank in incident.ranks if rank.rank in incident.culprit_ranks}
    report = next((report for report in reports if (report.host, report.device) in culprits), reports[0])
    tiling = "" if report.tiling_size is None else f", {counted(report.tiling_size, 'byte')} of tiling"
    lines = [f"{exception_headline(report, findings)}: {counted(len(report.arguments), 'argument')}{tiling}"]
    if len(reports) > 1:
        lines.append(f"and {counted(len(reports) - 1, 'more exception dump')} of this incident")
    return [("Task", lines)]


def _numerics_sections(findings: Findings) -> list[Section]:
    others = other_numeric_rows(findings)
    if verdict := findings.verdict:
        return [(numeric_headline(verdict, findings), numeric_rows(verdict, findings) + others)]
    if not findings.operators:
        return []
    scope = ", as far as they are readable" if findings.problems else ""
    return [(f"No numeric fault in {counted(findings.operators, 'operator run')}{scope}", others)]


def _exception_sections(findings: Findings) -> list[Section]:
    """The latest that no hang explains, and a line for each of another kind."""
    reports = [
        (index, report)
        for index, report in enumerate(findings.exceptions)
        if report.like is None
        and report.failure is None
        and (report.incident is None or findings.incidents[report.incident].kind in ("healthy", "undecided"))
    ]
    if not reports:
        return []
    (index, latest), *others = sorted(reports, key=lambda pair: pair[1].time or "", reverse=True)
    alike = [report for report in findings.exceptions if report.like == index]
    told = of_exception(latest, findings)
    lines = [f"{report.time or ''} {exception_headline(report, findings)}".strip() for _, report in others]
    return [(told.headline, [*exception_rows(latest, alike, told.advice), ("Also", abridged(lines, 6))])]
