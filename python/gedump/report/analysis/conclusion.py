"""The one answer that leads a report, with a mention of the other failures."""

from __future__ import annotations

from collections.abc import Sequence

from gedump.diagnosis.finding import Finding
from gedump.records.base import Problem
from gedump.records.facts import Fact
from gedump.report.analysis.exceptions import exception_advice, exception_headline
from gedump.report.analysis.failures import conclusion_of, failure_of
from gedump.report.analysis.incidents import incident_advice, incident_headline
from gedump.report.analysis.numerics import numeric_headline
from gedump.report.results import Citation, Conclusion, Findings
from gedump.report.wording import phrase, say, show_command
from gedump.translation import N_, tr

_MAX_MENTIONS = 5
Entries = dict[Finding, tuple[str, int]]
"""For each finding, its list in the JSON and its index there."""


def cannot_tell(problems: Sequence[Problem]) -> Conclusion:
    return Conclusion(
        cause="undecided",
        headline=tr("The files cannot tell whether anything is wrong"),
        certainty="unknown",
        evidence=[Citation(problem.message, problem.file) for problem in problems[:_MAX_MENTIONS]],
    )


def leading_conclusion(failures: Sequence[Finding], places: Entries, findings: Findings) -> Conclusion:
    lead = failures[0]
    conclusion = _told(lead, places[lead], findings)
    if lead.age:
        conclusion.evidence.append(Citation(say(Fact("files.later_run"))))
    numeric_runs = {lead.age} if places[lead][0] == "numerics" else set()
    mentions: list[Citation] = []
    for other in failures[1:]:
        name, index = places[other]
        is_repeat = name == "exceptions" and findings.exceptions[index].like is not None
        if is_repeat or (name == "numerics" and other.age in numeric_runs) or len(mentions) == _MAX_MENTIONS:
            continue
        numeric_runs.update([other.age] if name == "numerics" else [])
        told = _told(other, places[other], findings)
        mention = N_("an earlier failure: {headline}") if other.age > lead.age else N_("also: {headline}")
        mentions.append(
            Citation(tr(mention, headline=told.headline), next((item.file for item in told.evidence), None))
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
            told.evidence.append(Citation(phrase("seen on the hosts {hosts}", hosts=numeric.hosts)))
        return told
    if name == "exceptions":
        report = findings.exceptions[index]
        told = conclusion_of(finding, exception_headline(report, findings), exception_advice(report))
        if alike := sum(other.like == index for other in findings.exceptions):
            text = tr("{count:,} dumps have the same arguments, and this is the latest", count=alike + 1)
            told.evidence.append(Citation(text, report.file))
        return told
    return failure_of(finding).conclusion
