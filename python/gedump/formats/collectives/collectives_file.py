"""Knows the files of recorded collectives, and reads each in its own way."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence

from gedump.errors import FormatError
from gedump.formats.collectives.recorder import is_final, place_of, rank_in, read_recordings
from gedump.formats.collectives.torch_npu import STACK_ENDING, STATUS_NAME, read_stack, read_status
from gedump.formats.reader import Claim, Reader, Request, unread
from gedump.records.base import Record
from gedump.records.collectives import CallTrace, PythonStack
from gedump.storage.batch import Head, ReadError
from gedump.storage.file import File
from gedump.translation import N_

_USUAL_NAME = re.compile(r"(hccl|nccl|gloo|comm_lib)_(trace|times)_rank_\d+(\.json)?")
_PICKLE = re.compile(rb"\x80[\x02-\x05].{0,20}version.{0,400}(pg_config|_version|nccl_comm_state)", re.DOTALL)
_JSON = re.compile(rb'\W{0,3}\s*\{.*?"(collective_seq_id|pg_config)"\s*:', re.DOTALL)
_Found = Sequence[CallTrace | PythonStack]


class CollectivesFile:
    """One rank's recorded calls, or its Python stack."""

    kind = "collectives"
    problem = None

    def __init__(self, file: File, records: _Found) -> None:
        self.path, self.records = file.path, records

    def __repr__(self) -> str:
        return f"<CollectivesFile {self.path}>"


def _knows_name(file: File) -> bool:
    name = file.name
    if "_rank_" in name and _USUAL_NAME.fullmatch(name):
        return True
    return name.endswith(STACK_ENDING) or (
        name.startswith("torch_hccl") and bool(STATUS_NAME.fullmatch(name))
    )


def _claims(file: File, head: Head, request: Request) -> Claim:
    if _PICKLE.match(head.data):
        return Claim.CONTENT if b"pg_config" in head.data else Claim.MAYBE
    return Claim.CONTENT if _JSON.match(head.data) else Claim.NO


def _read_each(files: Sequence[File]) -> list[_Found | ReadError]:
    found: dict[File, _Found | ReadError] = {}
    dumps = {}
    for file in files:
        try:
            if name := STATUS_NAME.fullmatch(file.name):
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


def _read(files: Sequence[File], request: Request) -> Iterator[Record]:
    for file, found in zip(files, _read_each(files), strict=True):
        if not isinstance(found, ReadError):
            yield from found
            continue
        shows_no_hang = file.name.endswith(STACK_ENDING) or is_final(file)
        record = unread(file, found, "nothing" if shows_no_hang else "collectives")
        if not STATUS_NAME.fullmatch(file.name) and (named := rank_in(file.name)):
            record.where = place_of(file, named[1])
        yield record


def _open(files: Sequence[File], request: Request) -> list[CollectivesFile | ReadError]:
    return [
        found if isinstance(found, ReadError) else CollectivesFile(file, found)
        for file, found in zip(files, _read_each(files), strict=True)
    ]


READER = Reader(
    name=N_("Flight Recorder dumps"),
    holds="collectives",
    knows_name=_knows_name,
    claims=_claims,
    read=_read,
    open=_open,
)
