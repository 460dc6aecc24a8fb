"""Lists the files, then has each reader turn its own into records."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from gedump.errors import ArgumentError
from gedump.formats.arrays.raw import parse_dtype, parse_shape
from gedump.formats.reader import Claim, Request
from gedump.formats.readers import BY_NAME, READERS
from gedump.job.listing import ClaimedFiles, Listing, ending_of
from gedump.job.selection import Selection
from gedump.job.store import Store
from gedump.records.base import Record, Unread
from gedump.records.dtypes import BY_NUMPY_NAME
from gedump.records.facts import Fact
from gedump.records.tensor import Layout, Tensor
from gedump.storage.batch import Progress, batches
from gedump.storage.file import File, Folder
from gedump.translation import tr

Shape = str | tuple[int, ...] | list[int] | None
IN_MEMORY = "<memory>"


class Batch(NamedTuple):
    """Files for one call of a reader."""

    reader: str
    claim: Claim
    files: Sequence[File]


class BatchResult(NamedTuple):
    records: Iterable[Record]
    """They may be made only as they are taken, since one file can hold millions."""
    dumps: int
    foreign: list[File]
    """Files that only looked like dumps."""


def make_request(
    dtype: object, shape: Shape, *, statistics: bool = True, operators_only: bool = False
) -> Request:
    if shape is not None and dtype is None:
        raise ArgumentError(tr("--shape needs --dtype"))
    return Request(statistics, operators_only, parse_dtype(dtype), parse_shape(shape))


def read_listing(store: Store, listing: Listing, progress: Progress | None) -> None:
    store.add(listing.unread)
    store.notes += listing.notes
    store.ignored += listing.endings()
    for batch in with_progress(batches_of(listing.groups), progress):
        add_result(store, read_batch(batch, store.request))


def batches_of(groups: Sequence[ClaimedFiles]) -> list[Batch]:
    files: dict[tuple[str, Claim], list[File]] = defaultdict(list)
    for group in groups:
        files[group.reader, group.claim] += group.files
    return [Batch(*key, batch) for key, claimed in files.items() for batch in batches(claimed)]


def with_progress(work: list[Batch], progress: Progress | None) -> Iterator[Batch]:
    done, total = 0, sum(len(batch.files) for batch in work)
    for batch in work:
        yield batch
        done += len(batch.files)
        if progress:
            progress(done, total)


def read_batch(batch: Batch, request: Request) -> BatchResult:
    records = BY_NAME[batch.reader].read(batch.files, request)
    foreign: set[File] = set()
    if batch.claim.is_tentative:
        records = list(records)
        failed = (
            item for item in records if isinstance(item, Unread) and item.kind in ("foreign", "corrupt")
        )
        read = {item.file for item in records if not isinstance(item, Unread)}
        foreign = {item.file for item in failed if not item.file.is_named} - read
        records = [record for record in records if record.file not in foreign]
    dumps = 0 if batch.claim == Claim.COMPANION else len(batch.files) - len(foreign)
    return BatchResult(records, dumps, list(foreign))


def add_result(store: Store, result: BatchResult) -> None:
    store.add(result.records)
    store.files += result.dumps
    store.ignored.update(map(ending_of, result.foreign))


def nothing_found(root: str, ignored: Mapping[str, int], request: Request) -> Fact:
    """What the path holds, and what would have been read."""
    commonest = sorted(ignored, key=lambda ending: -ignored[ending])[:4]
    endings = [Fact("files.ending", count=ignored[ending], ending=ending) for ending in commonest]
    held = Fact("files.among", count=sum(ignored.values()), endings=endings) if ignored else None
    readers = [reader for reader in READERS if reader.holds != "nothing"]
    if request.operators_only:
        readers = [reader for reader in readers if reader.holds == "operators"]
    return Fact(
        "files.nothing_found",
        file=root,
        held=held,
        kinds=tr("; ").join(tr(reader.name) for reader in readers),
    )


def store_of_arrays(arrays: Mapping[str, Any], request: Request, selection: Selection) -> Store:
    """Arrays in memory take the way of an archive's members."""
    import numpy as np

    from gedump.formats.arrays.array_file import loose_array

    store, spool, folder = Store(request, selection), request.spool, Folder("", "/")
    for name, given in arrays.items():
        array = np.asarray(given)
        if array.dtype.name not in BY_NUMPY_NAME:
            raise ArgumentError(
                tr("{name} is no array of numbers: its dtype is {dtype}", name=name, dtype=array.dtype)
            )
        array, start = array.astype(array.dtype.newbyteorder("<"), copy=False), spool.end
        spool.allowance.grant(array.nbytes)
        spool.append([array.tobytes()])
        dtype, layout = BY_NUMPY_NAME[array.dtype.name], Layout("ND", array.shape)
        if dtype.bits < 8:
            raise ArgumentError(
                tr("{name} is {dtype}; convert it to a type of whole bytes", name=name, dtype=array.dtype)
            )
        tensor = Tensor(dtype=dtype.name, layout=layout, size=array.nbytes)
        store.add([loose_array(File(folder, IN_MEMORY, IN_MEMORY, spool.since(start)), str(name), tensor)])
    store.finish()
    return store
