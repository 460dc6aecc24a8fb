"""Has the workers list the paths, hands out the files, and accounts for each."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from gedump.analysis.cluster.connection import ClusterError, Connection, connect
from gedump.analysis.cluster.hosts import Host, home_of
from gedump.analysis.cluster.listings import Listing, Share, list_dumps, make_shares, summarize_share
from gedump.analysis.hang.summary import Snapshot, unread_snapshot
from gedump.analysis.summaries import Summaries, summarize
from gedump.analysis.wording import abridged, counted
from gedump.formats.names import Name, natural_key
from gedump.formats.tree import Dump, Problem, Progress


def summarize_on_cluster(address: str, paths: list[str], progress: Progress | None) -> Summaries:
    whole = Summaries()
    try:
        with connect(address) as connection:
            hosts, listings = _list(connection, paths, whole)
            shares = make_shares(listings)
            parts = _read(connection, shares, progress)
    except ClusterError as error:
        return Summaries(problems=[Problem(address, str(error))])
    _add_listing_problems(listings, hosts, paths, whole)
    unread: dict[tuple[tuple[str, ...], str], list[Dump]] = defaultdict(list)
    for share, part in zip(shares, parts, strict=True):
        if isinstance(part, str):
            unread[share.workers, part] += share.dumps
        else:
            home_of(share.workers, hosts, paths).move(part, whole)
    for (workers, reason), dumps in unread.items():
        message = f"{counted(len(dumps), 'file')} not read: the worker on {_names(workers, hosts)} {reason}"
        # Without their snapshots, the ranks that wrote these files would be blamed as missing.
        snapshots = [unread_snapshot(dump) for dump in dumps if dump.name.kind == "mc2"]
        part = Summaries(snapshots=snapshots, problems=[Problem(dumps[0].path, message)], files=len(dumps))
        home_of(workers, hosts, paths).move(part, whole)
    return whole


def _names(workers: Sequence[str], hosts: dict[str, Host]) -> str:
    return ", ".join(abridged(list(dict.fromkeys(hosts[worker].name for worker in workers)), 8))


def _given_name(address: str, details: dict[str, Any]) -> str | None:
    """Without `--name`, Dask calls a worker by its address or a number."""
    name = details["name"]
    return name if isinstance(name, str) and name != address else None


def _list(
    connection: Connection, paths: list[str], whole: Summaries
) -> tuple[dict[str, Host], dict[str, Listing]]:
    """Both by worker, in the order of the hosts' names."""
    if not (workers := connection.workers()):
        raise ClusterError("the scheduler has no workers")
    answers = connection.map(list_dumps, [([worker], paths) for worker in workers])
    hosts, listings = {}, {}
    for (worker, details), listing in zip(workers.items(), answers, strict=True):
        name = _given_name(worker, details)
        if isinstance(listing, Listing):
            hosts[worker] = Host(name or listing.hostname, listing.hostname, details["host"], listing.cwd)
            listings[worker] = listing
            continue
        name = name or details["host"]
        file = f"{name}:{paths[0]}"
        whole.problems.append(Problem(file, f"not listed: the worker on {name} {listing}"))
        # Any rank may have left a file there.
        whole.snapshots.append(
            Snapshot(file=file, name=Name("mc2"), host=f"/{name}", device=None, seconds=None)
        )
    order = sorted(hosts, key=lambda worker: (natural_key(hosts[worker].name), hosts[worker].cwd))
    return hosts, {worker: listings[worker] for worker in order}


def _read(connection: Connection, shares: list[Share], progress: Progress | None) -> list[Summaries | str]:
    done, total = 0, sum(len(share.dumps) for share in shares)

    def count(share: Share) -> None:
        nonlocal done
        done += len(share.dumps)
        if progress:
            progress(done, total)

    return connection.map(summarize_share, [(share.workers, share) for share in shares], count)


def _add_listing_problems(
    listings: dict[str, Listing], hosts: dict[str, Host], paths: list[str], whole: Summaries
) -> None:
    met_by = defaultdict(list)
    for worker, listing in listings.items():
        for problem in listing.problems:
            met_by[problem].append(worker)
    for problem, workers in met_by.items():
        home_of(workers, hosts, paths).move(summarize([], unlisted=[problem]), whole)
    for path in paths:
        without = [worker for worker, listing in listings.items() if path in listing.absent]
        if without and len(without) == len(listings):
            whole.problems.append(Problem(path, "no worker has such a file or folder"))
        elif without:
            whole.notes.append(f"{path} does not exist on {_names(without, hosts)}")
