"""`gedump.open`: one file of any kind."""

from __future__ import annotations

import os

from gedump.errors import FormatError
from gedump.formats.files import AnyPath, naming
from gedump.formats.mc2_packed import PackedDump
from gedump.formats.mc2_window import WindowDump, is_window
from gedump.formats.tree import Problem, find_dumps


def open(path: AnyPath) -> PackedDump | WindowDump:
    """Reads a dump's header; its arrays are read when asked for. A cut file yields what it still holds."""
    path = os.fspath(path)
    with naming(path):
        os.stat(path)
        if not os.path.isfile(path):
            raise FormatError("not a regular file")
        problems: list[Problem] = []
        (dump,) = find_dumps(path, problems)
        name = dump.name
        if name.kind == "mc2":
            return WindowDump(path, name) if is_window(path, name) else PackedDump(path, name)
        raise FormatError("not a dump")
