"""`gedump.html_page`: the page of any result."""

from __future__ import annotations

from gedump.report.comparison.results import Comparison
from gedump.report.html.analysis import analysis_page
from gedump.report.html.comparison import comparison_page
from gedump.report.results import Findings


def html_page(result: Findings | Comparison) -> str:
    """What `--html` writes: one page that fetches nothing."""
    return analysis_page(result) if isinstance(result, Findings) else comparison_page(result)
