"""Lists the files under paths, each once however many paths or links lead to it."""

from __future__ import annotations

import os
import stat
from collections import deque
from collections.abc import Iterable, Iterator
from typing import NamedTuple, TypeAlias

from gedump.errors import cause
from gedump.storage.file import File, Folder, Obstacle
from gedump.storage.writing import AnyPath
from gedump.translation import N_, tr

Paths: TypeAlias = AnyPath | Iterable[AnyPath]

NOT_REGULAR = N_("not a regular file")


class Siblings(NamedTuple):
    """Files of one folder."""

    root: str
    """The given path that led to them."""
    files: list[File]


def as_list(paths: Paths) -> list[str]:
    return [os.fspath(path) for path in ([paths] if isinstance(paths, str | os.PathLike) else paths)]


def enclosing_file(path: str) -> str | None:
    """The file that a path leads through, as the path of an archive's member does."""
    parent = os.path.dirname(path)
    while parent and not os.path.lexists(parent):
        parent = os.path.dirname(parent)
    return parent if os.path.isfile(parent) else None


def walk(roots: list[str]) -> Iterator[Siblings | Obstacle]:
    named = {os.path.realpath(root): root for root in roots}
    # Files and links wait until the real folders are done, so that a file is found under its own path.
    queue = deque((root, root) for root in sorted(roots, key=os.path.isfile))
    seen: set[str] = set()
    while queue:
        root, path = queue.popleft()
        try:
            mode, real_path = os.stat(path).st_mode, os.path.realpath(path)
            if real_path in seen:
                continue
            if stat.S_ISDIR(mode):
                seen.add(real_path)
                root = named.get(real_path, root)
                names, subfolders, others = _entries(path)
                queue.extendleft((root, subfolder) for subfolder in reversed(subfolders))
                queue.extend((root, other) for other in others)
                folder, prefix = Folder.at(path), os.path.join(real_path, "")
                yield Siblings(
                    root, [File(folder, name, name, None, prefix + name in named) for name in names]
                )
            elif not stat.S_ISREG(mode):
                yield Obstacle(File.at(path), tr(NOT_REGULAR), hides_files=False)
            elif os.path.dirname(real_path) not in seen:
                seen.add(real_path)
                yield Siblings(root, [File.at(path, is_named=real_path in named)])
        except OSError as error:
            is_dangling = isinstance(error, FileNotFoundError) and os.path.islink(path)
            yield Obstacle(File.at(path), tr("a link to nothing") if is_dangling else cause(error))


def _entries(folder: str) -> tuple[list[str], list[str], list[str]]:
    """The names of the regular files, and the paths of the folders and of all else."""
    names, subfolders, others = [], [], []
    with os.scandir(folder) as listing:
        for entry in listing:
            if entry.is_file(follow_symlinks=False):
                names.append(entry.name)
            elif entry.is_dir(follow_symlinks=False):
                subfolders.append(entry.path)
            else:
                others.append(entry.path)
    return sorted(names), sorted(subfolders), sorted(others)
