"""The entries of a `dump.json`, and what their names and the files beside it say."""

from __future__ import annotations

import json
import re
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from gedump.errors import FormatError
from gedump.formats.folders import LIBRARY_FOLDERS
from gedump.storage.batch import ReadError
from gedump.storage.file import File

MAX_SIZE = 1 << 30
_DATA = re.compile(r'"data"\s*:\s*\{')
_KEY = re.compile(r'\s*,?\s*("(?:[^"\\]|\\.)*")\s*:\s*')
_END = re.compile(r'\s*\}(?P<unrecorded>\s*,\s*"has_unrecorded_code"\s*:\s*true)?')
_UNRECORDED = "a part of this step was compiled or captured, and so was not recorded; run it in eager mode"
_MODULE = re.compile(
    r"(?:Module|Cell)\.(?:(?P<path>.*)\.)?(?P<type>[^.]+)\.(?P<direction>forward|backward|parameters_grad)(?:\.\d+)?"
)
_API = re.compile(r"(?P<type>.+)\.\d+\.(?P<direction>forward|backward|debug)")
_WRAPPERS = re.compile(r"(?<![^.])(module|_orig_mod|_fsdp_wrapped_module|_checkpoint_wrapped_module)\.")
_FRAME = re.compile(r"File (.+), line (\d+), in ([^,]+),")


@dataclass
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


def read_entries(file: File) -> tuple[dict[str, Any], ReadError | None]:
    """The whole entries, and why there may have been more."""
    text = file.text(MAX_SIZE)
    if not (start := _DATA.search(text)):
        raise FormatError("it ends before its entries begin")
    entries, at, decoder = {}, start.end(), json.JSONDecoder()
    with suppress(ValueError, RecursionError):
        while key := _KEY.match(text, at):
            entries[json.loads(key[1])], at = decoder.raw_decode(text, key.end())
    if not (end := _END.match(text, at)):
        message = f"cut short, as a killed job leaves it; its {len(entries):,} whole entries were read"
        return entries, ReadError("corrupt", message)
    return entries, ReadError("unrecorded", _UNRECORDED) if end["unrecorded"] else None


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
        own = (
            frame for frame in found if not any(part in frame[1] for part in (*LIBRARY_FOLDERS, "/msprobe/"))
        )
        if frame := next(own, None):
            sites.update(dict.fromkeys(map(str, names), f"{frame[1]}:{frame[2]} in {frame[3]}"))
    return sites
