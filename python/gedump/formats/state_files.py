"""The small JSON files in which `watch` and `run` keep a process's set-up, and the stacks of a stall."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Sequence
from functools import partial

import msgspec

from gedump.errors import FormatError
from gedump.formats.reader import Reader, Request, unread
from gedump.formats.record_file import place_of_recorded
from gedump.records.base import Record
from gedump.records.setups import Setup, SetupState
from gedump.records.standstills import Standstill, StandstillState
from gedump.records.where import Moment, Where
from gedump.storage.batch import ReadError
from gedump.storage.file import File

STACKS_FILE = "run.stacks.json"
SETUP_ENDING = ".setup.json"
_SETUP_NAME = re.compile(r"(rank|proc)\d+\.setup\.json")
_MAX_SIZE = 16 << 20


def _setup(file: File) -> Setup:
    state = msgspec.json.decode(file.text(_MAX_SIZE), type=SetupState)
    return Setup(file, place_of_recorded(file, state.rank), Moment(), state)


def _standstill(file: File) -> Standstill:
    state, root = msgspec.json.decode(file.text(_MAX_SIZE), type=StandstillState), file.folder.location
    return Standstill(
        file, Where(root, root.rpartition("/")[2], aliases=file.folder.aliases), Moment(), state
    )


def _read(read_one: Callable[[File], Record], files: Sequence[File], request: Request) -> Iterator[Record]:
    for file in files:
        try:
            yield read_one(file)
        except (OSError, FormatError) as error:
            yield unread(file, ReadError.of(error), "nothing")
        except msgspec.DecodeError as error:
            yield unread(file, f"this file is damaged: {error}", "nothing")


SETUPS = Reader(
    name="the set-ups that watch and run record",
    holds="operators",  # So that `compare` reads them.
    knows_name=lambda file: file.name.endswith(SETUP_ENDING) and bool(_SETUP_NAME.fullmatch(file.name)),
    read=partial(_read, _setup),
    may_repeat=True,
)
STACKS = Reader(
    name="the stacks of a stall",
    knows_name=lambda file: file.name == STACKS_FILE,
    read=partial(_read, _standstill),
)
