"""A failure as ranks against time."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

from gedump.report.html.page import folded, most_needed
from gedump.report.results import Failure, Member
from gedump.report.wording import duration, listed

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
        if member.rank is None or member is first:
            return None
        return member.state, member.is_culprit, round(50 * (member.seconds or 0) / end)

    rows = []
    for member, *others in folded(members, look):
        label = listed("rank", (item.rank or 0 for item in (member, *others))) if others else member.name
        percent = None if member.seconds is None else round(100 * max(member.seconds, 0) / end, 1)
        rows.append(
            TimelineRow(label, member.state, member.is_culprit, member is first, percent, member.what)
        )
    kept = most_needed(rows, _MAX_ROWS, lambda row: (not row.is_culprit, not row.is_first))
    return Timeline(failure, duration(end), kept, len(rows) - len(kept))
