"""`gedump.analyze`: find the dumps, summarize each, diagnose the summaries."""

from __future__ import annotations

from gedump.analysis.findings import Findings
from gedump.analysis.hang.incidents import diagnose_hangs
from gedump.analysis.hang.summary import summarize_mc2
from gedump.formats.files import AnyPath
from gedump.formats.rank_table import read_rank_table
from gedump.formats.tree import Paths, Problem, as_list, find_dumps


def analyze(paths: Paths, *, rank_table: AnyPath | None = None) -> Findings:
    """Explains the dumps under one path or several. Unreadable files become `problems`."""
    table = read_rank_table(rank_table) if rank_table else None
    roots = as_list(paths)
    problems: list[Problem] = []
    dumps = [dump for dump in find_dumps(roots, problems) if dump.name.kind == "mc2"]
    incidents = diagnose_hangs(summarize_mc2(dumps, problems), table)
    if not dumps and not problems:
        problems = [Problem(root, "no dumps found") for root in roots]
    return Findings(incidents=incidents, problems=sorted(problems), files=len(dumps))
