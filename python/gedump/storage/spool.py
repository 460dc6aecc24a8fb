"""The one temporary file that everything compressed is expanded into."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterable
from typing import IO

from gedump.storage.allowance import Allowance
from gedump.storage.file import File, Folder, Span

STANDARD_INPUT = "-"
CHUNK = 1 << 20

# A tensor may be read long after its job was dropped, so a file stays until `close` or the program's end.
_open_files: set[IO[bytes]] = set()


class Spool:
    """Members are stretches of one file, so no name in an archive ever becomes a path on disk."""

    def __init__(self) -> None:
        self._file: IO[bytes] | None = None
        self.end = 0
        self.allowance = Allowance()

    @property
    def is_open(self) -> bool:
        return self._file is not None

    def holds(self, span: Span) -> bool:
        return self._file is not None and span.source == os.fsencode(self._file.name)

    def append(self, chunks: Iterable[bytes]) -> None:
        """What was written before an error stays."""
        file = self._opened()
        try:
            for chunk in chunks:
                self.allowance.spend(len(chunk))
                # Zeros become a hole, which takes no space on disk.
                if chunk.startswith(b"\0\0\0\0") and chunk == bytes(len(chunk)):
                    file.truncate(file.seek(self.end + len(chunk)))
                else:
                    file.write(chunk)
                self.end += len(chunk)
        finally:
            file.flush()

    def since(self, start: int) -> Span:
        """What was appended since `end` was `start`."""
        return Span(os.fsencode(self._opened().name), start, self.end - start)

    def _opened(self) -> IO[bytes]:
        if self._file is None:
            import tempfile

            self._file = tempfile.NamedTemporaryFile(prefix="gedump-")  # noqa: SIM115
            _open_files.add(self._file)
        return self._file

    def close(self) -> None:
        if self._file:
            _open_files.discard(self._file)
            self._file.close()


def read_standard_input(spool: Spool) -> File:
    """A pasted log, which takes the way of an archive's member."""
    start = spool.end
    for chunk in iter(lambda: sys.stdin.buffer.read(CHUNK), b""):
        spool.allowance.grant(len(chunk))
        spool.append([chunk])
    return File(Folder.at(""), STANDARD_INPUT, STANDARD_INPUT, spool.since(start), is_named=True)
