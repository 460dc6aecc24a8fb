"""Any finding as a `Conclusion`."""

from __future__ import annotations

from gedump.diagnosis.finding import Finding
from gedump.report.results import Citation, Conclusion
from gedump.report.wording import label_of, say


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
