"""Knows the files of recorded collectives, and reads each in its own way."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from gedump.errors import FormatError
from gedump.formats.collectives.recorder import is_final, rank_in, read_recordings
from gedump.formats.collectives.torch_npu import read_stack, read_status
from gedump.formats.folders import place_of
from gedump.formats.reader import Request, unread
from gedump.formats.recognition import STACK_ENDING, status_name
from gedump.records.base import Record
from gedump.records.collectives import CallTrace, PythonStack
from gedump.storage.batch import ReadError
from gedump.storage.file import File

_Found = Sequence[CallTrace | PythonStack]


class CollectivesFile:
    """One rank's recorded calls, or its Python stack."""

    kind = "collectives"
    problem = None

    def __init__(self, file: File, records: _Found) -> None:
        self.path, self.records = file.path, records

    def __repr__(self) -> str:
        return f"<CollectivesFile {self.path}>"


def _read_each(files: Sequence[File]) -> list[_Found | ReadError]:
    found: dict[File, _Found | ReadError] = {}
    dumps = {}
    for file in files:
        try:
            if name := status_name(file.name):
                found[file] = [read_status(file, name)]
            elif file.name.endswith(STACK_ENDING):
                found[file] = read_stack(file)
            else:
                dumps[file] = file.span.read(0, 1) != b"\x80"
        except (OSError, FormatError) as error:
            found[file] = ReadError.of(error)
    for file, trace in zip(dumps, read_recordings(list(dumps), list(dumps.values())), strict=True):
        found[file] = trace if isinstance(trace, ReadError) else [trace]
    return [found[file] for file in files]


def read_files(files: Sequence[File], request: Request) -> Iterator[Record]:
    for file, found in zip(files, _read_each(files), strict=True):
        if not isinstance(found, ReadError):
            yield from found
            continue
        shows_no_hang = file.name.endswith(STACK_ENDING) or is_final(file)
        record = unread(file, found, "nothing" if shows_no_hang else "collectives")
        if not status_name(file.name) and (named := rank_in(file.name)):
            record.where = place_of(file, named[1])
        yield record


def open_files(files: Sequence[File], request: Request) -> list[CollectivesFile | ReadError]:
    return [
        found if isinstance(found, ReadError) else CollectivesFile(file, found)
        for file, found in zip(files, _read_each(files), strict=True)
    ]
