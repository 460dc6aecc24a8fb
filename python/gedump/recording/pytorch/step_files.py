"""Writes one step of one process in msprobe's layout."""

from __future__ import annotations

import json
import os
from collections import defaultdict
from collections.abc import Callable
from typing import Any

import msgspec

from gedump.recording.pytorch.models import users_line

_encode = msgspec.json.Encoder().encode


class StepFiles:
    def __init__(self, head: dict[str, Any], make_folder: Callable[[], str]) -> None:
        self.entries: dict[str, dict[str, Any]] = {}
        """Those that are not yet written."""
        self.parents: dict[str, str | None] = {}
        self.is_written = False
        self._head, self._make_folder = head, make_folder
        self._folder = self._separator = ""
        self._callers: dict[tuple[str, int, str], list[str]] = defaultdict(list)

    def folder(self) -> str:
        if not self.is_written:
            self._folder, self.is_written = self._make_folder(), True
            self._write("dump.json", json.dumps(self._head)[:-1].encode() + b', "data": {\n', "wb")
        return self._folder

    def _write(self, name: str, content: bytes, mode: str) -> None:
        with open(os.path.join(self.folder(), name), mode) as file:
            file.write(content)

    def add(self, name: str, entry: dict[str, Any], parent: str | None) -> None:
        self.entries[name], self.parents[name] = entry, parent
        if "input_args" in entry and (caller := users_line()):
            self._callers[caller].append(name)

    def flush(self) -> None:
        entries, self.entries = self.entries, {}
        if entries:
            self._write("dump.json", self._separator.encode() + _encode(entries)[1:-1], "ab")
            self._separator = ",\n"

    def close(self, *, has_unrecorded_code: bool) -> None:
        if not self.is_written and not has_unrecorded_code:
            return
        ending = b', "has_unrecorded_code": true' * has_unrecorded_code
        self._write("dump.json", b"\n}%b}\n" % ending, "ab")
        self._write("construct.json", _encode(self.parents), "wb")
        stacks = [
            [names, [f"File {path}, line {line}, in {function}, \n "]]
            for (path, line, function), names in self._callers.items()
        ]
        self._write("stack.json", json.dumps(dict(enumerate(stacks))).encode(), "wb")
