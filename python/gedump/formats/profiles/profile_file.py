"""Knows the files of a profile. People rename its folders, so no folder's name is needed."""

from __future__ import annotations

import csv
import posixpath
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Literal, TypeAlias

import msgspec

from gedump import _core
from gedump.errors import FormatError
from gedump.formats.reader import Claim, Reader, Request, unread
from gedump.records.base import Record
from gedump.records.profiles import Profile
from gedump.records.where import Moment, Where
from gedump.storage.batch import HEAD_SIZE, Head, ReadError, call_core
from gedump.storage.file import File
from gedump.translation import N_, tr

_Kind: TypeAlias = Literal["tasks", "steps", "calls", "links", "info", "metadata", "database"]
_TASKS = "kernel_details.csv"
_NAMES: dict[str, _Kind] = {
    _TASKS: "tasks",
    "step_trace_time.csv": "steps",
    "profiler_info.json": "info",
    "profiler_metadata.json": "metadata",
    "ascend_pytorch_profiler.db": "database",
}
_NUMBERED = re.compile(r"(profiler_info|ascend_pytorch_profiler)_(\d{1,6})(\.json|\.db)")
_BY_STEP = rb'\W{0,3}\s*\{\s*"step\d*":\s*\{\s*"(p2p|collective)".*?'
_CONTENTS: dict[_Kind, re.Pattern[bytes]] = {
    "tasks": re.compile(rb"(?=[^\n]*Accelerator Core)[^\n]*Start Time\(us\)"),
    # The table of msprof-analyze, which has an index, is no profile.
    "steps": re.compile(rb"(?![^\n]*Index)[^\n]*Computing.Communication\(Not Overlapped\)"),
    "calls": re.compile(_BY_STEP + rb'"Communication Time Info"', re.DOTALL),
    "links": re.compile(_BY_STEP + rb'"Transport Type"', re.DOTALL),
    "database": re.compile(rb"SQLite format 3\0"),
}
_RAW_DATA = re.compile(r"/PROF_\d+_\d+_\w+(/|$)")
_FOLDER = re.compile(r"(?P<host>.+)_\d+_\d{14,}_ascend_pt")
_RANK = re.compile(r"rank[_-]?(\d{1,6})(?!\d)")
_FILES_AT_ONCE = 8
"""The tasks of a call are in memory three times over."""


class ProfileFile:
    """One file of a profile."""

    kind = "profile"

    def __init__(self, profile: Profile, problem: str | None) -> None:
        self.path, self.profile, self.problem = profile.file.path, profile, problem

    def __repr__(self) -> str:
        return f"<ProfileFile {self.path}>"


class _Tasks(msgspec.Struct, gc=False):
    labels: list[tuple[str, str]]
    rows: bytes
    device: int | None
    damaged_row: int | None


def _kind_by_name(name: str) -> _Kind | None:
    numbered = "profiler" in name and _NUMBERED.fullmatch(name)
    return _NAMES.get(numbered[1] + numbered[3] if numbered else name)


def _kind_by_content(head: bytes) -> _Kind | None:
    return next((kind for kind, pattern in _CONTENTS.items() if pattern.match(head)), None)


def _claims(file: File, head: Head, request: Request) -> Claim:
    kind = _kind_by_content(head.data)
    if kind is None or (_RAW_DATA.search(file.folder.location) and not file.is_named):
        return Claim.NO
    return Claim.MAYBE if kind == "database" and file.name != "analysis.db" else Claim.CONTENT


def _empty_profile(file: File) -> Profile:
    """With what the names tell. The files' own statements replace it."""
    folder = file.folder.location.removesuffix("/ASCEND_PROFILER_OUTPUT")
    root, name = posixpath.split(folder)
    numbered, stamped = _NUMBERED.fullmatch(file.name), _FOLDER.fullmatch(name)
    rank = int(numbered[2]) if numbered else rank_named(file.name)
    where = Where(root, posixpath.basename(root), rank=rank, aliases=file.folder.aliases)
    return Profile(file, where, Moment(), folder=folder, host_name=stamped["host"] if stamped else "")


def rank_named(name: str) -> int | None:
    found = _RANK.search(name)
    return int(found[1]) if found else None


def _from_tasks(file: File, found: _Tasks | ReadError, request: Request) -> ProfileFile | ReadError:
    import numpy as np

    from gedump.formats.profiles.tasks import TASK_ROW, add_tasks

    if isinstance(found, ReadError):
        return found
    profile, problem = _empty_profile(file), None
    add_tasks(profile, found.labels, np.frombuffer(found.rows, TASK_ROW))
    profile.device, profile.trace = found.device, request.beside(file, "trace_view.json")
    if found.damaged_row:
        profile.is_damaged = True
        problem = tr(
            "row {damaged_row} is cut short or has a wrong time; a spreadsheet may have rounded it",
            damaged_row=found.damaged_row,
        )
    return ProfileFile(profile, problem)


def _from_other(file: File, kind: _Kind | None, request: Request | None) -> ProfileFile | ReadError:
    """With a `request`, it leaves out what a file beside it holds too and gives more quickly."""
    from gedump.formats.profiles import database, text_export

    profile = _empty_profile(file)
    has_tasks_beside, has_links_beside = (
        bool(request and request.beside(file, name)) for name in (_TASKS, "communication_matrix.json")
    )
    match kind:
        case "steps":
            text_export.read_steps(profile)
        case "calls" if not (has_tasks_beside and has_links_beside):
            text_export.read_calls(profile)
        case "links":
            text_export.read_links(profile)
        case "info":
            text_export.read_info(profile)
        case "metadata":
            text_export.read_metadata(profile)
        case "database" if not database.read_database(profile, with_tasks=not has_tasks_beside):
            return ReadError("foreign", tr("a database without the profiler's tables"))
    return ProfileFile(profile, None)


def _open_some(files: Sequence[File], request: Request, *, is_alone: bool) -> list[ProfileFile | ReadError]:
    found: dict[File, ProfileFile | ReadError] = {}
    tables = []
    for file in files:
        try:
            kind = _kind_by_name(file.name) or _kind_by_content(file.span.read(0, HEAD_SIZE))
            if kind == "tasks":
                tables.append(file)
            else:
                found[file] = _from_other(file, kind, None if is_alone else request)
        except (OSError, FormatError) as error:
            found[file] = ReadError.of(error)
        except (ValueError, TypeError, csv.Error, RecursionError, msgspec.DecodeError) as error:
            found[file] = ReadError(
                "corrupt", tr("not as the profiler writes it: {error}", error=str(error)[:200])
            )
    results = call_core(_core.read_kernel_details, [file.span for file in tables], _Tasks)
    found |= {file: _from_tasks(file, tasks, request) for file, tasks in zip(tables, results, strict=True)}
    return [found[file] for file in files]


def _read(files: Sequence[File], request: Request) -> Iterator[Record]:
    files = sorted(files, key=lambda file: file.name != _TASKS)  # So that the core gets several at once.
    for start in range(0, len(files), _FILES_AT_ONCE):
        own = files[start : start + _FILES_AT_ONCE]
        for file, found in zip(own, _open_some(own, request, is_alone=False), strict=True):
            failure = found if isinstance(found, ReadError) else found.problem
            if isinstance(found, ProfileFile):
                yield found.profile
            if failure:
                yield unread(file, failure, "profiles")


def load_clock_speed(profile: Profile) -> None:
    from gedump.formats.profiles.text_export import megahertz_in

    if profile.trace and not profile.megahertz:
        with suppress(OSError):
            profile.megahertz = megahertz_in(profile.trace)


READER = Reader(
    name=N_("profiles of torch_npu"),
    holds="profiles",
    knows_name=lambda file: _kind_by_name(file.name) is not None,
    claims=_claims,
    read=_read,
    open=lambda files, request: _open_some(files, request, is_alone=True),
    may_repeat=True,
)
