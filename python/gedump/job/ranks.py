"""Guesses global ranks from hosts and devices, for files that do not state them.

Launchers number ranks host by host and device by device, so with hosts in the natural order of their
names, node1's device 2 is rank 10 if each host has 8 devices. The work is to find how many devices a host
has when some left no file.
"""

from __future__ import annotations

from collections.abc import Collection
from posixpath import dirname
from typing import NamedTuple

from gedump.records.where import Where, natural_key


class HostDevice(NamedTuple):
    """A device of a host."""

    root: str
    device: int | None


def device_of(where: Where) -> HostDevice:
    return HostDevice(where.root, where.device)


def assumed_ranks(
    seats: Collection[HostDevice], world_size: int | None = None, unlisted: Collection[str] = ()
) -> dict[HostDevice, int]:
    """`world_size` is that of a group, which divides the job's. `unlisted` folders could not be read."""
    placed = {seat: seat.device for seat in seats if seat.device is not None}
    hosts, devices = {seat.root for seat in placed}, sorted(set(placed.values()))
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
        seat: host_index[seat.root] * len(devices) + device_index[device] for seat, device in placed.items()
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
