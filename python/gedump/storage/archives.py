"""The members of tar and zip archives, as files in folders."""

from __future__ import annotations

import io
import os
import posixpath
import re
import struct
import zlib
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from typing import IO, TYPE_CHECKING, Literal

import msgspec

from gedump import _core
from gedump.errors import FormatError
from gedump.storage.allowance import MEMBERS_PER_OPENING, Allowance
from gedump.storage.batch import call_core, checked
from gedump.storage.compression import damage_errors, damage_message
from gedump.storage.file import File, Folder, Obstacle, Span
from gedump.storage.spool import CHUNK, Spool
from gedump.translation import N_, tr

if TYPE_CHECKING:
    from zipfile import ZipFile, ZipInfo

ZIP_MAGIC = b"PK\3\4"
_ZIP_ENTRY_MAGIC = b"PK\1\2"
OUTSIDE_LINK = N_("a link to something outside the archive")
MAX_NESTING = 4
_SMALL_ZIP = 16 << 20
_MAX_PADDING = 1 << 20
_ENDING = re.compile(r"\.(tar|zip)(?![a-z0-9])", re.IGNORECASE)
_FOREIGN_ENDING = re.compile(
    r"\.(7z|rar|(tar|log|out|err)[.\d]*\.(lz4|lzma|lz|z|br))(?![a-z0-9])", re.IGNORECASE
)
# Magic, flags, method, compressed size, and the sizes of the name and of the extra fields.
_ZIP_HEADER = struct.Struct("<4s2xHH8xI4xHH")


class _TarMember(msgspec.Struct, gc=False):
    name: bytes
    kind: Literal["file", "hard_link", "symbolic_link", "sparse"]
    target: bytes
    offset: int
    size: int


class _TarIndex(msgspec.Struct):
    members: list[_TarMember]
    problem: str | None


def is_archive(name: str, head: bytes) -> bool:
    """Many formats are zip files inside, so for those the name must say it too."""
    ending = _ENDING.search(name)
    if ending and ending[1].lower() == "zip" and head.startswith(ZIP_MAGIC):
        return True
    return head[257:262] == b"ustar" or bool(ending and ending.end() == len(name))


def is_foreign_archive(name: str) -> bool:
    return _FOREIGN_ENDING.search(name) is not None


def unpack(archive: File, spool: Spool) -> tuple[list[list[File]], list[Obstacle]]:
    """The files of each folder. A damaged archive yields what it holds, and an obstacle."""
    members: dict[str, Span] = {}
    obstacles = []
    try:
        spool.allowance.open(archive.span)
        is_zip = archive.span.read(0, 2) == ZIP_MAGIC[:2]
        for name, span in (
            zip_members(archive.span, spool) if is_zip else _tar_members(archive.span, spool.allowance)
        ):
            if isinstance(span, str):
                obstacles.append(Obstacle(_member(archive, _safe(name), None), span))
            else:
                members[_safe(name)] = span
    except damage_errors() as error:
        obstacles.append(Obstacle(archive, damage_message(error)))
    folders: dict[str, list[File]] = defaultdict(list)
    for name in sorted(members):
        folder, _, base = name.rpartition("/")
        siblings = folders[folder]
        if siblings:
            siblings.append(File(siblings[0].folder, base, base, members[name]))
        else:
            siblings.append(_member(archive, name, members[name]))
    return list(folders.values()), obstacles


def _safe(name: str) -> str:
    parts = name.replace("\\", "/").replace("\0", "_").split("/")
    return "/".join(part for part in parts if part not in ("", ".", ".."))


def _member(archive: File, name: str, span: Span | None) -> File:
    """Its location is in a folder named after the archive, unless the archive has that folder on top."""
    *folders, base = name.split("/")
    stem = _ENDING.sub("", archive.name, count=1)
    below = folders if folders[:1] == [stem] else [stem, *folders]
    location = posixpath.join(archive.folder.location, *_safe("/".join(below)).split("/"))
    return File(Folder(os.path.join(archive.path, *folders), location), base, base, span)


def _tar_members(span: Span, allowance: Allowance) -> Iterator[tuple[str, Span | str]]:
    """For each member its bytes, or why they cannot be read."""
    index = checked(call_core(lambda spans: _core.list_tars(spans, allowance.members), [span], _TarIndex)[0])
    allowance.spend(members=len(index.members))
    files: dict[bytes, Span] = {}
    links = []
    for member in index.members:
        name = os.fsdecode(member.name)
        if member.kind == "file":
            files[member.name] = Span(span.source, span.offset + member.offset, member.size)
            yield name, files[member.name]
        elif member.kind == "hard_link" and member.target in files:
            allowance.spend(files[member.target].length())
            yield name, files[member.target]
        elif member.kind == "sparse":
            yield name, tr("a sparse member is not read; unpack the archive with tar")
        else:
            links.append((name, os.fsdecode(member.target)))
    # A link's target is read under its own name, if the archive holds it.
    held = {folder for name in files for folder in _with_parents(_safe(os.fsdecode(name)))} if links else ()
    for name, target in links:
        if posixpath.normpath(posixpath.join(posixpath.dirname(_safe(name)), target)) not in held:
            yield name, tr(OUTSIDE_LINK)
    end = max((member.offset + member.size for member in index.members), default=0)
    if not index.problem and (not any(span.read(0, 512)) or span.length() - end > _MAX_PADDING):
        raise FormatError(tr("it ends in zeros, as an unfinished download does"))
    if index.problem:
        raise FormatError(index.problem)


def _with_parents(name: str) -> Iterator[str]:
    while name:
        yield name
        name = posixpath.dirname(name)
    yield "."


def open_zip(span: Span, stream: IO[bytes], spool: Spool) -> ZipFile | None:
    """`None` if its directory is lost or damaged."""
    import zipfile

    # zipfile reads the whole directory first, and an unpacked one may have millions of entries.
    if spool.holds(span):
        chunks = iter(lambda: stream.read(CHUNK), b"")
        spool.allowance.check(members=sum(chunk.count(_ZIP_ENTRY_MAGIC) for chunk in chunks))
    try:
        return zipfile.ZipFile(stream)
    except (zipfile.BadZipFile, ValueError, NotImplementedError):
        return None


def _zip_errors() -> tuple[type[Exception], ...]:
    import zipfile

    return zipfile.BadZipFile, RuntimeError, ValueError, struct.error, *damage_errors()


def _entries_at_all_depths(archive: ZipFile, depth: int = 1) -> Iterator[ZipInfo]:
    import zipfile

    for entry in archive.infolist():
        yield entry
        if depth < MAX_NESTING and entry.file_size <= _SMALL_ZIP and entry.filename.lower().endswith(".zip"):
            with suppress(*_zip_errors()), archive.open(entry) as member:
                inner = zipfile.ZipFile(io.BytesIO(member.read(entry.file_size)))
                yield from _entries_at_all_depths(inner, depth + 1)


def _check_declared_sizes(archive: ZipFile, allowance: Allowance) -> None:
    """Zip files state their sizes, so nested ones are refused before gigabytes are written."""
    size = members = 0
    for entry in _entries_at_all_depths(archive):
        size += entry.file_size if entry.compress_type else 0
        members += 1 + MEMBERS_PER_OPENING * entry.filename.lower().endswith(".zip")
        allowance.check(size, members)


def zip_members(span: Span, spool: Spool) -> Iterator[tuple[str, Span | str]]:
    """For each member its bytes, or why they cannot be read."""
    with span.open() as stream:
        if not (archive := open_zip(span, stream, spool)):
            yield from _members_in_order(span, stream, spool)
            raise EOFError
        entries = [entry for entry in archive.infolist() if not entry.filename.endswith("/")]
        _check_declared_sizes(archive, spool.allowance)
        spool.allowance.spend(members=len(entries))
        spool.allowance.spend_on_parts(
            span, sum(entry.file_size for entry in entries if not entry.compress_type)
        )
        for entry in entries:
            try:
                yield entry.filename, _zip_member(span, archive, entry, spool)
            except _zip_errors() as error:
                yield entry.filename, tr("it is encrypted") if entry.flag_bits & 1 else damage_message(error)


def uncompressed_member(span: Span, entry: ZipInfo) -> Span:
    *_, name_size, extra_size = _ZIP_HEADER.unpack(span.read(entry.header_offset, _ZIP_HEADER.size))
    return span.part(entry.header_offset + _ZIP_HEADER.size + name_size + extra_size, entry.file_size)


def _zip_member(span: Span, archive: ZipFile, entry: ZipInfo, spool: Spool) -> Span:
    start = spool.end
    with archive.open(entry) as member:
        if entry.compress_type == 0:
            return uncompressed_member(span, entry)
        spool.append(iter(lambda: member.read(CHUNK), b""))
    return spool.since(start)


def _members_in_order(span: Span, stream: IO[bytes], spool: Spool) -> Iterator[tuple[str, Span]]:
    """A cut zip file has lost its directory, but each member has a header of its own."""
    stream.seek(0)
    while len(header := stream.read(_ZIP_HEADER.size)) == _ZIP_HEADER.size:
        magic, flags, method, size, name_size, extra_size = _ZIP_HEADER.unpack(header)
        if magic != ZIP_MAGIC or flags & 1 or method not in (0, zlib.DEFLATED):
            return
        spool.allowance.spend(members=1)
        name = stream.read(name_size).decode(errors="replace")
        offset, start = stream.seek(extra_size, os.SEEK_CUR), spool.end
        if method == 0:
            member = span.part(offset, size)
            stream.seek(size, os.SEEK_CUR)
        else:
            spool.append(_inflated(stream))
            member = spool.since(start)
        if not name.endswith("/"):
            yield name, member
        # The sizes may follow the data, in up to 24 bytes.
        after = stream.tell()
        stream.seek(after + max(0, stream.read(28).find(ZIP_MAGIC)))


def _inflated(stream: IO[bytes]) -> Iterator[bytes]:
    inflater = zlib.decompressobj(-zlib.MAX_WBITS)
    while not inflater.eof and (data := stream.read(1 << 14)):
        yield inflater.decompress(data)
    stream.seek(-len(inflater.unused_data), os.SEEK_CUR)
