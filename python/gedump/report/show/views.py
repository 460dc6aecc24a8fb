"""The view for each kind of file."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Literal, TypeAlias

import msgspec

from gedump.formats.arrays.array_file import ArrayFile
from gedump.formats.cann.operator_dump import OperatorDump
from gedump.formats.cann.statistics_csv import StatisticsDump
from gedump.formats.collectives.collectives_file import CollectivesFile
from gedump.formats.logs.log_file import LogFile
from gedump.formats.mc2.packed import PackedDump
from gedump.formats.mc2.window import WindowDump
from gedump.formats.msprobe.module_dump import ModuleDump
from gedump.formats.profiles.profile_file import ProfileFile
from gedump.report.show.collectives import CollectivesView, collectives_view
from gedump.report.show.log import LogView, log_view
from gedump.report.show.mc2 import PackedView, WindowView, packed_view, window_view
from gedump.report.show.operator import OperatorView, arrays_view, operator_view, statistics_view
from gedump.report.show.profile import ProfileView, profile_view

View: TypeAlias = OperatorView | PackedView | WindowView | LogView | CollectivesView | ProfileView

VIEWS: dict[type, Callable[[Any], View]] = {
    OperatorDump: operator_view,
    StatisticsDump: statistics_view,
    ArrayFile: arrays_view,
    ModuleDump: arrays_view,
    LogFile: log_view,
    CollectivesFile: collectives_view,
    ProfileFile: profile_view,
    PackedDump: packed_view,
    WindowDump: window_view,
}


class Unreadable(msgspec.Struct, kw_only=True, tag="unreadable", tag_field="kind"):
    schema: Literal[1] = 1
    file: str
    problems: list[str]
