"""The small JSON files in which `watch` and `run` keep a process's set-up, and the stacks of a stall."""

from __future__ import annotations

from typing import TypeVar

import msgspec

from gedump.errors import FormatError
from gedump.formats.folders import place_of
from gedump.formats.record_file import place_of_recorded
from gedump.records.setups import Setup, SetupState
from gedump.records.standstills import Standstill, StandstillState
from gedump.records.where import Moment
from gedump.storage.file import File
from gedump.translation import tr

_MAX_SIZE = 16 << 20
_T = TypeVar("_T")


def _state_in(file: File, kind: type[_T]) -> _T:
    try:
        return msgspec.json.decode(file.text(_MAX_SIZE), type=kind)
    except msgspec.DecodeError as error:
        raise FormatError(tr("this file is damaged: {error}", error=error)) from None


def read_setup(file: File) -> Setup:
    state = _state_in(file, SetupState)
    return Setup(file, place_of_recorded(file, state.rank), Moment(), state)


def read_standstill(file: File) -> Standstill:
    return Standstill(file, place_of(file), Moment(), _state_in(file, StandstillState))
