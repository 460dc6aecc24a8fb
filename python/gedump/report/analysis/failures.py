"""The entries of `failures`. A finding without details of its own is told here."""

from __future__ import annotations

import os

from msgspec.structs import asdict

from gedump.diagnosis.finding import Finding
from gedump.job import clocks
from gedump.records.facts import Fact
from gedump.records.where import Process
from gedump.report.analysis.wait_links import link_of
from gedump.report.results import Citation, Conclusion, Failure, Member, Spots
from gedump.report.tensors import spots_lines, spots_of
from gedump.report.terminal import Rows
from gedump.report.wording import (
    abridged,
    advice_for,
    commas,
    label_of,
    levels,
    name_of,
    names_of,
    phrase,
    said,
    say,
    show_command,
    text_of,
    topic_of,
    with_details,
)
from gedump.translation import N_, current_language, tr

_WHOLE_ADVICE = ("logs.fix", "training.resume")
"""These take the place of the general advice for their cause."""
_WITHOUT_CULPRIT = ("stopped", "unfinished")


def conclusion_of(finding: Finding, headline: str, advice: list[str]) -> Conclusion:
    culprits = finding.culprits
    evidence = [fact for fact in finding.facts if label_of(fact) in ("Why", "Note", "Odd")]
    return Conclusion(
        cause=finding.cause,
        headline=headline,
        certainty=finding.certainty,
        culprit_ranks=sorted({process.rank for process in culprits if process.rank is not None}),
        culprit_hosts=list(dict.fromkeys(process.host for process in culprits if process.host)),
        culprit_devices=sorted({process.device for process in culprits if process.device is not None}),
        op_name=finding.operator,
        evidence=[Citation(say(fact), fact.file or finding.file, fact.line) for fact in evidence],
        advice=advice,
        rule=finding.rule,
    )


def failure_of(finding: Finding) -> Failure:
    assert finding.headline
    source, headline = topic_of(finding.headline), say(finding.headline)
    # A Chinese sentence may begin with any name.
    if current_language() == "en" and not headline.startswith(f"{finding.operator} "):
        headline = headline[0].upper() + headline[1:]
    advice = said(finding.facts, "Next")
    if all(fact.name not in _WHOLE_ADVICE for fact in finding.facts):
        advice += advice_for(source, finding.cause, has_culprit=bool(finding.culprits))
    advice += [show_command(path) for path in finding.explains[:1] if said(finding.facts, "Dump")]
    labels = dict.fromkeys(
        label for label in map(label_of, finding.facts) if label not in ("Culprit", "Why", "Next")
    )
    return Failure(
        source=source,
        conclusion=conclusion_of(finding, headline, advice),
        culprit=_culprit(finding),
        time=finding.at.iso(),
        details={label: said(finding.facts, label) for label in labels},
        missing_ranks=finding.missing_ranks,
        members=_members(finding),
        waits=list(map(link_of, finding.waits)),
        suspect_ranks=sorted({process.rank for process in finding.suspects if process.rank is not None}),
        spots=spots_of(finding.places),
    )


def _culprit(finding: Finding) -> str:
    culprits, remarks = finding.culprits, said(finding.facts, "Culprit")
    if finding.answer:
        return say(finding.answer)
    if finding.suspects:
        return phrase("unknown; suspects: {who}", who=list(finding.suspects))
    if not culprits:
        return commas(remarks) or tr("unknown")
    first, place = culprits[0], []
    if first == Process():
        return say(Fact("logs.nameless", source=next(iter(said(finding.facts, "Code")), None)))
    is_host_in_name = first == Process(host=first.host) or (
        first.rank is None and first.device is not None and first.server
    )
    if first.host and not is_host_in_name and all(process.host == first.host for process in culprits):
        place.append(first.host)
    if len(culprits) == 1 and first.device is not None and first.rank is not None:
        place.append(levels(device=first.device))
    return commas([with_details(names_of(culprits), *place), *remarks])


def _identity(process: Process) -> tuple[int | None, int]:
    """Processes without a rank can look alike."""
    return process.rank, id(process) if process.rank is None else 0


def _members(finding: Finding) -> list[Member]:
    start = clocks.earliest(ending.at for ending in finding.endings)
    culprits = set(map(_identity, finding.culprits))
    members = []
    for process, state, at, what in finding.endings:
        seconds = clocks.seconds_between(start, at)
        member = Member(
            name=name_of(process), state=state, rank=process.rank, host=process.host, what=text_of(what)
        )
        member.device, member.pid, member.seconds = process.device, process.pid, seconds and round(seconds, 6)
        member.is_culprit = _identity(process) in culprits
        members.append(member)
    return sorted(members, key=lambda member: (member.rank is None, member.rank or 0))


def _cited(citation: Citation) -> str:
    if citation.file is None or citation.line is None:
        return citation.text
    return f"{citation.text}  [{os.path.basename(citation.file)}:{citation.line}]"


def _map_lines(spots: Spots | None) -> list[str]:
    """A map that is full, or that has a single cell, says no more than the summary."""
    return spots.map if spots and any("." in row for row in spots.map) else []


def failure_rows(failure: Failure) -> Rows:
    """The answer, the evidence, then what to do."""
    told = failure.conclusion
    # The chain matters where it is the reason. A single link says no more than the evidence does.
    links = [link for link in failure.waits if link.awaited] if told.certainty != "shown" else []
    chain = [phrase("{waiters} -> {awaited}{place:? in _}", **asdict(link)) for link in links]
    missing = Fact(f"{failure.source}.missing", ranks=failure.missing_ranks)
    return [
        (N_("Culprit"), [failure.culprit] if told.cause not in _WITHOUT_CULPRIT else []),
        (N_("Why"), list(map(_cited, told.evidence))),
        (N_("Values"), [*spots_lines(failure.spots, N_("expected")), *_map_lines(failure.spots)]),
        *failure.details.items(),
        (N_("Waits"), abridged(chain, 5) if len(chain) > 1 else []),
        (N_("Missing"), [say(missing)] if failure.missing_ranks else []),
        (N_("Next"), told.advice),
    ]
