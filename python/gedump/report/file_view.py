"""`gedump show`: one file of any kind, as a struct and as text."""

from __future__ import annotations

from typing import Literal, TypeAlias

import msgspec

from gedump.formats.mc2_packed import PackedDump
from gedump.formats.mc2_window import WindowDump
from gedump.report.mc2_view import PackedView, WindowView, packed_text, packed_view, window_text, window_view

View: TypeAlias = PackedView | WindowView


class Unreadable(msgspec.Struct, kw_only=True, tag="unreadable", tag_field="kind"):
    schema: Literal[1] = 1
    file: str
    problems: list[str]


def view_of(dump: PackedDump | WindowDump) -> View:
    return packed_view(dump) if isinstance(dump, PackedDump) else window_view(dump)


def view_text(view: View) -> str:
    return packed_text(view) if isinstance(view, PackedView) else window_text(view)
