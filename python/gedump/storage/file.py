"""A file as every reader sees it, whether it lies on disk or in an archive."""

from __future__ import annotations

import io
import os
from typing import IO, Any

import msgspec

from gedump.errors import FormatError
from gedump.translation import tr


class Span(msgspec.Struct, frozen=True, gc=False, array_like=True):
    """Where bytes lie on this machine."""

    source: bytes
    offset: int = 0
    size: int | None = None
    """`None` for all of `source`."""

    def length(self) -> int:
        return os.path.getsize(self.source) if self.size is None else self.size

    def read(self, offset: int, size: int) -> bytes:
        """Up to `size` bytes. The caller has checked `size` against a limit or the length."""
        if self.size is not None:
            size = max(0, min(size, self.size - offset))
        with open(self.source, "rb") as file:
            file.seek(self.offset + offset)
            return file.read(size)

    def part(self, offset: int, size: int) -> Span:
        return Span(self.source, self.offset + offset, max(0, min(size, self.length() - offset)))

    def open(self) -> IO[bytes]:
        return io.BufferedReader(_SpanStream(self))


class _SpanStream(io.RawIOBase):
    def __init__(self, span: Span) -> None:
        self._start, self._size, self._position = span.offset, span.length(), 0
        self._file = io.FileIO(span.source)

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        origin = {os.SEEK_SET: 0, os.SEEK_CUR: self._position, os.SEEK_END: self._size}[whence]
        self._position = max(0, origin + offset)
        return self._position

    def readinto(self, buffer: Any) -> int:
        self._file.seek(self._start + min(self._position, self._size))
        count = self._file.readinto(memoryview(buffer)[: max(0, self._size - self._position)])
        self._position += count
        return count

    def close(self) -> None:
        if hasattr(self, "_file"):
            self._file.close()
        super().close()


class Folder(msgspec.Struct, frozen=True, gc=False, cache_hash=True):
    path: str
    """As it is printed."""
    location: str
    """The absolute path that it would have if all archives were unpacked and all hosts gathered."""
    on_disk: str = ""
    """The path that opens its files, with a slash at the end."""
    aliases: tuple[str, ...] = ()
    """The names of the machine that holds it, where a cluster tells them."""

    @staticmethod
    def at(path: str) -> Folder:
        return Folder(path, os.path.abspath(path).replace(os.sep, "/"), os.path.join(path, ""))


class File(msgspec.Struct, frozen=True, gc=False, array_like=True):
    folder: Folder
    stored_name: str
    name: str
    """Without the ending of its compression, and after `mapping.csv`."""
    member: Span | None = None
    """Set if its bytes are not the file at its path."""
    is_named: bool = False
    """Whether the user gave this very path."""

    @staticmethod
    def at(path: str, *, is_named: bool = False) -> File:
        folder, name = os.path.split(path)
        return File(Folder.at(folder), name, name, None, is_named)

    @property
    def path(self) -> str:
        folder = self.folder.path
        if not folder or folder.endswith(("/", os.sep)):
            return folder + self.stored_name
        return folder + os.sep + self.stored_name

    @property
    def span(self) -> Span:
        return self.member or Span(os.fsencode(self.folder.on_disk + self.stored_name))

    def text(self, limit: int) -> str:
        """A file that people edit: UTF-8, with or without a BOM."""
        span = self.span
        # Read in order and not by size, since it may be a pipe.
        with span.open() if self.member else open(span.source, "rb") as file:
            data = file.read(limit + 1)
        if len(data) > limit:
            raise FormatError(tr("the file is larger than the limit of {limit} MiB", limit=limit >> 20))
        try:
            return data.decode("utf-8-sig")
        except UnicodeDecodeError as error:
            raise FormatError(
                tr("byte {start} is not UTF-8; save the file as UTF-8", start=error.start)
            ) from None


class Obstacle(msgspec.Struct, frozen=True):
    """A path that could not be listed, or not all of it."""

    file: File
    message: str
    hides_files: bool = True
