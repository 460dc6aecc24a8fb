"""What a kind of file must provide. The kinds are listed in `readers`."""

from __future__ import annotations

import os
import posixpath
from collections.abc import Callable, Iterable, Sequence
from enum import IntEnum
from typing import Any

import msgspec

from gedump.formats.folders import where_of
from gedump.formats.names import name_of
from gedump.records.base import Evidence, Record, Unread
from gedump.records.where import Moment
from gedump.storage.batch import Head, ReadError
from gedump.storage.file import File
from gedump.storage.spool import Spool
from gedump.translation import tr


class Claim(IntEnum):
    """How sure a reader is of a file. The highest claim gets it."""

    NO = 0
    COMPANION = 1
    """It adds to the other evidence in its folder, and is nothing by itself."""
    TEXT = 2
    """Any text, which only its lines can show to be evidence."""
    GENERIC = 3
    """Weights and data sets look the same, so it counts only if named, or if a path has nothing else."""
    MAYBE = 4
    LIKELY = 5
    ALTERED_NAME = 6
    CONTENT = 7
    NAME = 8

    @property
    def is_tentative(self) -> bool:
        """Whether a file is just ignored if it turns out to be of another kind."""
        return self in (Claim.TEXT, Claim.MAYBE, Claim.LIKELY)


class Request(msgspec.Struct, frozen=True):
    """What a command wants from the files."""

    statistics: bool = True
    operators_only: bool = False
    dtype: str | None = None
    """Of raw files, as is `shape`."""
    shape: tuple[int, ...] | None = None
    spool: Spool = msgspec.field(default_factory=Spool)
    members: dict[str, File] = {}
    """The files in archives that others may refer to, by location."""

    def beside(self, file: File, relative_path: str) -> File | None:
        if member := self.members.get(posixpath.normpath(f"{file.folder.location}/{relative_path}")):
            return member
        path = os.path.normpath(file.folder.on_disk + relative_path)
        return File.at(path) if not file.member and os.path.isfile(path) else None


def _no_dumps(files: Sequence[File], request: Request) -> list[ReadError]:
    return [ReadError("foreign", tr("it adds to other evidence, and is no dump by itself"))] * len(files)


class Reader(msgspec.Struct, frozen=True, kw_only=True):
    name: str
    """Its files, as a message names them."""
    holds: Evidence = "nothing"
    """The evidence that is in doubt if one of its files cannot be read."""
    knows_name: Callable[[File], bool] = lambda file: False
    """It is asked about every file, so it must be quick."""
    claims: Callable[[File, Head, Request], Claim] = lambda file, head, request: Claim.NO
    """It is asked about the files whose name no reader knows."""
    read: Callable[[Sequence[File], Request], Iterable[Record]] = lambda files, request: ()
    """Any number of records of any type. A file that could not be read whole gives an `Unread`."""
    open: Callable[[Sequence[File], Request], Sequence[Any]] = _no_dumps
    """For each file what `gedump.open` returns, or a `ReadError`."""
    has_arrays: bool = False
    """Whether `convert` has anything to do with them."""
    may_repeat: bool = False
    """Whether two ranks or steps may write the very same file, which is then no copy."""


def unread(file: File, failure: ReadError | str, may_hold: Evidence) -> Unread:
    """With the place and time that the file's path tells."""
    kind, message = failure if isinstance(failure, ReadError) else ReadError("corrupt", failure)
    name = name_of(file)
    where = where_of(file.folder, device_only=may_hold != "operators")
    return Unread(file, where, name.at if name else Moment(), message, may_hold, kind)
