"""The small JSON files in which `watch` and `run` keep a process's set-up, and the stacks of a stall."""

from __future__ import annotations

import re
from functools import partial
from typing import TypeVar

import msgspec

from gedump.errors import FormatError
from gedump.formats.reader import Reader
from gedump.formats.record_file import place_of_recorded, place_of_run, read_each
from gedump.records.setups import Setup, SetupState
from gedump.records.standstills import Standstill, StandstillState
from gedump.records.where import Moment
from gedump.storage.file import File
from gedump.translation import N_, tr

STACKS_FILE = "run.stacks.json"
SETUP_ENDING = ".setup.json"
_SETUP_NAME = re.compile(r"(rank|proc)\d+\.setup\.json")
_MAX_SIZE = 16 << 20
_T = TypeVar("_T")


def _state_in(file: File, kind: type[_T]) -> _T:
    try:
        return msgspec.json.decode(file.text(_MAX_SIZE), type=kind)
    except msgspec.DecodeError as error:
        raise FormatError(tr("this file is damaged: {error}", error=error)) from None


def _setup(file: File) -> Setup:
    state = _state_in(file, SetupState)
    return Setup(file, place_of_recorded(file, state.rank), Moment(), state)


def _standstill(file: File) -> Standstill:
    return Standstill(file, place_of_run(file), Moment(), _state_in(file, StandstillState))


SETUPS = Reader(
    name=N_("the set-ups that watch and run record"),
    holds="operators",  # So that `compare` reads them.
    knows_name=lambda file: file.name.endswith(SETUP_ENDING) and bool(_SETUP_NAME.fullmatch(file.name)),
    read=partial(read_each, _setup),
    may_repeat=True,
)
STACKS = Reader(
    name=N_("the stacks of a stall"),
    knows_name=lambda file: file.name == STACKS_FILE,
    read=partial(read_each, _standstill),
)
