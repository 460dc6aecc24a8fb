"""Fills a store from paths, here or on a cluster."""

from __future__ import annotations

from gedump.errors import ArgumentError
from gedump.formats.rank_table import read_rank_table
from gedump.formats.reader import Request
from gedump.job.listing import list_files
from gedump.job.loading import nothing_found, read_listing
from gedump.job.selection import Selection
from gedump.job.store import Store
from gedump.storage.batch import Progress
from gedump.storage.walk import Paths, as_list
from gedump.storage.writing import AnyPath
from gedump.translation import tr


def load_store(
    paths: Paths,
    request: Request,
    selection: Selection,
    rank_table: AnyPath | None = None,
    *,
    scheduler: str | None = None,
    progress: Progress | None = None,
) -> Store:
    store = Store(request, selection, read_rank_table(rank_table) if rank_table else None)
    if not (roots := as_list(paths)):
        raise ArgumentError(tr("no paths were given"))
    try:
        if scheduler is None:
            read_listing(store, list_files(roots, request), progress)
        else:
            from gedump.job.cluster.dispatch import read_on_cluster

            read_on_cluster(store, scheduler, roots, progress)
        store.finish()
    except BaseException:
        store.close()
        raise
    if not store.files and not store.problems:
        store.problems = [nothing_found(root, store.ignored, request) for root in roots]
    return store
