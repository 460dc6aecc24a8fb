"""Files that gzip, xz, bzip2 or zstd compressed."""

from __future__ import annotations

import re
import sys
import zlib
from importlib import import_module
from io import BufferedIOBase
from typing import IO

from msgspec.structs import replace

from gedump.errors import FormatError, cause
from gedump.storage.batch import HEAD_SIZE
from gedump.storage.file import File, Obstacle
from gedump.storage.spool import CHUNK, Spool
from gedump.translation import tr

_ENDING = re.compile(r"\.(?:(?P<tar>tgz|txz|tbz2?|tzst)|gz|xz|bz2|zstd?)(?![a-z0-9])", re.IGNORECASE)
_ZSTD = "compression.zstd" if sys.version_info >= (3, 14) else "backports.zstd"
_MODULES = {b"\x1f\x8b\x08": "gzip", b"\xfd7zXZ\0": "lzma", b"BZh": "bz2", b"\x28\xb5\x2f\xfd": _ZSTD}


def has_ending(name: str) -> bool:
    return not name[-8:].isdigit() and _ENDING.search(name) is not None


def is_compressed(head: bytes) -> bool:
    return head.startswith(tuple(_MODULES))


def damage_errors() -> tuple[type[Exception], ...]:
    """What the standard library raises for a cut or corrupt stream."""
    from lzma import LZMAError

    return OSError, EOFError, FormatError, zlib.error, LZMAError, import_module(_ZSTD).ZstdError


def _reader(stream: IO[bytes], head: bytes) -> BufferedIOBase:
    module = next(module for magic, module in _MODULES.items() if head.startswith(magic))
    opened: BufferedIOBase = import_module(module).open(stream)
    return opened


def inner_name(name: str) -> str:
    return _ENDING.sub(lambda match: ".tar" if match["tar"] else "", name, count=1)


def peek(file: File, head: bytes) -> bytes | None:
    """The first bytes of what a compressed file holds; `None` if they cannot be read."""
    try:
        with file.span.open() as stream, _reader(stream, head) as reader:
            return reader.read(HEAD_SIZE)
    except damage_errors():
        return None


def expand(file: File, head: bytes, spool: Spool) -> tuple[File, Obstacle | None]:
    """The file that it holds, as far as that can be read."""
    start, obstacle = spool.end, None
    try:
        spool.allowance.open(file.span)
        with file.span.open() as stream, _reader(stream, head) as reader:
            # `read` would lose the bytes that came just before a cut.
            spool.append(iter(lambda: reader.read1(CHUNK), b""))
    except damage_errors() as error:
        obstacle = Obstacle(file, damage_message(error))
    return replace(file, name=inner_name(file.name), member=spool.since(start)), obstacle


def damage_message(error: Exception) -> str:
    why = tr("cut short") if isinstance(error, EOFError) else cause(error)
    return tr("only a part could be unpacked: {why}", why=why)
