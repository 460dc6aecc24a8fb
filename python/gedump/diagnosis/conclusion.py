"""Joins the findings, and decides which one leads.

The latest failure leads. Failures that are close in time count as one, and of those the finding that
explains most leads: a rank's own fault, a hang, a numeric fault, a timeout, and last a bare exception.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass

from msgspec.structs import replace

from gedump.diagnosis.findings import Citation, Conclusion, ExceptionReport, Findings, Incident, Numeric
from gedump.diagnosis.headlines import (
    exception_headline,
    incident_headline,
    kernel_operator,
    numeric_headline,
)
from gedump.records.where import CLOCK_SKEW_SECONDS, SAME_RUN_SECONDS, seconds_of
from gedump.wording import abridged, counted, show_command

_MAX_MENTIONS = 5
_HANG_ADVICE = {
    "missing_rank": "if its host's files were copied, its process died or never got here: read its log",
    "no_straggler": "check the links between the devices, and the HCCL and device logs",
}


@dataclass(eq=False)
class _Candidate:
    conclusion: Conclusion
    time: str | None
    hosts: set[str]

    @property
    def seconds(self) -> float | None:
        return seconds_of(self.time) if self.time else None

    def is_long_before(self, other: _Candidate) -> bool:
        if self.seconds is None or other.seconds is None:
            return False
        # A hang shows only after a timeout, which may itself take up to an hour.
        is_one_clock = not self.hosts.isdisjoint(other.hosts) and len(self.time or "") == len(
            other.time or ""
        )
        slack = CLOCK_SKEW_SECONDS if not is_one_clock else 2 * SAME_RUN_SECONDS
        return other.seconds - self.seconds > slack


def conclude(findings: Findings) -> Conclusion | None:
    if findings.exit_status == 0:
        return None
    candidates = list(_candidates(findings))
    if not candidates:
        return _of_problems(findings)
    latest = max(candidates, key=lambda candidate: candidate.seconds or 0)
    lead = next(candidate for candidate in candidates if not candidate.is_long_before(latest))
    lead.conclusion = replace(lead.conclusion, evidence=list(lead.conclusion.evidence))
    others = [candidate for candidate in candidates if candidate is not lead]
    for other in others[:_MAX_MENTIONS]:
        when = "an earlier failure" if other.is_long_before(lead) else "also"
        file = next((citation.file for citation in other.conclusion.evidence), None)
        lead.conclusion.evidence.append(Citation(f"{when}: {other.conclusion.headline}", file))
    verdict = findings.verdict
    runs = {
        item.run: item
        for item in reversed(findings.numerics)
        if verdict and not item.benign and item.host == verdict.host
    }
    for item in [item for item in runs.values() if verdict and item.run != verdict.run][:_MAX_MENTIONS]:
        lead.conclusion.evidence.append(
            Citation(f"in another run: {numeric_headline(item, findings)}", item.file)
        )
    return lead.conclusion


def _candidates(findings: Findings) -> Iterator[_Candidate]:
    """Those that explain most come first."""
    told, recorded = (
        [
            _Candidate(item.conclusion, item.time, {member.host for member in item.members if member.host})
            for item in findings.failures
            if item.source == source
        ]
        for source in ("logs", "flight_recorder")
    )
    hangs = [
        _Candidate(of_incident(item, findings), item.time, {rank.host for rank in item.ranks if rank.host})
        for item in findings.incidents
        if item.kind != "healthy"
    ]
    # MC2 kernels bypass the recorder, so a rank that waits in one looks late there.
    ordered = told + hangs + sorted(recorded, key=lambda item: not item.conclusion.culprit_ranks)
    undecided = [item for item in ordered if item.conclusion.cause == "undecided"]
    vague = [item for item in ordered if item not in undecided and _is_vague(item.conclusion, findings)]
    yield from (item for item in ordered if item not in undecided and item not in vague)
    if verdict := findings.verdict:
        yield _Candidate(of_numeric(verdict, findings), verdict.time, set(verdict.hosts))
    yield from sorted(vague, key=lambda item: not item.conclusion.culprit_ranks)
    explained = {
        index for index, item in enumerate(findings.incidents) if item.kind not in ("healthy", "undecided")
    }
    reports = [
        item
        for item in findings.exceptions
        if item.like is None and item.failure is None and item.incident not in explained
    ]
    for report in sorted(reports, key=lambda report: report.time or "", reverse=True)[: _MAX_MENTIONS + 1]:
        yield _Candidate(of_exception(report, findings), report.time, {report.host})
    yield from undecided


def _is_vague(told: Conclusion, findings: Findings) -> bool:
    """Whether dumps can say more: of who held up a timeout, or of the NaN that a program complained of."""
    if told.cause == "host_error" and findings.verdict:
        return any(re.search(r"\b(nan|inf|finite)\b", item.text, re.IGNORECASE) for item in told.evidence)
    if told.cause in ("host_error", "execution_behind", "missing_rank") and _are_victims(told, findings):
        return True
    is_open_question = told.cause in ("no_straggler", "missing_rank") and not told.culprit_ranks
    return is_open_question or told.cause in ("hccl_timeout", "hccl_connect")


def _are_victims(told: Conclusion, findings: Findings) -> bool:
    """Whether recorded collectives show that the ranks which it blames were waiting for another."""
    for failure in findings.failures:
        if failure.source == "flight_recorder" and failure.conclusion.culprit_ranks:
            victims = {
                item.rank for item in failure.members if item.state == "waiting" and not item.is_culprit
            }
            if failure.conclusion is not told and victims.issuperset(told.culprit_ranks):
                return bool(told.culprit_ranks) or (told.cause == "host_error" and _mentions_a_wait(told))
    return False


def _mentions_a_wait(told: Conclusion) -> bool:
    return any(
        re.search("timed? ?out|connection|watchdog", item.text, re.IGNORECASE) for item in told.evidence
    )


def of_incident(incident: Incident, findings: Findings) -> Conclusion:
    culprits = [rank for rank in incident.ranks if rank.rank in incident.culprit_ranks]
    ranks = [rank.rank if rank.global_rank is None else rank.global_rank for rank in culprits]
    file = next((rank.file for rank in culprits or incident.ranks if rank.file), None)
    is_assumed = any("assumed" in note for note in incident.notes)
    is_shown = not is_assumed and incident.kind not in _HANG_ADVICE
    advice = _HANG_ADVICE.get(incident.kind) or (show_command(file) if file else None)
    return Conclusion(
        cause=incident.kind,
        headline=incident_headline(incident, dated=len(findings.incidents) > 1),
        certainty="unknown" if incident.kind == "undecided" else "shown" if is_shown else "inferred",
        culprit_ranks=sorted({rank for rank in ranks if rank is not None}),
        culprit_hosts=list(dict.fromkeys(rank.host for rank in culprits if rank.host)),
        culprit_devices=sorted({rank.device for rank in culprits if rank.device is not None}),
        op_name=incident.operator,
        evidence=[Citation(text, file) for text in incident.evidence + incident.notes],
        advice=[advice] if advice else [],
    )


def of_numeric(finding: Numeric, findings: Findings) -> Conclusion:
    conclusion = Conclusion(
        cause=finding.kind,
        headline=numeric_headline(finding, findings),
        certainty="unknown",
        evidence=[Citation(text, finding.file) for text in finding.evidence],
        advice=[show_command(finding.file)],
    )
    if len(finding.hosts) > 1:
        conclusion.evidence.append(Citation(f"seen on the hosts {', '.join(abridged(finding.hosts, 8))}"))
    if finding.source == "operator" or finding.is_weight:
        conclusion.certainty = "inferred" if finding.linked_by == "order" and finding.time else "shown"
        conclusion.op_name, conclusion.culprit_hosts = finding.op_name, [finding.host]
        conclusion.culprit_ranks = finding.first_ranks
        if finding.device is not None and (finding.time or finding.rank is None):
            conclusion.culprit_devices = [finding.device]
    elif finding.source == "outside" and len(finding.first_ranks) == 1 < len(finding.devices):
        # Its data was bad while the other ranks were still sound.
        conclusion.certainty, conclusion.culprit_ranks = "inferred", finding.first_ranks
    return conclusion


def of_exception(report: ExceptionReport, findings: Findings) -> Conclusion:
    own_index = next(index for index, other in enumerate(findings.exceptions) if other is report)
    alike = [report, *(other for other in findings.exceptions if other.like == own_index)]
    lines = [f"the kernel is inferred from the descriptions beside the dump: {' or '.join(report.kernels)}"]
    lines = [*(lines if report.kernels else []), *report.oddities]
    if len(alike) > 1:
        lines.append(f"{counted(len(alike), 'dump')} have the same arguments, and this is the latest")
    conclusion = Conclusion(
        cause="exception",
        headline=exception_headline(report, findings),
        certainty="inferred" if report.kernels else "shown",
        op_name=report.op_name or kernel_operator(report),
        evidence=[
            Citation(text, report.file) for text in ["CANN wrote this file because the task failed", *lines]
        ],
        advice=["add the job's log, which names the kernel and its error", show_command(report.file)],
    )
    # A task that waits for a peer fails too, so with several devices none stands out.
    same_failure = [
        other for other in findings.exceptions if (other.time or "")[:10] == (report.time or "")[:10]
    ]
    if report.incident is None and len({(other.host, other.device) for other in same_failure}) == 1:
        conclusion.culprit_hosts = [report.host]
        conclusion.culprit_ranks = [] if report.rank is None else [report.rank]
        conclusion.culprit_devices = [] if report.device is None else [report.device]
    return conclusion


def _of_problems(findings: Findings) -> Conclusion:
    return Conclusion(
        cause="undecided",
        headline="The files cannot tell whether anything is wrong",
        certainty="unknown",
        evidence=[Citation(problem.message, problem.file) for problem in findings.problems[:_MAX_MENTIONS]],
    )
