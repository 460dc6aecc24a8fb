"""`gedump show`: one file of any kind, as a struct and as text."""

from __future__ import annotations

from typing import Literal, TypeAlias

import msgspec

from gedump.formats.mc2_packed import PackedDump
from gedump.formats.opening import AnyDump
from gedump.formats.operator_dump import OperatorDump
from gedump.formats.statistics_csv import StatisticsDump
from gedump.report.mc2_view import PackedView, WindowView, packed_text, packed_view, window_text, window_view
from gedump.report.operator_view import OperatorView, operator_text, operator_view, statistics_view

View: TypeAlias = OperatorView | PackedView | WindowView


class Unreadable(msgspec.Struct, kw_only=True, tag="unreadable", tag_field="kind"):
    schema: Literal[1] = 1
    file: str
    problems: list[str]


def view_of(dump: AnyDump) -> View:
    if isinstance(dump, OperatorDump):
        return operator_view(dump)
    if isinstance(dump, StatisticsDump):
        return statistics_view(dump)
    return packed_view(dump) if isinstance(dump, PackedDump) else window_view(dump)


def view_text(view: View) -> str:
    if isinstance(view, OperatorView):
        return operator_text(view)
    return packed_text(view) if isinstance(view, PackedView) else window_text(view)
