"""The findings of `gedump analyze` in words."""

from __future__ import annotations

from gedump.analysis.findings import ExceptionReport, Findings, Incident
from gedump.analysis.wording import abridged, counted
from gedump.report.hang_text import incident_headline, incident_rows
from gedump.report.numerics_text import (
    exception_headline,
    exception_rows,
    numeric_headline,
    numeric_rows,
    other_numeric_rows,
)
from gedump.report.terminal import Rows, Section, problem_row, sections_text

_MAX_INCIDENTS = 4
_MAX_EXCEPTIONS = 2


def analysis_text(findings: Findings) -> str:
    return sections_text(analysis_sections(findings))


def analysis_sections(findings: Findings) -> list[Section]:
    sections = [
        incident_section(findings, index) for index in range(len(findings.incidents))[:_MAX_INCIDENTS]
    ]
    if rest := findings.incidents[_MAX_INCIDENTS:]:
        sections.append((f"... and {counted(len(rest), 'more incident')}; --json lists them all", []))
    numerics, exceptions = numerics_sections(findings), exception_sections(findings)
    # What went wrong comes before what did not.
    others = numerics + exceptions if findings.verdict else exceptions + numerics
    has_hang = any(incident.kind != "healthy" for incident in findings.incidents)
    sections = sections + others if has_hang else others + sections
    return [*sections, ("", [("Note", findings.notes), problem_row(findings.problems)])]


def incident_section(findings: Findings, index: int) -> Section:
    incident = findings.incidents[index]
    is_dated = len(findings.incidents) > 1 and incident.time
    headline = incident_headline(incident) + (f" at {incident.time}" if is_dated else "")
    reports = [report for report in findings.exceptions if report.incident == index]
    *rows, last = incident_rows(incident)
    return headline, [*rows, *_incident_exception_rows(incident, reports), last]


def _incident_exception_rows(incident: Incident, reports: list[ExceptionReport]) -> Rows:
    if not reports:
        return []
    culprits = {(rank.host, rank.device) for rank in incident.ranks if rank.rank in incident.culprit_ranks}
    report = next((report for report in reports if (report.host, report.device) in culprits), reports[0])
    tiling = "" if report.tiling_size is None else f", {counted(report.tiling_size, 'byte')} of tiling"
    lines = [f"{exception_headline(report)}: {counted(len(report.arguments), 'argument')}{tiling}"]
    if len(reports) > 1:
        lines.append(f"and {counted(len(reports) - 1, 'more exception dump')} of this incident")
    return [("Task", lines)]


def numerics_sections(findings: Findings) -> list[Section]:
    verdict = findings.verdict
    others = other_numeric_rows(findings.numerics, verdict)
    if verdict:
        return [(numeric_headline(verdict), numeric_rows(verdict) + others)]
    if not findings.operators:
        return []
    scope = counted(findings.operators, "operator run") + (
        ", as far as they are readable" if findings.problems else ""
    )
    return [(f"No numeric fault in {scope}", others)]


def exception_sections(findings: Findings) -> list[Section]:
    """Those that belong to no incident."""
    reports = [report for report in findings.exceptions if report.incident is None]
    sections = [(exception_headline(report), exception_rows(report)) for report in reports[:_MAX_EXCEPTIONS]]
    rest = abridged([exception_headline(report) for report in reports[_MAX_EXCEPTIONS:]], 4)
    return [*sections, ("", [("Also", rest)])] if rest else sections
