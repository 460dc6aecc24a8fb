"""Has the workers list the paths, hands out the files, and accounts for each."""

from __future__ import annotations

import uuid
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from gedump.formats.reader import Claim, Request, unread
from gedump.formats.readers import BY_NAME
from gedump.job.cluster.connection import ClusterError, Connection, connect
from gedump.job.cluster.hosts import Host, location_of
from gedump.job.cluster.worker import Order, Survey, read_share, release, survey
from gedump.job.listing import ClaimedFiles
from gedump.job.loading import Batch, add_result
from gedump.job.store import Store
from gedump.records.base import Unread
from gedump.records.facts import Fact
from gedump.records.where import Moment, Where, natural_key
from gedump.storage.batch import Progress, ReadError
from gedump.storage.file import File, Folder
from gedump.translation import tr

# Short enough to spread over workers and to be retried, long enough to hide a task's overhead.
_SHARE_FILES = 1024
_SHARE_BYTES = 512 << 20


class _Share(NamedTuple):
    """Files that any of `workers` can read."""

    workers: tuple[str, ...]
    batch: Batch


def read_on_cluster(store: Store, address: str, paths: list[str], progress: Progress | None) -> None:
    order = Order(uuid.uuid4().hex, paths, store.request)
    try:
        with connect(address) as connection:
            cluster = _Cluster(store, connection, order)
            try:
                cluster.read(progress)
            finally:
                connection.map(release, [([worker], order.id) for worker in cluster.workers_with_members()])
    except ClusterError as error:
        store.problems.append(Fact("files.message", file=address, message=str(error)))


def _given_name(address: str, details: dict[str, Any]) -> str | None:
    """Without `--name`, Dask calls a worker by its address or a number."""
    name = details["name"]
    return name if isinstance(name, str) and name != address else None


class _Cluster:
    def __init__(self, store: Store, connection: Connection, order: Order) -> None:
        self.store, self.connection, self.paths = store, connection, order.paths
        if not (workers := connection.workers()):
            raise ClusterError(tr("the scheduler has no workers"))
        self.hosts: dict[str, Host] = {}
        surveys = {}
        answers = connection.map(survey, [([worker], order) for worker in workers])
        for (worker, details), answer in zip(workers.items(), answers, strict=True):
            name = _given_name(worker, details)
            if isinstance(answer, Survey):
                self.hosts[worker] = Host(
                    name or answer.hostname, answer.hostname, details["host"], answer.cwd
                )
                surveys[worker] = answer
            else:
                self._add_unlisted_host(name or details["host"], answer)
        in_order = sorted(
            surveys, key=lambda item: (natural_key(self.hosts[item].name), self.hosts[item].cwd)
        )
        self.surveys = {worker: surveys[worker] for worker in in_order}
        store.workers = list(dict.fromkeys(self.hosts[worker].name for worker in in_order))

    def workers_with_members(self) -> list[str]:
        return [worker for worker, found in self.surveys.items() if found.has_spool]

    def _names(self, workers: Sequence[str]) -> list[str]:
        return list(dict.fromkeys(self.hosts[worker].name for worker in workers))

    def _add_unlisted_host(self, name: str, reason: str) -> None:
        file = File(Folder("", f"/{name}"), f"{name}:{self.paths[0]}", "")
        message = tr("not listed: the worker on {name} {reason}", name=name, reason=reason)
        self.store.add([Unread(file, Where(f"/{name}", name), Moment(), message, "anything", "io")])

    def read(self, progress: Progress | None) -> None:
        self._add_what_listings_tell()
        shares = list(self._shares())
        done, total = 0, sum(len(share.batch.files) for share in shares)

        def count(argument: tuple[Batch, Request]) -> None:
            nonlocal done
            done += len(argument[0].files)
            if progress:
                progress(done, total)

        calls = [(share.workers, (share.batch, self.store.request)) for share in shares]
        lost: dict[tuple[tuple[str, ...], str], list[Unread]] = defaultdict(list)
        for share, result in zip(shares, self.connection.map(read_share, calls, count), strict=True):
            if isinstance(result, str):
                holds, failure = BY_NAME[share.batch.reader].holds, ReadError("io", "")
                lost[share.workers, result] += [unread(file, failure, holds) for file in share.batch.files]
            else:
                add_result(self.store, result)
        for (workers, reason), records in lost.items():
            file, hosts = records[0].file.path, self._names(workers)
            self.store.problems.append(
                Fact("files.worker_lost", file=file, count=len(records), hosts=hosts, reason=reason)
            )
            self.store.add(records)
            self.store.files += len(records)

    def _shares(self) -> Iterator[_Share]:
        """Each file is in one share, however many workers see it."""
        seen_by: dict[tuple[str, int, int], list[str]] = defaultdict(list)
        first_sight: dict[tuple[str, int, int], tuple[ClaimedFiles, File]] = {}
        for worker, found in self.surveys.items():
            files = ((claimed, file) for claimed in found.listing.groups for file in claimed.files)
            for (claimed, file), identity in zip(files, found.identities, strict=True):
                key = file.path, *identity
                seen_by[key].append(worker)
                first_sight.setdefault(key, (claimed, file))
        groups: dict[tuple[tuple[str, ...], bool, str, Claim], list[tuple[File, int]]] = defaultdict(list)
        for key, (claimed, file) in first_sight.items():
            groups[tuple(seen_by[key]), file.member is not None, claimed.reader, claimed.claim].append(
                (file, key[1])
            )
        for (workers, are_members, reader, claim), sized in groups.items():
            location = location_of(workers, self.hosts, self.paths)
            for portion in _portions(sized):
                # Each worker unpacks into a file of its own.
                readers = workers[:1] if are_members else workers
                yield _Share(readers, Batch(reader, claim, [location.file(file) for file in portion]))

    def _add_what_listings_tell(self) -> None:
        met_by, records, ignored = defaultdict(list), {}, {}
        for worker, found in self.surveys.items():
            for record in found.listing.unread:
                met_by[record.file.path, record.message].append(worker)
                records[record.file.path, record.message] = record
            for (folder, ending), count in found.listing.ignored.items():
                ignored[folder, found.folder_identities[folder], ending] = count
            self.store.notes += [note for note in found.listing.notes if note not in self.store.notes]
        self.store.add(
            location_of(met_by[key], self.hosts, self.paths).unread(record) for key, record in records.items()
        )
        for (*_, ending), count in ignored.items():
            self.store.ignored[ending] += count
        for path in self.paths:
            without = [worker for worker, found in self.surveys.items() if path in found.absent]
            if without and len(without) == len(self.surveys):
                self.store.problems.append(Fact("files.on_no_worker", file=path))
            elif without:
                self.store.notes.append(Fact("files.not_on_hosts", path=path, hosts=self._names(without)))


def _portions(files: Sequence[tuple[File, int]]) -> Iterator[list[File]]:
    portion: list[File] = []
    total = 0
    for file, size in files:
        portion.append(file)
        total += size
        if len(portion) == _SHARE_FILES or total >= _SHARE_BYTES:
            yield portion
            portion, total = [], 0
    if portion:
        yield portion
