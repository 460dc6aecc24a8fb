"""The entries of a `dump.json`, and what their names and the files beside it say."""

from __future__ import annotations

import io
import json
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from gedump.errors import FormatError
from gedump.formats.folders import is_library
from gedump.storage.batch import ReadError
from gedump.storage.file import File
from gedump.translation import N_, tr

MAX_SIZE = 1 << 30
_PIECE = 1 << 18
_MAX_ENTRY = 64 << 20
_DECODER = json.JSONDecoder()
_DATA = re.compile(r'"data"\s*:\s*\{')
_KEY = re.compile(r'\s*,?\s*("(?:[^"\\]|\\.)*")\s*:\s*')
_END = re.compile(r'\s*\}(?P<unrecorded>\s*,\s*"has_unrecorded_code"\s*:\s*true)?')
_UNRECORDED = N_(
    "a part of this step was compiled or captured, and so was not recorded; run it in eager mode"
)
_MODULE = re.compile(
    r"(?:Module|Cell)\.(?:(?P<path>.*)\.)?(?P<type>[^.]+)\.(?P<direction>forward|backward|parameters_grad)(?:\.\d+)?"
)
_API = re.compile(r"(?P<type>.+)\.\d+\.(?P<direction>forward|backward|debug)")
_WRAPPERS = re.compile(r"(?<![^.])(module|_orig_mod|_fsdp_wrapped_module|_checkpoint_wrapped_module)\.")
_FRAME = re.compile(r"File (.+), line (\d+), in ([^,]+),")


@dataclass(slots=True)
class EntryName:
    type: str
    direction: str
    path: str | None = None
    """A module's, without wrappers such as DDP's. `None` for a call of an API."""
    full_path: str = ""


def parse_entry_name(name: str) -> EntryName:
    if module := _MODULE.fullmatch(name):
        path = module["path"] or ""
        return EntryName(module["type"], module["direction"], _WRAPPERS.sub("", path), path)
    api = _API.fullmatch(name)
    # An overload's name may follow that of an operator.
    return (
        EntryName(".".join(api["type"].split(".")[:2]), api["direction"])
        if api
        else EntryName(name, "forward")
    )


class Entries:
    """The whole entries of a file, read in pieces. Then `failure` says why there may have been more."""

    def __init__(self, file: File) -> None:
        self._span = file.span
        self.failure: ReadError | None = None

    def __iter__(self) -> Iterator[tuple[str, Any]]:
        if self._span.length() > MAX_SIZE:
            raise FormatError(tr("the file is larger than the limit of {limit} MiB", limit=MAX_SIZE >> 20))
        with io.TextIOWrapper(self._span.open(), "utf-8-sig", "replace", newline="") as stream:
            text, count = stream.read(_PIECE), 0
            if not (start := _DATA.search(text)):
                raise FormatError(tr("it ends before its entries begin, or is not saved as UTF-8"))
            at = start.end()
            while True:
                while entry := _entry_at(text, at):
                    key, value, at = entry
                    count += 1
                    yield key, value
                if len(text) - at > _MAX_ENTRY or not (more := stream.read(max(_PIECE, len(text) - at))):
                    break
                text, at = text[at:] + more, 0
        if not (end := _END.match(text, at)):
            message = tr(
                "cut short, as a killed job leaves it; its {count:,} whole entries were read", count=count
            )
            self.failure = ReadError("corrupt", message)
        elif end["unrecorded"]:
            self.failure = ReadError("unrecorded", tr(_UNRECORDED))


def _entry_at(text: str, at: int) -> tuple[str, Any, int] | None:
    """With the position after it."""
    with suppress(ValueError, RecursionError):
        if key := _KEY.match(text, at):
            return json.loads(key[1]), *_DECODER.raw_decode(text, key.end())
    return None


def read_table(file: File | None) -> dict[str, Any]:
    """A killed job leaves these files stale or cut, and the entries are of use without them."""
    with suppress(OSError, ValueError, RecursionError, FormatError):
        table = json.loads(file.text(MAX_SIZE)) if file else None
        return table if isinstance(table, dict) else {}
    return {}


def parents_in(construct: dict[str, Any]) -> dict[str, str]:
    # Megatron adds the micro-step.
    parents = {
        name: value[0] if value and isinstance(value, list) else value for name, value in construct.items()
    }
    return {name: parent for name, parent in parents.items() if isinstance(parent, str)}


def sites_in(stacks: dict[str, Any]) -> dict[str, str]:
    """The user's innermost line for each entry. Old releases have one stack for each name."""
    sites = {}
    for key, value in ((key, value) for key, value in stacks.items() if isinstance(value, list)):
        names, frames = (
            value if len(value) == 2 and all(isinstance(part, list) for part in value) else ([key], value)
        )
        found = filter(None, (_FRAME.match(frame) for frame in frames if isinstance(frame, str)))
        own = (frame for frame in found if not is_library(frame[1]) and "/msprobe/" not in frame[1])
        if frame := next(own, None):
            sites.update(dict.fromkeys(map(str, names), f"{frame[1]}:{frame[2]} in {frame[3]}"))
    return sites
