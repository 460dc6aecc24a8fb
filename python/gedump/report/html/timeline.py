"""A failure as ranks against time."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

from gedump.report.html.page import folded, most_needed
from gedump.report.results import Failure, Member, WaitLink
from gedump.report.wording import duration, listed, phrase
from gedump.translation import N_, tr

_MAX_ROWS = 48
_STATES = {"faulted": N_("faulted"), "waiting": N_("waiting"), "silent": N_("silent"), "absent": N_("absent")}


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
    waits: list[WaitLink]


def timeline(failure: Failure, waits: list[WaitLink]) -> Timeline:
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
        state = tr("first fault") if member is first else tr(_STATES[member.state])
        what = phrase("{state}{what:?: _}", state=state, what=member.what)
        rows.append(TimelineRow(label, member.state, member.is_culprit, member is first, percent, what))
    kept = most_needed(rows, _MAX_ROWS, lambda row: (not row.is_culprit, not row.is_first))
    return Timeline(failure, duration(end), kept, len(rows) - len(kept), waits)
