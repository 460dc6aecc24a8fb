"""The `.record.json` that `watch` and `check` keep for each process, and `run` for each host."""

from __future__ import annotations

import os
import posixpath
import re
import time
from collections.abc import Callable, Iterator, Sequence

import msgspec

from gedump import _core
from gedump.errors import FormatError
from gedump.formats.folders import place_of
from gedump.formats.reader import Request, unread
from gedump.records.base import Record
from gedump.records.recordings import Recording, RecordState
from gedump.records.where import Moment, Where
from gedump.storage.batch import ReadError
from gedump.storage.file import File
from gedump.translation import tr

ENDING = ".record.json"
OF_RUN = f"run{ENDING}"
HISTORY_ENDING = ".history.jsonl"
SETUP_ENDING = ".setup.json"
STACKS_FILE = "run.stacks.json"
LOG_OF_ERRORS = "stderr.log"
FOLDERS_OF_RECORDS = {"watch": "records", "check": "checks"}
SCRIPT_FILE, CALL_FILE, TENSORS_FILE = _OF_A_REPRODUCER = "reproduce.py", "call.json", "tensors.bin"
_MAX_SIZE = 16 << 20
_RESERVED = 2048
"""The file has this size from the start, so that a full disk can still take the ending."""
_MAX_REASON = 200


def attempt_folder(root: str, attempt: int) -> str:
    return root if attempt == 1 else os.path.join(root, f"attempt{attempt}")


class RecordWriter:
    """It holds no file open, since a job may close descriptors that it does not know."""

    def __init__(self, path: str, state: RecordState) -> None:
        """Raises `FileExistsError` if another start has the path."""
        self.path, self.state = path, state
        self._size = _RESERVED
        self._write("xb")

    def save(self) -> None:
        """Raises if the file was removed. A new one would vouch for files that are gone."""
        self._write("r+b")

    def _write(self, mode: str) -> None:
        self.state.updated = time.time()
        self.state.reason = self.state.reason[:_MAX_REASON].encode(errors="replace").decode()
        content = msgspec.json.encode(self.state).ljust(self._size - 1) + b"\n"
        self._size = len(content)
        with open(self.path, mode) as file:
            file.write(content)


def read_record(file: File) -> Recording:
    try:
        state = msgspec.json.decode(file.text(_MAX_SIZE), type=RecordState)
    except msgspec.DecodeError as error:
        raise FormatError(
            tr("this record is damaged, so its ending is unknown: {error}", error=error)
        ) from None
    state.reason = _core.masked(state.reason)
    where = place_of(file) if state.tool == "run" else place_of_recorded(file, state.rank)
    return Recording(file, where, Moment(round(state.updated * 1e6)), state)


def place_of_recorded(file: File, rank: int | None) -> Where:
    """For a file in a folder of records. A later start has that inside a folder `attempt<n>`."""
    root = re.sub(r"/attempt\d+$", "", posixpath.dirname(file.folder.location))
    return Where(root, posixpath.basename(root), rank=rank, aliases=file.folder.aliases)


def read_each(
    read_one: Callable[[File], Record], files: Sequence[File], request: Request
) -> Iterator[Record]:
    for file in files:
        try:
            yield read_one(file)
        except (OSError, FormatError) as error:
            yield unread(file, ReadError.of(error), "nothing")


def is_of_a_reproducer(file: File) -> bool:
    return file.name in _OF_A_REPRODUCER and "/checks/" in file.folder.location
