"""Finds the files that were gathered twice."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Sequence

from gedump.formats.folders import where_of
from gedump.formats.names import has_stamp, name_before_copying
from gedump.storage.file import File
from gedump.storage.spool import CHUNK


def copies_among(groups: Sequence[Sequence[File]]) -> dict[File, File]:
    """Maps each copy to its original. A copy has the original's name and its bytes, or the first of them."""
    seen: set[str] = set()
    repeated: set[str] = set()
    for files in groups:
        for file in files:
            name = _original_name(file)
            if name in seen:
                repeated.add(name)
            seen.add(name)
    if not repeated:
        return {}
    namesakes = defaultdict(list)
    for files in groups:
        for file in files:
            if (name := _original_name(file)) in repeated:
                # Without a time stamp, a name says nothing outside its folder.
                namesakes[name, "" if has_stamp(name) else file.folder.location].append(file)
    return {copy: original for files in namesakes.values() for copy, original in _copies(files).items()}


def _original_name(file: File) -> str:
    is_usual = file.name[-16:].isdigit() and " " not in file.name
    return file.name if is_usual else name_before_copying(file.name)


def _pattern(text: str) -> str:
    return re.sub(r"\d+", "#", text)


def _copies(namesakes: list[File]) -> dict[File, File]:
    """Folders that differ only in their numbers, as node0/3 and node1/5 do, hold no copies."""
    patterns = Counter(_pattern(file.folder.location) for file in namesakes)
    usual = min(patterns, key=lambda pattern: (-patterns[pattern], len(pattern)))

    def precedence(file: File) -> tuple[bool, int, int]:
        return _pattern(file.folder.location) != usual, -_size(file), len(file.path)

    copies = {}
    originals: dict[str, list[File]] = defaultdict(list)
    for file in sorted(namesakes, key=precedence):
        location = file.folder.location
        if _pattern(location) == usual:
            candidates = originals[location]
        else:
            candidates = [
                other for files in originals.values() for other in files if _may_be_copy(file, other)
            ]
        if original := next((other for other in candidates if _begins(other, file)), None):
            copies[file] = original
        else:
            originals[location].append(file)
    return copies


def _may_be_copy(file: File, other: File) -> bool:
    own, theirs = where_of(file.folder), where_of(other.folder)
    are_other_hosts = own.host != theirs.host and _pattern(own.host) == _pattern(theirs.host)
    return not are_other_hosts and own.device in (None, theirs.device)


def _size(file: File) -> int:
    try:
        return file.span.length()
    except OSError:
        return 0


def _begins(whole: File, part: File) -> bool:
    try:
        with whole.span.open() as theirs, part.span.open() as own:
            return all(chunk == theirs.read(len(chunk)) for chunk in iter(lambda: own.read(CHUNK), b""))
    except OSError:
        return False  # Its reader meets the same error, and reports it.
