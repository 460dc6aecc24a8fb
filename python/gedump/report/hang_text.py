"""An incident in words."""

from __future__ import annotations

import os

from gedump.diagnosis.findings import Incident, Rank
from gedump.report.terminal import Rows
from gedump.wording import abridged, listed


def incident_rows(incident: Incident, advice: list[str]) -> Rows:
    """The answer, the evidence, then what to do."""
    if incident.kind == "healthy":
        return [("Healthy", incident.evidence), ("Note", incident.notes)]
    culprits = [rank for rank in incident.ranks if rank.rank in incident.culprit_ranks]
    answer = abridged([_culprit(incident, rank) for rank in culprits], 4)
    if len(culprits) > 4:
        answer[-1] += f" ({listed('rank', incident.culprit_ranks)} in all)"
    if not answer:
        answer = [
            f"none: every rank waits in {incident.stage}"
            if incident.kind == "no_straggler"
            else "unknown (undecided)"
        ]
    files = [rank.file for rank in culprits or incident.ranks if rank.file]
    folders = list(dict.fromkeys(os.path.dirname(file) or "." for file in files)) if culprits else []
    return [
        ("Culprit", answer),
        ("Folder", abridged(folders, 3)),
        ("Why", incident.evidence),
        ("Note", incident.notes),
        ("Next", advice),
    ]


def _culprit(incident: Incident, rank: Rank) -> str:
    where = []
    if rank.global_rank not in (None, rank.rank):
        where.append(f"global rank {rank.global_rank}")
    if rank.host and len({other.host for other in incident.ranks if other.host}) > 1:
        where.append(f"host {rank.host}")
    if rank.device is not None:
        where.append(f"device {rank.device}")
    parts = [f"rank {rank.rank}" + (f" ({', '.join(where)})" if where else "")]
    if cores := incident.culprit_cores.get(str(rank.rank)):
        parts.append(listed("core", cores))
    if rank.stage:
        behind = f" of execution {rank.execution}" if rank.execution != incident.execution else ""
        parts.append(f"in {rank.stage}{behind}")
    elif rank.file is None:
        parts.append("missing")
    return ", ".join(parts)
