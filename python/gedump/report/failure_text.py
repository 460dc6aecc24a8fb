"""A failure that logs or recorded collectives tell, in words."""

from __future__ import annotations

import os

from gedump.diagnosis.findings import Citation, Failure
from gedump.report.terminal import Rows
from gedump.wording import abridged, listed

_FILES = {"logs": "logs", "flight_recorder": "dumps"}


def _cited(citation: Citation) -> str:
    if citation.file is None or citation.line is None:
        return citation.text
    return f"{citation.text}  [{os.path.basename(citation.file)}:{citation.line}]"


def failure_rows(failure: Failure) -> Rows:
    """The answer, the evidence, then what to do."""
    told = failure.conclusion
    # The chain matters where it is the reason. A single link says no more than the evidence does.
    links = [link for link in failure.waits if link.awaited] if told.certainty == "inferred" else []
    if failure.source == "flight_recorder":
        links = [link for link in failure.waits if link.awaited]
    chain = [
        f"{link.waiters} -> {link.awaited}" + (f" in {link.place}" if link.place else "") for link in links
    ]
    missing = failure.missing_ranks
    return [
        ("Culprit", [failure.culprit]),
        ("Why", list(map(_cited, told.evidence))),
        *failure.details.items(),
        ("Waits", abridged(chain, 5) if len(chain) > 1 else []),
        ("Missing", [f"the {_FILES[failure.source]} of {listed('rank', missing)}"] if missing else []),
        ("Next", told.advice),
    ]
