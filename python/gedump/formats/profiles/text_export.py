"""The small tables and the JSON files of a profile. The core reads `kernel_details.csv`."""

from __future__ import annotations

import csv
import io
import re
from collections.abc import Iterator
from typing import Annotated, Any, TypeVar

import msgspec

from gedump.errors import FormatError
from gedump.formats.profiles import summaries
from gedump.records.profiles import Profile
from gedump.records.where import MAX_RANK, Rank
from gedump.storage.file import File
from gedump.translation import tr

_MAX_SETUP = 16 << 20
_MAX_CALLS = 256 << 20
_STEP_COLUMNS = ("Step", "Computing", "Communication(Not Overlapped)", "Free")
_MEGAHERTZ = re.compile(rb'"MHz": ?(\d{1,5})\D')
_CHUNK = 4 << 20
_T = TypeVar("_T")


class _Info(msgspec.Struct):
    rank_id: Annotated[int, msgspec.Meta(lt=MAX_RANK)] = -1


class _Group(msgspec.Struct):
    group_name: str = ""
    group_rank: Rank = 0
    global_ranks: list[Rank] = []


class _Metadata(msgspec.Struct):
    parallel_group_info: dict[str, _Group] = {}


class _CallTime(msgspec.Struct):
    start: float = msgspec.field(name="Start Timestamp(us)", default=0)
    length: float = msgspec.field(name="Elapse Time(ms)", default=0)


class _Call(msgspec.Struct):
    time: _CallTime = msgspec.field(name="Communication Time Info", default_factory=_CallTime)


class _Link(msgspec.Struct):
    transport: str = msgspec.field(name="Transport Type", default="")
    size: float = msgspec.field(name="Transit Size(MB)", default=0)
    speed: float = msgspec.field(name="Bandwidth(GB/s)", default=0)


def _decoded(file: File, kind: type[_T], limit: int) -> _T:
    return msgspec.json.decode(file.text(limit), type=kind, strict=False)


def read_info(profile: Profile) -> None:
    if (rank := _decoded(profile.file, _Info, _MAX_SETUP).rank_id) >= 0:
        profile.where = msgspec.structs.replace(profile.where, rank=rank)


def read_metadata(profile: Profile) -> None:
    for name, group in _decoded(profile.file, _Metadata, _MAX_SETUP).parallel_group_info.items():
        profile.roles[summaries.group_hash(name[:256])] = group.group_name[:40]
        profile.world_size = max(profile.world_size or 0, max(group.global_ranks, default=0) + 1)
        if group.group_name == "pp":
            profile.stage = group.group_rank


def read_steps(profile: Profile) -> None:
    table = csv.DictReader(
        io.StringIO(profile.file.text(_MAX_SETUP), newline=""), restval="", skipinitialspace=True
    )
    if lacking := [name for name in _STEP_COLUMNS if name not in (table.fieldnames or ())]:
        raise FormatError(tr('it has no column "{lacking}" in a first line with commas', lacking=lacking[0]))
    rows = (tuple(row[name].strip() for name in _STEP_COLUMNS) for row in table)
    summaries.add_stated_steps(profile, filter(any, rows))


def _entries(file: File, kind: Any) -> Iterator[tuple[str, str, str, Any]]:
    """Each with its step, its name and its group's hash."""
    for step, sections in _decoded(file, dict[str, dict[str, dict[str, kind]]], _MAX_CALLS).items():
        for key, entry in (item for section in sections.values() for item in section.items()):
            name, _, group = key.partition("@")
            yield step, name, group, entry


def read_calls(profile: Profile) -> None:
    rows = ((*key, call.time.start, call.time.length) for *key, call in _entries(profile.file, _Call))
    summaries.add_stated_calls(profile, rows)


def read_links(profile: Profile) -> None:
    rows = (
        (name, group, link.transport, link.size, link.speed)
        for _, name, group, links in _entries(profile.file, dict[str, _Link])
        for link in links.values()
    )
    summaries.add_bandwidths(profile, rows)


def megahertz_in(trace: File) -> list[int]:
    """The readings of the lane "AI Core Freq". They are spread over a file that may have gigabytes."""
    speeds: set[int] = set()
    tail = b""
    with trace.span.open() as file:
        while chunk := file.read(_CHUNK):
            speeds.update(map(int, _MEGAHERTZ.findall(tail + chunk)))
            tail = chunk[-16:]
    return sorted(speeds)
