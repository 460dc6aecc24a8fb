"""The findings of `gedump analyze` in words."""

from __future__ import annotations

from gedump.analysis.findings import Findings
from gedump.analysis.wording import counted
from gedump.report.hang_text import incident_blocks
from gedump.report.terminal import labelled, paragraphs, problem_lines

_MAX_INCIDENTS = 4


def analysis_text(findings: Findings) -> str:
    blocks = []
    for incident in findings.incidents[:_MAX_INCIDENTS]:
        blocks += incident_blocks(incident, dated=len(findings.incidents) > 1)
    if rest := findings.incidents[_MAX_INCIDENTS:]:
        blocks.append([f"... and {counted(len(rest), 'more incident')}; --json lists them all"])
    return paragraphs([*blocks, labelled("Note", findings.notes) + problem_lines(findings.problems)])
