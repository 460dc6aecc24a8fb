"""`gedump.load`: list the files, then have each reader turn its own into records."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from gedump.errors import ArgumentError
from gedump.formats.arrays.array_file import loose_array
from gedump.formats.arrays.raw import parse_dtype, parse_shape
from gedump.formats.rank_table import read_rank_table
from gedump.formats.reader import Claim, Request
from gedump.formats.readers import BY_NAME, READERS
from gedump.job.job import Job
from gedump.job.listing import ClaimedFiles, Listing, ending_of, list_files
from gedump.job.selection import Globs, Numbers, Selection
from gedump.records.base import Problem, Record, Unread
from gedump.records.dtypes import BY_NUMPY_NAME
from gedump.records.tensor import Layout, Tensor
from gedump.storage.batch import Progress, batches
from gedump.storage.file import File, Folder
from gedump.storage.walk import Paths, as_list
from gedump.storage.writing import AnyPath
from gedump.wording import counted

Shape = str | tuple[int, ...] | list[int] | None
IN_MEMORY = "<memory>"


class Batch(NamedTuple):
    """Files for one call of a reader."""

    reader: str
    claim: Claim
    files: Sequence[File]


class BatchResult(NamedTuple):
    records: list[Record]
    dumps: int
    foreign: list[File]
    """Files that only looked like dumps."""


def load(
    paths: Paths,
    *,
    op: Globs = None,
    ignore: Globs = None,
    step: Numbers = None,
    rank: Numbers = None,
    dtype: object = None,
    shape: Shape = None,
    rank_table: AnyPath | None = None,
    progress: Progress | None = None,
) -> Job:
    """Reads the files under one path or several, for browsing. Unreadable files become `problems`."""
    request = make_request(dtype, shape)
    return load_job(paths, request, Selection(op, ignore, step, rank), rank_table, progress=progress)


def make_request(
    dtype: object, shape: Shape, *, statistics: bool = True, operators_only: bool = False
) -> Request:
    if shape is not None and dtype is None:
        raise ArgumentError("--shape needs --dtype")
    return Request(statistics, operators_only, parse_dtype(dtype), parse_shape(shape))


def load_job(
    paths: Paths,
    request: Request,
    selection: Selection,
    rank_table: AnyPath | None = None,
    *,
    scheduler: str | None = None,
    progress: Progress | None = None,
) -> Job:
    job = Job(request, selection, read_rank_table(rank_table) if rank_table else None)
    if not (roots := as_list(paths)):
        raise ArgumentError("no paths were given")
    try:
        if scheduler is None:
            _read_here(job, list_files(roots, request), progress)
        else:
            from gedump.job.cluster.dispatch import read_on_cluster

            read_on_cluster(job, scheduler, roots, progress)
        job._finish()
    except BaseException:
        job.close()
        raise
    if not job.files and not job.problems:
        job.problems = [Problem(root, nothing_found(job._ignored, request)) for root in roots]
    return job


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


def _read_here(job: Job, listing: Listing, progress: Progress | None) -> None:
    job._add(listing.unread)
    job.notes += listing.notes
    job._ignored += listing.endings()
    for batch in with_progress(batches_of(listing.groups), progress):
        add_result(job, read_batch(batch, job._request))


def read_batch(batch: Batch, request: Request) -> BatchResult:
    records = list(BY_NAME[batch.reader].read(batch.files, request))
    foreign: set[File] = set()
    if batch.claim.is_tentative:
        failed = (
            item for item in records if isinstance(item, Unread) and item.kind in ("foreign", "corrupt")
        )
        read = {item.file for item in records if not isinstance(item, Unread)}
        foreign = {item.file for item in failed if not item.file.is_named} - read
        records = [record for record in records if record.file not in foreign]
    dumps = 0 if batch.claim == Claim.COMPANION else len(batch.files) - len(foreign)
    return BatchResult(records, dumps, list(foreign))


def add_result(job: Job, result: BatchResult) -> None:
    job._add(result.records)
    job.files += result.dumps
    job._ignored.update(map(ending_of, result.foreign))


def nothing_found(ignored: Mapping[str, int], request: Request) -> str:
    """Says what the paths hold, and what would have been read."""
    commonest = sorted(ignored, key=lambda ending: -ignored[ending])[:4]
    endings = ", ".join(f"{ignored[ending]:,} {ending or 'without an ending'}" for ending in commonest)
    held = f"among {counted(sum(ignored.values()), 'file')} ({endings})" if ignored else "and no other files"
    wanted = ("operators",) if request.operators_only else ("operators", "ranks", "logs", "collectives")
    kinds = "; ".join(reader.name for reader in READERS if reader.holds in wanted)
    return f"no dumps found {held}. This command reads: {kinds}; .bin files with --dtype; archives of these"


def job_of_arrays(arrays: Mapping[str, Any], request: Request, selection: Selection) -> Job:
    """Arrays in memory take the way of an archive's members."""
    import numpy as np

    job, spool, folder = Job(request, selection), request.spool, Folder("", "/")
    for name, given in arrays.items():
        array = np.asarray(given)
        if array.dtype.name not in BY_NUMPY_NAME:
            raise ArgumentError(f"{name} is no array of numbers: its dtype is {array.dtype}")
        array, start = array.astype(array.dtype.newbyteorder("<"), copy=False), spool.end
        spool.allow_for(array.nbytes)
        spool.append([array.tobytes()])
        dtype, layout = BY_NUMPY_NAME[array.dtype.name], Layout("ND", array.shape)
        if dtype.bits < 8:
            raise ArgumentError(f"{name} is {array.dtype}; convert it to a type of whole bytes")
        tensor = Tensor(dtype=dtype.name, layout=layout, size=array.nbytes)
        job._add([loose_array(File(folder, IN_MEMORY, IN_MEMORY, spool.since(start)), str(name), tensor)])
    job._finish()
    return job
