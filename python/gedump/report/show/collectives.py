"""One rank's open and newest calls."""

from __future__ import annotations

from typing import Literal

import msgspec

from gedump.formats.collectives.collectives_file import CollectivesFile
from gedump.records.collectives import CallTrace
from gedump.report.terminal import paragraphs, table
from gedump.translation import tr


class CallView(msgspec.Struct, kw_only=True):
    group: str
    number: int
    op: str
    state: str
    payload: str
    site: str


class CollectivesView(msgspec.Struct, kw_only=True, tag="collectives", tag_field="kind"):
    schema: Literal[1] = 1
    file: str
    rank: int | None = None
    calls: list[CallView] = []
    """The open ones and the newest ones, the oldest first."""
    site: str | None = None
    """For a Python stack, the user's innermost line."""
    problems: list[str] = []

    def text(self) -> str:
        if self.site:
            return paragraphs([[tr("Rank {rank} was at {site}", rank=self.rank, site=self.site)]])
        rows: list[list[object]] = [
            [tr("group"), tr("number"), tr("call"), tr("state"), tr("data"), tr("code")]
        ]
        rows += [
            [call.group, call.number, call.op, call.state, call.payload, call.site] for call in self.calls
        ]
        title = (
            tr("The open and the newest calls of rank {rank}", rank=self.rank)
            if self.calls
            else tr("It holds no calls")
        )
        return paragraphs([[title], table(rows) if self.calls else []])


def collectives_view(opened: CollectivesFile) -> CollectivesView:
    view = CollectivesView(file=opened.path)
    for record in opened.records:
        view.rank = record.where.rank
        if isinstance(record, CallTrace):
            view.calls = msgspec.convert(record.calls, list[CallView], from_attributes=True)
        else:
            view.site = record.site
    return view
