"""`gedump.open`: one file of any kind."""

from __future__ import annotations

import os
from typing import TypeAlias

from gedump.errors import FormatError
from gedump.formats.container import read_containers
from gedump.formats.files import AnyPath, naming
from gedump.formats.mc2_packed import PackedDump
from gedump.formats.mc2_window import WindowDump, is_window
from gedump.formats.operator_dump import OperatorDump
from gedump.formats.statistics_csv import StatisticsDump
from gedump.formats.tree import NOT_REGULAR, Problem, find_dumps

AnyDump: TypeAlias = OperatorDump | StatisticsDump | PackedDump | WindowDump


def open(path: AnyPath) -> AnyDump:
    """Reads a dump's header; its arrays are read when asked for. A cut file yields what it still holds."""
    path = os.fspath(path)
    with naming(path):
        os.stat(path)
        if not os.path.isfile(path):
            raise FormatError(NOT_REGULAR)
        problems: list[Problem] = []
        (dump,) = find_dumps(path, problems)
        name = dump.name
        if name.kind == "unsupported":
            raise FormatError(f"{name.op_type} files are not supported")
        if name.kind == "mc2":
            return WindowDump(path, name) if is_window(path, name) else PackedDump(path, name)
        if name.kind == "statistics":
            return StatisticsDump(path, name)
        (contents,) = read_containers([path])
        if isinstance(contents, str):
            raise FormatError(contents)
        return OperatorDump(path, name, contents)
