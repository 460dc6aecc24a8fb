"""What each worker sees, and the shares of work that follow from it."""

from __future__ import annotations

import os
import socket
from collections import defaultdict
from collections.abc import Iterator, Sequence

import msgspec

from gedump.analysis.summaries import Summaries, summarize
from gedump.formats.tree import Dump, Problem, find_dumps

# Short enough to spread over workers and to be retried, long enough to hide a task's overhead.
_SHARE_FILES = 1024
_SHARE_BYTES = 512 << 20


class Stamp(msgspec.Struct, frozen=True, gc=False):
    """Tells one file on shared storage from two of one name. Device numbers differ between hosts."""

    inode: int = 0
    size: int = 0
    modified: int = 0
    changed: int = 0


class Listing(msgspec.Struct):
    hostname: str
    cwd: str
    dumps: list[tuple[Dump, Stamp]]
    problems: list[Problem]
    absent: list[str]
    """The paths that do not exist there."""


class Share(msgspec.Struct):
    """Files that any of `workers` can read."""

    workers: tuple[str, ...]
    dumps: list[Dump]


def list_dumps(paths: list[str]) -> Listing:
    """Runs on a worker."""
    problems: list[Problem] = []
    present = [path for path in paths if os.path.lexists(path)]
    dumps = [(dump, _stamp(dump.path)) for dump in find_dumps(present, problems)]
    absent = [path for path in paths if path not in present]
    return Listing(socket.gethostname(), os.getcwd(), dumps, problems, absent)


def _stamp(path: str) -> Stamp:
    try:
        status = os.stat(path)
    except OSError:
        return Stamp()  # The reader meets the same error, and reports it.
    return Stamp(status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)


def summarize_share(share: Share) -> Summaries:
    """Runs on a worker."""
    return summarize(share.dumps)


def make_shares(listings: dict[str, Listing]) -> list[Share]:
    """Each file is in one share, however many workers see it."""
    seen_by: dict[tuple[Dump, Stamp], list[str]] = defaultdict(list)
    for worker, listing in listings.items():
        for file in listing.dumps:
            seen_by[file].append(worker)
    files_of: dict[tuple[str, ...], list[tuple[Dump, Stamp]]] = defaultdict(list)
    for file, workers in seen_by.items():
        files_of[tuple(workers)].append(file)
    return [Share(workers, dumps) for workers, files in files_of.items() for dumps in _portions(files)]


def _portions(files: Sequence[tuple[Dump, Stamp]]) -> Iterator[list[Dump]]:
    portion: list[Dump] = []
    size = 0
    for dump, stamp in files:
        portion.append(dump)
        size += stamp.size
        if len(portion) == _SHARE_FILES or size >= _SHARE_BYTES:
            yield portion
            portion, size = [], 0
    if portion:
        yield portion
