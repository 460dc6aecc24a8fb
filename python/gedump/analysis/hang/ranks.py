"""Which rank of the job wrote a file, judged by its host and device."""

from __future__ import annotations

from collections.abc import Sequence
from posixpath import dirname

from gedump.analysis.hang.summary import Snapshot
from gedump.formats.names import natural_key
from gedump.formats.rank_table import RankTable


def ranks_from_table(snapshots: Sequence[Snapshot], table: RankTable) -> dict[str, int] | None:
    """File to global rank; `None` unless the table covers every file."""
    one_host = len(table) == 1 and len({snapshot.host for snapshot in snapshots}) == 1
    ranks = {}
    for snapshot in snapshots:
        names = [*reversed(snapshot.host.split("/")), *snapshot.aliases]
        server = next(iter(table)) if one_host else next((name for name in names if name in table), None)
        if server is None or snapshot.device not in table[server]:
            return None
        ranks[snapshot.file] = table[server][snapshot.device]
    return ranks


def assumed_ranks(snapshots: Sequence[Snapshot], world_size: int | None) -> dict[str, int]:
    """File to global rank, with hosts in natural order and devices in order."""
    placed = [(snapshot, snapshot.device) for snapshot in snapshots if snapshot.device is not None]
    hosts = sorted({snapshot.host for snapshot, _ in placed}, key=natural_key)
    devices = sorted({device for _, device in placed})
    if not devices:
        return {}
    if len(placed) > len(hosts) * len(devices) or len(devices) == len(placed) > len(hosts) > 1:
        # Hosts share one tree, or the folders are numbered across the job.
        return {snapshot.file: device for snapshot, device in placed}
    if world_size and len(hosts) * len(devices) % world_size:
        # A host that could not be listed keeps its place among its neighbours.
        parents = set(map(dirname, hosts))
        unlisted = {item.host for item in snapshots if not item.is_readable and dirname(item.host) in parents}
        hosts = sorted(unlisted.union(hosts), key=natural_key)
    if world_size and len(hosts) == 1 and _straddles(devices, world_size):
        # One group on a host's middle devices, rather than the ends of two.
        return {snapshot.file: device - devices[0] for snapshot, device in placed}
    if not (world_size and len(hosts) * len(devices) % world_size == 0):
        # Some device left no file on any host, and must keep its number.
        count = devices[-1] + 1
        if (
            world_size
            and len(hosts) > 1
            and 0 < world_size - count * len(hosts) < count
            and world_size % len(hosts) == 0
        ):
            count = world_size // len(hosts)
        devices = list(range(count))
    host_index = {host: index for index, host in enumerate(hosts)}
    device_index = {device: index for index, device in enumerate(devices)}
    return {
        snapshot.file: host_index[snapshot.host] * len(devices) + device_index[device]
        for snapshot, device in placed
    }


def _straddles(devices: list[int], world_size: int) -> bool:
    first, last = devices[0], devices[-1]
    return last - first < world_size and first // world_size != last // world_size


def rank_from_neighbours(snapshot: Snapshot, ranked: dict[int, Snapshot], world_size: int) -> int | None:
    """The free rank that its host's other files leave for a file that does not state its own."""
    if snapshot.device is None:
        return None
    neighbours = [(rank, other.device) for rank, other in ranked.items() if other.host == snapshot.host]
    guesses = {snapshot.device + rank - device for rank, device in neighbours if device is not None}
    free = [rank for rank in guesses if 0 <= rank < world_size and rank not in ranked]
    return free[0] if len(free) == 1 else None
