"""Sorts MC2 files into incidents, each with at most one file per rank."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from itertools import pairwise
from typing import Literal

import msgspec

from gedump.analysis.hang.ranks import assumed_ranks, rank_from_neighbours, ranks_from_table
from gedump.analysis.hang.summary import Snapshot
from gedump.formats.names import natural_key
from gedump.formats.rank_table import RankTable

MAX_GAP_SECONDS = 3600
"""Ranks time out one after another, each once its own wait has lasted long enough."""
MAX_LAUNCH_GAP = 2


class Group(msgspec.Struct, kw_only=True):
    ranked: dict[int, Snapshot]
    unranked: list[Snapshot]
    """Files whose rank nothing tells."""
    world_size: int
    rank_source: Literal["payload", "rank_table", "assumed"]
    global_ranks: dict[str, int]
    table_used: bool
    contested: list[int] = []
    """Ranks that several files claim, with nothing to tell which file belongs here."""
    unreadable: set[int] = set()
    """Ranks that an unreadable file may belong to."""

    @property
    def snapshots(self) -> list[Snapshot]:
        return [*self.ranked.values(), *self.unranked]

    @property
    def may_be_shifted(self) -> bool:
        """Whether ranks were assumed from the order of hosts, of which some seem to be absent."""
        per_host = max(Counter(item.host for item in self.ranked.values()).values(), default=0)
        return self.rank_source == "assumed" and 0 < per_host <= self.world_size - len(self.ranked)


def group_snapshots(snapshots: Sequence[Snapshot], table: RankTable | None) -> list[Group]:
    readable = sorted(
        (snapshot for snapshot in snapshots if snapshot.is_readable), key=lambda item: item.file
    )
    lost = [snapshot for snapshot in snapshots if not snapshot.is_readable]
    groups = []
    for family in _by(readable, lambda item: item.family):
        for burst in _split_at_gaps(family, _time, MAX_GAP_SECONDS):
            start, end = _time(burst[0]) - MAX_GAP_SECONDS, _time(burst[-1]) + MAX_GAP_SECONDS
            lost_then = [item for item in lost if item.seconds is None or start <= item.seconds <= end]
            for job in _split_by_world_size(burst):
                groups += _Job(job, lost_then, table).groups()
    return groups


def _time(snapshot: Snapshot) -> float:
    return snapshot.seconds or 0


def _by(snapshots: Iterable[Snapshot], key: Callable[[Snapshot], Hashable]) -> list[list[Snapshot]]:
    parts = defaultdict(list)
    for snapshot in snapshots:
        parts[key(snapshot)].append(snapshot)
    return list(parts.values())


def _split_at_gaps(
    snapshots: list[Snapshot], key: Callable[[Snapshot], float], gap: float
) -> list[list[Snapshot]]:
    ordered = sorted(snapshots, key=key)
    parts = [ordered[:1]]
    for previous, snapshot in pairwise(ordered):
        if key(snapshot) - key(previous) > gap:
            parts.append([])
        parts[-1].append(snapshot)
    return parts


def _split_by_world_size(snapshots: list[Snapshot]) -> list[list[Snapshot]]:
    """A rank that was launched with the wrong world size stays with the job whose hole it fills."""
    jobs: list[list[Snapshot]] = []
    for part in sorted(_by(snapshots, lambda item: item.world_size), key=len, reverse=True):
        home = next((job for job in jobs if _fills_holes(part, job)), None)
        if home is None:
            jobs.append(part)
        else:
            home += part
    return jobs


def _fills_holes(part: list[Snapshot], job: list[Snapshot]) -> bool:
    holes = set(range(job[0].world_size or 0)) - {item.rank for item in job}
    launches = {item.execution for item in job}
    return all(item.window and item.rank in holes and item.execution in launches for item in part)


class _Job:
    """Files of one kernel family and world size from one stretch of time."""

    def __init__(self, snapshots: list[Snapshot], lost: list[Snapshot], table: RankTable | None) -> None:
        self.snapshots, self.lost = snapshots, lost
        self.world_size = snapshots[0].world_size
        from_table = ranks_from_table(snapshots, table) if table else None
        self.table_used = from_table is not None
        if table and from_table:
            self.global_ranks = from_table | (ranks_from_table(lost, table) or {})
        else:
            once_per_folder = {(item.host, item.device): item for item in lost + snapshots}
            by_file = assumed_ranks(list(once_per_folder.values()), self.world_size)
            self.global_ranks = {
                item.file: by_file[once_per_folder[item.host, item.device].file]
                for item in lost + snapshots
                if item.device is not None
            }
        self.has_payload_ranks = any(item.rank is not None for item in snapshots)

    def _rank(self, snapshot: Snapshot) -> int | None:
        return snapshot.rank if self.has_payload_ranks else self._rank_in_block(snapshot)

    def _rank_in_block(self, snapshot: Snapshot) -> int | None:
        rank = self.global_ranks.get(snapshot.file)
        return rank % self.world_size if rank is not None and self.world_size else rank

    def _block(self, snapshot: Snapshot) -> int:
        """Which run of `world_size` global ranks a file is in."""
        return self.global_ranks.get(snapshot.file, 0) // self.world_size if self.world_size else 0

    def _claims(self, snapshots: list[Snapshot]) -> Counter[int]:
        return Counter(rank for item in snapshots if (rank := self._rank(item)) is not None)

    def _most_claims(self, snapshots: list[Snapshot]) -> int:
        return max(self._claims(snapshots).values(), default=0)

    def groups(self) -> list[Group]:
        in_blocks = not self.has_payload_ranks or (
            self.table_used and all(self._rank_in_block(item) == item.rank for item in self.snapshots)
        )
        blocks = _by(self.snapshots, self._block) if in_blocks else [self.snapshots]
        launches = (
            part
            for block in blocks
            for part in _split_at_gaps(block, lambda item: item.execution, MAX_LAUNCH_GAP)
        )
        return [group for part in launches for group in self._separate(part)]

    def _separate(self, snapshots: list[Snapshot]) -> list[Group]:
        """Splits files that claim one rank: by run if a device wrote twice, else by position in the job."""
        claims = self._most_claims(snapshots)
        if claims <= 1:
            return [self._group(snapshots)]
        shares_folders = len({(item.host, item.device) for item in snapshots}) < len(snapshots)
        for split in (
            (self._by_pause,) if shares_folders else (self._by_position, self._by_host, self._by_pause)
        ):
            parts = split(snapshots)
            if 1 < len(parts) <= claims and all(self._most_claims(part) < claims for part in parts):
                return [group for part in parts for group in self._separate(part)]
        counts = self._claims(snapshots)
        is_even = not shares_folders and len(set(counts.values())) == 1
        contested = [] if is_even else sorted(rank for rank, count in counts.items() if count > 1)
        return [self._group(layer, contested) for layer in self._layers(snapshots)]

    def _in_job_order(self, snapshots: list[Snapshot]) -> list[Snapshot]:
        return sorted(
            snapshots, key=lambda item: (self.global_ranks.get(item.file, 0), natural_key(item.file))
        )

    def _by_position(self, snapshots: list[Snapshot]) -> list[list[Snapshot]]:
        """Along the job's ranks, a new group begins wherever the group's rank starts over."""
        parts: list[list[Snapshot]] = [[]]
        last = -1
        for snapshot in self._in_job_order(snapshots):
            if (rank := self._rank(snapshot)) is not None:
                if rank <= last:
                    parts.append([])
                last = rank
            parts[-1].append(snapshot)
        return parts

    def _by_host(self, snapshots: list[Snapshot]) -> list[list[Snapshot]]:
        parts = _by(snapshots, lambda item: item.host)
        return parts if all(self._most_claims(part) <= 1 for part in parts) else []

    def _by_pause(self, snapshots: list[Snapshot]) -> list[list[Snapshot]]:
        """A job that was restarted and hung again leaves two bursts with a clear pause between."""
        ordered = sorted(snapshots, key=_time)
        gaps = [_time(later) - _time(earlier) for earlier, later in pairwise(ordered)]
        cut = max(range(len(gaps)), key=gaps.__getitem__) + 1
        return [ordered[:cut], ordered[cut:]] if gaps[cut - 1] >= 60 else []

    def _layers(self, snapshots: list[Snapshot]) -> list[list[Snapshot]]:
        """The first claimant of each rank, then the second. Interleaved groups come apart this way."""
        layers: dict[int, list[Snapshot]] = defaultdict(list)
        seen: Counter[int | None] = Counter()
        for snapshot in self._in_job_order(snapshots):
            rank = self._rank(snapshot)
            layers[0 if rank is None else seen[rank]].append(snapshot)
            seen[rank] += 1
        return list(layers.values())

    def _group(self, snapshots: list[Snapshot], contested: Sequence[int] = ()) -> Group:
        ranked = {rank: item for item in snapshots if (rank := self._rank(item)) is not None}
        fewest = max(len(snapshots), max(ranked, default=0) + 1, *(item.fewest_ranks for item in snapshots))
        world_size = self.world_size or fewest
        unranked = []
        for snapshot in (item for item in snapshots if self._rank(item) is None):
            rank = rank_from_neighbours(snapshot, ranked, world_size)
            if rank is None:
                unranked.append(snapshot)
            else:
                ranked[rank] = snapshot
        absent = set(range(world_size)) - ranked.keys()
        unreadable = set(absent) if unranked else set()
        for snapshot in self.lost:
            rank = (
                rank_from_neighbours(snapshot, ranked, world_size)
                if self.has_payload_ranks
                else self._rank(snapshot)
            )
            unreadable |= absent if rank is None else {rank}
        return Group(
            ranked=ranked,
            unranked=unranked,
            world_size=world_size,
            rank_source="payload"
            if self.has_payload_ranks
            else "rank_table"
            if self.table_used
            else "assumed",
            global_ranks=self.global_ranks,
            table_used=self.table_used,
            contested=list(contested),
            unreadable=unreadable,
        )
