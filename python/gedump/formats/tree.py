"""Finds the dumps under files and folders."""

from __future__ import annotations

import os
import stat
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from operator import attrgetter
from typing import Generic, TypeAlias, TypeVar

import msgspec

from gedump import _core
from gedump.errors import FormatError, cause
from gedump.formats.files import AnyPath, read_range
from gedump.formats.mapping import MAPPING_FILE, is_hashed, read_mapping
from gedump.formats.names import EXCEPTION_FOLDER, Name, is_altered_mc2_name, parse_name

Paths: TypeAlias = AnyPath | Iterable[AnyPath]
Progress: TypeAlias = Callable[[int, int], None]
"""Called with the files done and the files in all."""

NOT_REGULAR = "not a regular file"

_MC2_MAGIC = b"ZZZZ"
_BATCH = 1024
_T = TypeVar("_T")


class Problem(msgspec.Struct, frozen=True, order=True):
    """A file that could not be read, or not all of it."""

    file: str
    message: str


class Found(msgspec.Struct, Generic[_T], frozen=True, gc=False):
    path: str
    folder: str
    real_name: str
    """The file's name, or the one that `mapping.csv` gives for it."""
    name: _T


Dump: TypeAlias = Found[Name]


def as_list(paths: Paths) -> list[str]:
    return [os.fspath(path) for path in ([paths] if isinstance(paths, str | os.PathLike) else paths)]


def batches(items: list[_T], progress: Progress | None, done: int = 0, total: int = 0) -> Iterator[list[_T]]:
    """Slices that are worth a call into the core, and short enough to show progress."""
    total = total or len(items)
    size = max(min(_BATCH, total // 16), 4 * (os.cpu_count() or 1))
    for start in range(0, len(items), size):
        yield items[start : start + size]
        if progress:
            progress(done + min(start + size, len(items)), total)


def find_dumps(paths: Paths, problems: list[Problem]) -> list[Dump]:
    """Every dump once, however many paths or links lead to it."""
    dumps, altered = [], []
    for path, folder, real_name, named in walk(paths, problems):
        if name := identify(path, folder, real_name, named):
            dumps.append(Found(path, folder, real_name, name))
        elif is_altered_mc2_name(real_name):
            altered.append((path, folder))
    # Beside a readable dump such a file is a copy. Alone, its rank would pass for missing.
    covered = {dump.folder for dump in dumps if dump.name.kind == "mc2"} if altered else set()
    problems += [
        Problem(path, "not read, since its name has an added ending; unpack or rename it")
        for path, folder in altered
        if folder not in covered
    ]
    return dumps


def identify(path: str, folder: str, real_name: str, named: bool) -> Name | None:
    """A file that the user `named` is taken for a dump whatever it is called."""
    name = parse_name(real_name)
    if name is None and named:
        return _sniff(path)
    if name is None:
        # A hashed name whose line in mapping.csv is lost.
        return Name("data", doubtful=True) if is_hashed(real_name) else None
    if name.kind == "data" and name.stream_id is None and EXCEPTION_FOLDER in os.path.abspath(folder):
        return msgspec.structs.replace(name, kind="exception")
    return msgspec.structs.replace(name, doubtful=False) if named else name


def _sniff(path: str) -> Name:
    try:
        is_mc2 = read_range(path, 0, 4) == _MC2_MAGIC or os.path.getsize(path) == _core.WINDOW_SIZE
    except OSError:
        is_mc2 = False  # The reader meets the same error, and reports it.
    return Name("mc2" if is_mc2 else "statistics" if path.endswith(".csv") else "data", doubtful=True)


def walk(paths: Paths, problems: list[Problem]) -> Iterator[tuple[str, str, str, bool]]:
    """Yields each regular file's path, folder and real name, and whether it is itself one of `paths`."""
    # Links wait until the real folders are done, so that a file is found under its own path.
    roots = sorted(as_list(paths), key=os.path.isfile)
    queue = deque((path, True) for path in roots)
    seen: set[str] = set()
    while queue:
        path, named = queue.popleft()
        try:
            mode = os.stat(path).st_mode
            real_path = os.path.realpath(path)
            if real_path in seen:
                continue
            if stat.S_ISDIR(mode):
                seen.add(real_path)
                yield from _list_folder(path, queue, problems)
            elif not stat.S_ISREG(mode):
                problems.append(Problem(path, NOT_REGULAR))
            elif not _was_listed(real_path, seen):
                seen.add(real_path)
                folder, name = os.path.split(path)
                yield path, folder, _mapping(folder, [name], problems).get(name, name), named
        except OSError as error:
            dangling = isinstance(error, FileNotFoundError) and os.path.islink(path)
            problems.append(Problem(path, "a link to nothing" if dangling else cause(error)))


def _was_listed(real_path: str, seen: set[str]) -> bool:
    folder, name = os.path.split(real_path)
    return folder in seen and (name.endswith(".npy") or parse_name(name) is not None)


def _list_folder(
    folder: str, queue: deque[tuple[str, bool]], problems: list[Problem]
) -> Iterator[tuple[str, str, str, bool]]:
    with os.scandir(folder) as listing:
        entries = sorted(listing, key=attrgetter("name"))
    files, subfolders = [], []
    for entry in entries:
        if entry.is_file(follow_symlinks=False):
            files.append(entry)
        elif entry.is_dir(follow_symlinks=False):
            subfolders.append((entry.path, False))
        else:
            queue.append((entry.path, False))
    queue.extendleft(reversed(subfolders))
    mapping = _mapping(folder, [entry.name for entry in files], problems)
    for entry in files:
        yield entry.path, folder, mapping.get(entry.name, entry.name), False


def _mapping(folder: str, names: list[str], problems: list[Problem]) -> dict[str, str]:
    path = os.path.join(folder, MAPPING_FILE)
    aliases = [name for name in names if name.removesuffix(".npy").isalnum()]
    if not aliases or not os.path.isfile(path):
        return {}
    try:
        mapping = read_mapping(path)
    except (OSError, FormatError) as error:
        problems.append(Problem(path, cause(error)))
        return {}
    if lost := next((name for name in aliases if is_hashed(name) and name not in mapping), None):
        problems.append(Problem(path, f"no line names the file {lost}; spreadsheets alter such long numbers"))
    return mapping
