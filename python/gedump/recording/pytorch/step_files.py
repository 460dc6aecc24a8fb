"""Writes one step of one process in msprobe's layout."""

from __future__ import annotations

import json
import os
import sys
from collections import defaultdict
from collections.abc import Callable
from functools import cache
from types import FrameType
from typing import Any

import msgspec

from gedump.formats.folders import LIBRARY_FOLDERS

_encode = msgspec.json.Encoder().encode


@cache
def _is_users(path: str) -> bool:
    return not any(part in path for part in (*LIBRARY_FOLDERS, os.path.dirname(__file__)))


def _users_frame() -> tuple[str, int, str] | None:
    frame: FrameType | None = sys._getframe(4)
    while frame and not _is_users(frame.f_code.co_filename):
        frame = frame.f_back
    return (frame.f_code.co_filename, frame.f_lineno, frame.f_code.co_name) if frame else None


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
        if "input_args" in entry and (caller := _users_frame()):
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
