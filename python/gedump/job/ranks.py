"""Gives ranks to the files that do not state them: from the logs, or else by a guess.

Launchers number ranks host by host and device by device, so with hosts in the natural order of their
names, node1's device 2 is rank 10 if each host has 8 devices. The work is to find how many devices a host
has when some left no file.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from posixpath import dirname
from typing import Literal, NamedTuple, TypeAlias

from msgspec.structs import replace

from gedump.formats.rank_table import RankTable
from gedump.job import clocks
from gedump.job.hosts import shared_start
from gedump.job.processes import ProcessLog
from gedump.records.base import Record
from gedump.records.where import Process, Where, natural_key

RankSource: TypeAlias = Literal["payload", "rank_table", "assumed", "logs"]


class HostDevice(NamedTuple):
    """A device of a host."""

    root: str
    device: int | None


def device_of(where: Where) -> HostDevice:
    return HostDevice(where.root, where.device)


def rank_finder(places: Iterable[Where]) -> Callable[[Where], int | None]:
    """The result gives the rank of any of the places, and assumes it where nothing states it."""
    assumed = assumed_ranks(set(map(device_of, places)))
    return lambda where: assumed.get(device_of(where)) if where.rank is None else where.rank


def assumed_ranks(
    places: Collection[HostDevice], world_size: int | None = None, unlisted: Collection[str] = ()
) -> dict[HostDevice, int]:
    """`world_size` is that of a group, which divides the job's. `unlisted` folders could not be read."""
    placed = {place: place.device for place in places if place.device is not None}
    hosts, devices = {place.root for place in placed}, sorted(set(placed.values()))
    if not placed or len(devices) == len(placed) > len(hosts) > 1:
        return placed  # The folders are numbered across the job.
    if world_size and len(hosts) * len(devices) % world_size:
        # A host that could not be listed keeps its place among its neighbours.
        parents = set(map(dirname, hosts))
        hosts |= {folder for folder in unlisted if dirname(folder) in parents}
    devices = _devices_of_a_host(devices, len(hosts), world_size)
    host_index = {host: index for index, host in enumerate(sorted(hosts, key=natural_key))}
    device_index = {device: index for index, device in enumerate(devices)}
    return {
        place: host_index[place.root] * len(devices) + device_index[device]
        for place, device in placed.items()
    }


def _devices_of_a_host(seen: list[int], hosts: int, world_size: int | None) -> list[int]:
    first, count = seen[0], seen[-1] + 1
    if not world_size:
        return list(range(count))
    if hosts == 1 and count - first <= world_size and first // world_size != seen[-1] // world_size:
        return list(range(first, count))  # One group on the middle devices, and not the ends of two.
    if hosts * len(seen) % world_size == 0:
        return seen
    # Some device left no file on any host, and must keep its number.
    if hosts > 1 and 0 < world_size - count * hosts < count and world_size % hosts == 0:
        count = world_size // hosts
    return list(range(count))


class GlobalRanks:
    """Those of the devices that wrote some files. `source` counts only if it gave a rank to every file."""

    def __init__(
        self, records: Sequence[Record], lost: Sequence[Record], group_size: int | None, source: RankSource
    ) -> None:
        wheres = [record.where for record in (*lost, *records)]
        self.source = source if all(record.where.rank is not None for record in records) else "assumed"
        if self.source == "assumed":
            unlisted = {record.where.root for record in lost}
            self._ranks = assumed_ranks(set(map(device_of, wheres)), group_size, unlisted)
        else:
            self._ranks = {device_of(where): where.rank for where in wheres if where.rank is not None}
        self._group_size = group_size or 1

    def of(self, record: Record) -> int | None:
        return self._ranks.get(device_of(record.where))

    @property
    def lacks_hosts(self) -> bool:
        """Whether the last group is short of as many ranks as a host has devices."""
        devices = {place.device for place in self._ranks}
        if len(devices) == len(self._ranks):
            return False  # There is one host, or the folders are numbered across the job.
        count = max(self._ranks.values()) + 1
        return -count % self._group_size >= len(devices)

    def of_group(self, members: Mapping[int, Record], size: int) -> dict[int, int]:
        """By rank in a group. A guess counts only if the group's own ranks bear it out."""
        known = {rank: own for rank, record in members.items() if (own := self.of(record)) is not None}
        offsets = {own - rank for rank, own in known.items()}
        is_credible = len(set(known.values())) == len(known) and min(offsets, default=0) >= 0
        if self.source == "assumed" and not is_credible:
            return {}
        if len(offsets) == 1:
            return {rank: rank + min(offsets) for rank in {*range(size), *members}}
        return known


def processes_in(table: RankTable) -> dict[int, Process]:
    """By rank."""
    return {
        rank: Process(rank=rank, host=server, device=device)
        for server, devices in table.items()
        for device, rank in devices.items()
    }


def rank_from_neighbours(record: Record, members: Mapping[int, Record], size: int) -> int | None:
    """The free rank of a group that its host's other files leave for a file that does not state its own."""
    root, own = device_of(record.where)
    if own is None:
        return None
    neighbours = [(rank, other.where.device) for rank, other in members.items() if other.where.root == root]
    guesses = {own + rank - device for rank, device in neighbours if device is not None}
    free = [rank for rank in guesses if 0 <= rank < size and rank not in members]
    return free[0] if len(free) == 1 else None


def take_ranks_from_logs(dumps: Sequence[Record], processes: Iterable[ProcessLog]) -> bool:
    """Gives each dump the rank of the process on its device. Returns whether the logs have any ranks."""
    by_device = defaultdict(list)
    for process in (process for process in processes if process.rank is not None):
        by_device[process.device].append(process)
    written_by = defaultdict(list)
    for dump in dumps:
        written_by[_writer_of(dump, by_device.get(dump.where.device, []))].append(dump)
    for writer, own in written_by.items():
        # One host's log must not be taken for that of several hosts.
        if writer and len({dump.where.root for dump in own}) == 1:
            for dump in own:
                dump.where = replace(dump.where, rank=writer.rank)
    return bool(by_device)


def _writer_of(dump: Record, processes: list[ProcessLog]) -> ProcessLog | None:
    """The process whose log lies nearest to a dump in the tree, and then in time."""
    names = dump.where.host_names

    def nearness(process: ProcessLog) -> tuple[bool, int]:
        shared = shared_start([process.where.root.split("/"), dump.where.root.split("/")])
        return process.server in names or process.where.host == names[0], len(shared)

    candidates = [
        item for item in processes if clocks.distance(item.end, dump.at) <= clocks.CLOCK_SKEW_SECONDS
    ]
    best = max(map(nearness, candidates), default=None)
    nearest = [process for process in candidates if nearness(process) == best]
    if len({(process.where.root, process.server) for process in nearest}) != 1:
        return None
    return min(nearest, key=lambda process: clocks.distance(process.end, dump.at))
