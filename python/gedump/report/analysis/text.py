"""The findings of `gedump analyze` in words."""

from __future__ import annotations

from collections.abc import Iterator

from gedump.report.analysis.exceptions import exception_headline, exception_rows
from gedump.report.analysis.failures import failure_rows
from gedump.report.analysis.incidents import incident_headline, incident_rows
from gedump.report.analysis.numerics import numeric_headline, numeric_rows, other_numeric_rows
from gedump.report.results import Findings
from gedump.report.terminal import Section, closing_rows, sections_text
from gedump.report.wording import abridged, commas, phrase
from gedump.translation import N_, tr

_MAX_INCIDENTS = 4


def analysis_text(findings: Findings) -> str:
    return sections_text(analysis_sections(findings))


def analysis_sections(findings: Findings) -> list[Section]:
    """The section of the conclusion comes first."""
    lists = {"failures": _failures, "incidents": _incidents, "exceptions": _exceptions, "numerics": _numerics}
    lead, index = findings.lead or ("", 0)
    sections = [section for name, own in lists.items() if name != lead for section in own(findings, None)]
    if findings.lead:
        sections[:0] = lists[lead](findings, index)
    elif findings.conclusion:
        sections.insert(0, (findings.conclusion.headline, []))
    else:
        sections[:0] = [(headline, []) for headline in findings.extras.all_clears]
    closing = [(N_("Workers"), [", ".join(findings.extras.workers)] if findings.extras.workers else [])]
    return [*sections, ("", closing + closing_rows(findings.notes, findings.problems, findings.ignored))]


def _failures(findings: Findings, lead: int | None) -> Iterator[Section]:
    """One in full, and a line for each other."""
    if findings.failures:
        first = findings.failures[lead or 0]
        others: dict[str, list[str]] = {N_("Also"): [], N_("Earlier"): []}
        for index, item in enumerate(findings.failures):
            if item is not first:
                label = "Earlier" if index in findings.extras.earlier_failures else "Also"
                others[label].append(f"{item.time or ''} {item.conclusion.headline}".strip())
        rows = [(label, abridged(lines, 5)) for label, lines in others.items()]
        yield first.conclusion.headline, [*failure_rows(first), *rows]
    elif count := findings.processes:
        one, several = (
            tr("No failure in the files of 1 process"),
            N_("No failure in the files of {count:,} processes"),
        )
        yield one if count == 1 else tr(several, count=count), []


def _incidents(findings: Findings, lead: int | None) -> Iterator[Section]:
    indexes = sorted(range(len(findings.incidents)), key=lambda index: index != lead)
    for index in indexes[:_MAX_INCIDENTS]:
        incident = findings.incidents[index]
        yield (
            incident_headline(incident, dated=len(indexes) > 1),
            incident_rows(incident, _task(findings, index)),
        )
    if rest := len(indexes[_MAX_INCIDENTS:]):
        yield phrase("... and {count:count more incident}; --json lists them all", count=rest), []


def _task(findings: Findings, index: int) -> list[str]:
    """The exception dumps of an incident."""
    if not (reports := [report for report in findings.exceptions if report.incident == index]):
        return []
    incident = findings.incidents[index]
    culprits = {(rank.host, rank.device) for rank in incident.ranks if rank.rank in incident.culprit_ranks}
    report = next((report for report in reports if (report.host, report.device) in culprits), reports[0])
    given = [phrase("{count:count argument}", count=len(report.arguments))]
    if report.tiling_size is not None:
        given.append(phrase("{size:count byte} of tiling", size=report.tiling_size))
    lines = [tr("{name}: {details}", name=exception_headline(report, findings), details=commas(given))]
    if len(reports) > 1:
        lines.append(phrase("and {count:count more exception dump} of this incident", count=len(reports) - 1))
    return lines


def _exceptions(findings: Findings, lead: int | None) -> Iterator[Section]:
    """The latest that nothing else explains, and a line for each of another kind."""
    reports = findings.exceptions
    hangs = {
        at for at, incident in enumerate(findings.incidents) if incident.kind not in ("healthy", "undecided")
    }
    indexes = [
        index
        for index, item in enumerate(reports)
        if index == lead or (item.like is None and item.failure is None and item.incident not in hangs)
    ]
    if indexes:
        first, *others = sorted(indexes, key=lambda at: (at == lead, reports[at].time or ""), reverse=True)
        rows = exception_rows(reports[first], [report for report in reports if report.like == first])
        lines = [
            f"{reports[at].time or ''} {exception_headline(reports[at], findings)}".strip() for at in others
        ]
        yield exception_headline(reports[first], findings), [*rows, (N_("Also"), abridged(lines, 6))]


def _numerics(findings: Findings, lead: int | None) -> Iterator[Section]:
    """The leading one is always the verdict."""
    others = other_numeric_rows(findings)
    verdict = findings.verdict
    if verdict and findings.extras.is_led_by_history:
        yield "", [(N_("Then"), [numeric_headline(verdict, findings)]), *others]
    elif verdict:
        yield numeric_headline(verdict, findings), numeric_rows(verdict, findings) + others
    elif findings.extras.is_led_by_history:
        yield "", others
    elif findings.operators:
        claim = phrase("No numeric fault in {count:count operator run}", count=findings.operators)
        yield commas([claim, tr("as far as they are readable") if findings.problems else None]), others
