"""Names the workers' files as if each host's had been copied into a folder of that host's name."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

from msgspec.structs import replace

from gedump.formats.folders import where_of
from gedump.records.base import Unread
from gedump.storage.file import File, Folder


@dataclass(frozen=True)
class Host:
    """A worker, as far as it matters where its files are."""

    name: str
    """The worker's `--name`, or else its `hostname`."""
    hostname: str
    ip: str
    cwd: str


@dataclass(frozen=True)
class FileLocation:
    """Where some files lie."""

    base: str
    """The absolute folder that holds all the paths."""
    label: str
    """Empty for files that every worker sees, which keep their paths."""
    aliases: tuple[str, ...]
    """What a rank table may call the host."""

    def file(self, file: File) -> File:
        return replace(file, folder=_folder(self, file.folder))

    def unread(self, record: Unread) -> Unread:
        where = replace(record.where, root=self.root(record.where.root), aliases=self.aliases)
        return replace(record, file=self.file(record.file), where=where)

    def root(self, root: str) -> str:
        if not self.label:
            return root
        return f"/{self.label}{root.removeprefix(self.base) if root.startswith(f'{self.base}/') else ''}"


@lru_cache(maxsize=1024)
def _folder(location: FileLocation, folder: Folder) -> Folder:
    root = min(where_of(folder).root, where_of(folder, device_only=True).root, key=len)
    return Folder(
        path=f"{location.label}:{folder.path}" if location.label else folder.path,
        location=location.root(root) + folder.location.removeprefix(root),
        on_disk=folder.on_disk,
        aliases=location.aliases,
    )


def location_of(workers: Sequence[str], hosts: dict[str, Host], paths: Sequence[str]) -> FileLocation:
    """Of the files that just these `workers` see."""
    host = hosts[workers[0]]
    base = os.path.commonpath([os.path.normpath(os.path.join(host.cwd, path)) for path in paths])
    aliases = tuple(
        getattr(host, key)
        for key in ("name", "hostname", "ip")
        if all(getattr(hosts[worker], key) == getattr(host, key) for worker in workers)
    )
    label = host.name
    namesakes = [other for other in hosts.values() if other.name == host.name]
    if any(other.ip != host.ip for other in namesakes):
        label = host.ip
    if any(other.ip == host.ip and other.cwd != host.cwd for other in namesakes):
        label += "" if all(map(os.path.isabs, paths)) else host.cwd
    return FileLocation(base, "" if len(workers) == len(hosts) else label, aliases)
