"""Splits a store by the calls of `gedump run`. Each has folders of its own, so nothing needs a guess."""

from __future__ import annotations

import posixpath
from functools import cache

from gedump.formats.record_file import LOG_OF_ERRORS
from gedump.job.starts import starts_of
from gedump.job.store import Store
from gedump.records.logs import LogStream
from gedump.records.recordings import Recording


def by_launch(store: Store) -> list[Store]:
    """The latest first. Files outside all folders of `run` go with the latest."""
    launches = starts_of(store.of(Recording), "run")
    ages = {item.where.root: age for age, launch in enumerate(launches) for item in launch.recordings}
    # A folder of format version 2 has no record, and is older than those beside it that have one.
    parents = set(map(posixpath.dirname, ages))
    for file in (stream.file for stream in store.of(LogStream) if stream.file.name == LOG_OF_ERRORS):
        if posixpath.dirname(file.folder.location) in parents:
            ages.setdefault(file.folder.location, len(launches))
    if not any(ages.values()):
        return [store]

    @cache
    def age_of(location: str) -> int:
        while location and location not in ages:
            location = location.rpartition("/")[0]
        return ages.get(location, 0)

    return store.split(lambda folder: age_of(folder.location))
