"""Knows the files of a profile. People rename its folders, so no folder's name is needed."""

from __future__ import annotations

import csv
import posixpath
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress

import msgspec

from gedump import _core
from gedump.errors import FormatError
from gedump.formats.names import rank_named
from gedump.formats.reader import Request, unread
from gedump.formats.recognition import (
    KERNEL_DETAILS,
    ProfileKind,
    numbered_profile_name,
    profile_kind_by_content,
    profile_kind_by_name,
)
from gedump.records.base import Record
from gedump.records.profiles import Profile
from gedump.records.where import Moment, Where
from gedump.storage.batch import HEAD_SIZE, ReadError, call_core
from gedump.storage.file import File
from gedump.translation import tr

_FOLDER = re.compile(r"(?P<host>.+)_\d+_\d{14,}_ascend_pt")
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


def _empty_profile(file: File) -> Profile:
    """With what the names tell. The files' own statements replace it."""
    folder = file.folder.location.removesuffix("/ASCEND_PROFILER_OUTPUT")
    root, name = posixpath.split(folder)
    numbered, stamped = numbered_profile_name(file.name), _FOLDER.fullmatch(name)
    rank = int(numbered[2]) if numbered else rank_named(file.name)
    where = Where(root, posixpath.basename(root), rank=rank, aliases=file.folder.aliases)
    return Profile(file, where, Moment(), folder=folder, host_name=stamped["host"] if stamped else "")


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


def _from_other(file: File, kind: ProfileKind | None, request: Request | None) -> ProfileFile | ReadError:
    """With a `request`, it leaves out what a file beside it holds too and gives more quickly."""
    from gedump.formats.profiles import database, text_export

    profile = _empty_profile(file)
    has_tasks_beside, has_links_beside = (
        bool(request and request.beside(file, name)) for name in (KERNEL_DETAILS, "communication_matrix.json")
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
            kind = profile_kind_by_name(file.name) or profile_kind_by_content(file.span.read(0, HEAD_SIZE))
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


def read_files(files: Sequence[File], request: Request) -> Iterator[Record]:
    files = sorted(
        files, key=lambda file: file.name != KERNEL_DETAILS
    )  # So that the core gets several at once.
    for start in range(0, len(files), _FILES_AT_ONCE):
        own = files[start : start + _FILES_AT_ONCE]
        for file, found in zip(own, _open_some(own, request, is_alone=False), strict=True):
            failure = found if isinstance(found, ReadError) else found.problem
            if isinstance(found, ProfileFile):
                yield found.profile
            if failure:
                yield unread(file, failure, "profiles")


def open_files(files: Sequence[File], request: Request) -> list[ProfileFile | ReadError]:
    return _open_some(files, request, is_alone=True)


def load_clock_speed(profile: Profile) -> None:
    from gedump.formats.profiles.text_export import megahertz_in

    if profile.trace and not profile.megahertz:
        with suppress(OSError):
            profile.megahertz = megahertz_in(profile.trace)
