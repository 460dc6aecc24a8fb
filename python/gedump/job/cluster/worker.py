"""What runs on the workers."""

from __future__ import annotations

import os
import socket
from dataclasses import dataclass
from typing import NamedTuple

from msgspec.structs import replace

from gedump.formats.reader import Request
from gedump.job.listing import Listing, list_files
from gedump.job.loading import Batch, BatchResult, read_batch
from gedump.storage.file import File
from gedump.storage.spool import Spool
from gedump.storage.walk import enclosing_file

# What listings unpacked, until their client has read it.
_spools: dict[str, Spool] = {}


class Order(NamedTuple):
    id: str
    paths: list[str]
    request: Request


@dataclass
class Survey:
    """What one worker sees."""

    hostname: str
    cwd: str
    listing: Listing
    identities: list[tuple[int, int]]
    """For each file of the groups its size, and a number that is equal on workers that share the file."""
    folder_identities: dict[str, int]
    """The same number for the folders with ignored files."""
    absent: list[str]
    """The paths that do not exist there."""
    has_spool: bool


def survey(order: Order) -> Survey:
    present = [path for path in order.paths if os.path.lexists(path) or enclosing_file(path)]
    spool = Spool()
    listing = list_files(present, replace(order.request, spool=spool))
    if spool.is_open:
        _spools[order.id] = spool
    return Survey(
        socket.gethostname(),
        os.getcwd(),
        listing,
        identities=[_file_identity(file) for group in listing.groups for file in group.files],
        folder_identities={folder: _identity(folder or ".")[1] for folder, _ in listing.ignored},
        absent=[path for path in order.paths if path not in present],
        has_spool=spool.is_open,
    )


def _file_identity(file: File) -> tuple[int, int]:
    size, number = _identity(file.path)
    return file.member.length() if file.member else size, number


def _identity(path: str) -> tuple[int, int]:
    """Device numbers differ between hosts, so they take no part. A member has its archive's number."""
    try:
        status = os.stat(path if os.path.lexists(path) else enclosing_file(path) or path)
    except OSError:
        return 0, 0  # The reader meets the same error, and reports it.
    return status.st_size, hash((status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns))


def read_share(share: tuple[Batch, Request]) -> BatchResult:
    batch, request = share
    spool = Spool()
    try:
        result = read_batch(batch, replace(request, spool=spool))
        return result._replace(records=list(result.records))
    finally:
        spool.close()


def release(order_id: str) -> None:
    if spool := _spools.pop(order_id, None):
        spool.close()
