"""A failure as ranks against time."""

from __future__ import annotations

from dataclasses import dataclass
from itertools import groupby
from typing import NamedTuple

from gedump.diagnosis.findings import Failure, Member
from gedump.wording import duration, listed

_MAX_ROWS = 48


class TimelineRow(NamedTuple):
    label: str
    state: str
    is_culprit: bool
    is_first: bool
    """It holds the first fault."""
    percent: float | None
    """Where along the axis its event lies."""
    what: str


@dataclass
class Timeline:
    failure: Failure
    span: str
    rows: list[TimelineRow]
    rows_left_out: int


def timeline(failure: Failure) -> Timeline:
    members = failure.members
    end = max((member.seconds or 0 for member in members), default=0) or 1
    faulted = [member for member in members if member.state == "faulted"]
    first = min(faulted, key=lambda member: (not member.is_culprit, member.seconds or 0), default=None)

    def look(member: Member) -> object:
        """In a large job, neighbours that look the same share a row."""
        stands_alone = len(members) <= _MAX_ROWS or member.rank is None or member is first
        return (
            id(member)
            if stands_alone
            else (member.state, member.is_culprit, round(50 * (member.seconds or 0) / end))
        )

    rows = []
    for _, same in groupby(members, look):
        member, *others = same
        label = listed("rank", (item.rank or 0 for item in (member, *others))) if others else member.name
        percent = None if member.seconds is None else round(100 * max(member.seconds, 0) / end, 1)
        rows.append(
            TimelineRow(label, member.state, member.is_culprit, member is first, percent, member.what)
        )
    kept = sorted(
        sorted(range(len(rows)), key=lambda at: (not rows[at].is_culprit, not rows[at].is_first))[:_MAX_ROWS]
    )
    return Timeline(failure, duration(end), [rows[at] for at in kept], len(rows) - len(kept))
