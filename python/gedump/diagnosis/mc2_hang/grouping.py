"""Sorts MC2 files into incidents, each with at most one file per rank."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from itertools import pairwise
from typing import Literal

import msgspec

from gedump.job.ranks import HostDevice, assumed_ranks, device_of
from gedump.records.base import Record
from gedump.records.mc2 import RankState
from gedump.records.where import CLOCK_SKEW_SECONDS, SAME_RUN_SECONDS, natural_key

MAX_LAUNCH_GAP = 2


class Group(msgspec.Struct, kw_only=True):
    ranked: dict[int, RankState]
    unranked: list[RankState]
    """Files whose rank nothing tells."""
    world_size: int
    rank_source: Literal["payload", "rank_table", "assumed"]
    global_ranks: dict[HostDevice, int]
    table_used: bool
    lacks_hosts: bool
    """Whether the job's folders cannot make whole groups."""
    contested: list[int] = []
    """Ranks that several files claim, with nothing to tell which file belongs here."""
    unreadable: set[int] = set()
    """Ranks that an unreadable file may belong to."""

    @property
    def states(self) -> list[RankState]:
        return [*self.ranked.values(), *self.unranked]

    @property
    def may_be_shifted(self) -> bool:
        """Whether ranks were assumed from the order of hosts, of which some seem to be absent."""
        per_host = max(Counter(item.where.root for item in self.ranked.values()).values(), default=0)
        lacks_a_host = 0 < per_host <= self.world_size - len(self.ranked)
        return self.rank_source == "assumed" and (lacks_a_host or self.lacks_hosts)


def group_states(states: Sequence[RankState], lost: Sequence[Record], has_table: bool) -> list[Group]:
    """`lost` are files and folders that may hold the states of further ranks."""
    groups = []
    for family in _by(sorted(states, key=lambda item: item.file.path), lambda item: item.family):
        bursts = _across_clocks(_split_at_gaps(family, _time, SAME_RUN_SECONDS))
        for burst in bursts:
            lost_then = [item for item in lost if _may_belong(item, burst)]
            for launch in _split_by_world_size(burst):
                # A clock may even be days off. Such files are not joined, but their ranks are not missing.
                strays = [item for other in bursts if _completes(other, launch) for item in other]
                groups += _Grouper(launch, [*lost_then, *strays], has_table).groups()
    return groups


def _time(record: Record) -> float:
    return record.at.seconds


def _roots(records: Iterable[Record]) -> set[str]:
    return {record.where.root for record in records}


def _may_belong(lost: Record, burst: list[RankState]) -> bool:
    slack = SAME_RUN_SECONDS if lost.where.root in _roots(burst) else CLOCK_SKEW_SECONDS
    return not lost.at or _time(burst[0]) - slack <= _time(lost) <= _time(burst[-1]) + slack


def _are_one_launch(some: list[RankState], others: list[RankState]) -> bool:
    """Going by all but the time: other hosts, the same world size and nearly the same launch count."""
    launches = {(item.world_size, item.execution) for item in some}
    gaps = range(-MAX_LAUNCH_GAP, MAX_LAUNCH_GAP + 1)
    is_near = any((item.world_size, item.execution + gap) in launches for item in others for gap in gaps)
    return is_near and _roots(some).isdisjoint(_roots(others))


def _completes(others: list[RankState], launch: list[RankState]) -> bool:
    size = launch[0].world_size or 1
    return bool(len(launch) % size and len(others) % size) and _are_one_launch(launch, others)


def _across_clocks(bursts: list[list[RankState]]) -> list[list[RankState]]:
    """Joins the bursts that only their hosts' clocks set apart, the latest with the latest."""
    joined: list[list[RankState]] = []
    for burst in reversed(bursts):
        for later in joined:
            if _time(later[0]) - _time(burst[-1]) <= CLOCK_SKEW_SECONDS and _are_one_launch(later, burst):
                later[:0] = burst
                break
        else:
            joined.append(burst)
    return joined[::-1]


def _by(states: Iterable[RankState], key: Callable[[RankState], Hashable]) -> list[list[RankState]]:
    parts = defaultdict(list)
    for state in states:
        parts[key(state)].append(state)
    return list(parts.values())


def _split_at_gaps(
    states: list[RankState], key: Callable[[RankState], float], gap: float
) -> list[list[RankState]]:
    ordered = sorted(states, key=key)
    parts = [ordered[:1]]
    for previous, state in pairwise(ordered):
        if key(state) - key(previous) > gap:
            parts.append([])
        parts[-1].append(state)
    return parts


def _split_by_world_size(states: list[RankState]) -> list[list[RankState]]:
    """Each world size is a job, except where a job lacks just the ranks that state another size."""
    jobs: list[list[RankState]] = []
    for part in sorted(_by(states, lambda item: item.world_size), key=len, reverse=True):
        home = next((job for job in jobs if _fills_holes(part, job)), None)
        if home is None:
            jobs.append(part)
        else:
            home += part
    return jobs


def _fills_holes(part: list[RankState], job: list[RankState]) -> bool:
    holes = set(range(job[0].world_size or 0)) - {item.rank for item in job}
    launches = {item.execution for item in job}
    return all(item.window and item.rank in holes and item.execution in launches for item in part)


class _Grouper:
    """Groups the files of one kernel family and world size from one stretch of time."""

    def __init__(self, states: list[RankState], lost: list[Record], has_table: bool) -> None:
        self.states, self.lost = states, lost
        self.world_size = states[0].world_size
        wheres = [item.where for item in (*lost, *states)]
        self.table_used = has_table and all(item.where.rank is not None for item in states)
        if self.table_used:
            self.global_ranks = {device_of(where): where.rank for where in wheres if where.rank is not None}
        else:
            self.global_ranks = assumed_ranks(set(map(device_of, wheres)), self.world_size, _roots(lost))
        seats = self.global_ranks
        hosts, devices = {seat.root for seat in seats}, {seat.device for seat in seats}
        is_grid = len(hosts) > 1 and len(devices) < len(seats)
        unfilled = -(max(seats.values(), default=0) + 1) % (self.world_size or 1)
        self.lacks_hosts = is_grid and unfilled >= len(devices)
        self.has_payload_ranks = any(item.rank is not None for item in states)

    def _rank(self, state: RankState) -> int | None:
        return state.rank if self.has_payload_ranks else self._rank_in_block(state)

    def _rank_in_block(self, state: Record) -> int | None:
        rank = self.global_ranks.get(device_of(state.where))
        return rank % self.world_size if rank is not None and self.world_size else rank

    def _block(self, state: RankState) -> int:
        """Which run of `world_size` global ranks a file is in."""
        return self.global_ranks.get(device_of(state.where), 0) // self.world_size if self.world_size else 0

    def _claims(self, states: list[RankState]) -> Counter[int]:
        return Counter(rank for item in states if (rank := self._rank(item)) is not None)

    def _most_claims(self, states: list[RankState]) -> int:
        return max(self._claims(states).values(), default=0)

    def groups(self) -> list[Group]:
        in_blocks = not self.has_payload_ranks or (
            self.table_used and all(self._rank_in_block(item) == item.rank for item in self.states)
        )
        blocks = _by(self.states, self._block) if in_blocks else [self.states]
        launches = (
            part
            for block in blocks
            for part in _split_at_gaps(block, lambda item: item.execution, MAX_LAUNCH_GAP)
        )
        return [group for part in launches for group in self._separate(part)]

    def _separate(self, states: list[RankState]) -> list[Group]:
        """Splits files that claim one rank: by run if a device wrote twice, else by position in the job."""
        claims = self._most_claims(states)
        if claims <= 1:
            return [self._group(states)]
        shares_folders = len({device_of(item.where) for item in states}) < len(states)
        for split in (
            (self._by_pause,) if shares_folders else (self._by_position, self._by_host, self._by_pause)
        ):
            parts = split(states)
            if 1 < len(parts) <= claims and all(self._most_claims(part) < claims for part in parts):
                return [group for part in parts for group in self._separate(part)]
        counts = self._claims(states)
        is_even = not shares_folders and len(set(counts.values())) == 1
        contested = [] if is_even else sorted(rank for rank, count in counts.items() if count > 1)
        return [self._group(layer, contested) for layer in self._layers(states)]

    def _in_job_order(self, states: list[RankState]) -> list[RankState]:
        return sorted(
            states,
            key=lambda item: (self.global_ranks.get(device_of(item.where), 0), natural_key(item.file.path)),
        )

    def _by_position(self, states: list[RankState]) -> list[list[RankState]]:
        """Along the job's ranks, a new group begins wherever the group's rank starts over."""
        parts: list[list[RankState]] = [[]]
        last = -1
        for state in self._in_job_order(states):
            if (rank := self._rank(state)) is not None:
                if rank <= last:
                    parts.append([])
                last = rank
            parts[-1].append(state)
        return parts

    def _by_host(self, states: list[RankState]) -> list[list[RankState]]:
        parts = _by(states, lambda item: item.where.root)
        return parts if all(self._most_claims(part) <= 1 for part in parts) else []

    def _by_pause(self, states: list[RankState]) -> list[list[RankState]]:
        """A job that was restarted and hung again leaves two bursts with a clear pause between."""
        ordered = sorted(states, key=_time)
        gaps = [_time(later) - _time(earlier) for earlier, later in pairwise(ordered)]
        cut = max(range(len(gaps)), key=gaps.__getitem__) + 1
        return [ordered[:cut], ordered[cut:]] if gaps[cut - 1] >= 60 else []

    def _layers(self, states: list[RankState]) -> list[list[RankState]]:
        """The first claimant of each rank, then the second. Interleaved groups come apart this way."""
        layers: dict[int, list[RankState]] = defaultdict(list)
        seen: Counter[int | None] = Counter()
        for state in self._in_job_order(states):
            rank = self._rank(state)
            layers[0 if rank is None else seen[rank]].append(state)
            seen[rank] += 1
        return list(layers.values())

    def _group(self, states: list[RankState], contested: Sequence[int] = ()) -> Group:
        ranked = {rank: item for item in states if (rank := self._rank(item)) is not None}
        fewest = max(len(states), max(ranked, default=0) + 1, *(item.fewest_ranks for item in states))
        world_size = self.world_size or fewest
        unranked = []
        for state in (item for item in states if self._rank(item) is None):
            rank = _rank_from_neighbours(state, ranked, world_size)
            if rank is None:
                unranked.append(state)
            else:
                ranked[rank] = state
        absent = set(range(world_size)) - ranked.keys()
        unreadable = set(absent) if unranked else set()
        for lost in self.lost:
            rank = self._rank_in_block(lost)
            if self.has_payload_ranks:
                rank = _rank_from_neighbours(lost, ranked, world_size)
            unreadable |= absent if rank is None else {rank}
        return Group(
            ranked=ranked,
            unranked=unranked,
            world_size=world_size,
            rank_source=self._rank_source(),
            global_ranks=self.global_ranks,
            table_used=self.table_used,
            lacks_hosts=self.lacks_hosts,
            contested=list(contested),
            unreadable=unreadable,
        )

    def _rank_source(self) -> Literal["payload", "rank_table", "assumed"]:
        if self.has_payload_ranks:
            return "payload"
        return "rank_table" if self.table_used else "assumed"


def _rank_from_neighbours(record: Record, ranked: dict[int, RankState], world_size: int) -> int | None:
    """The free rank that its host's other files leave for a file that does not state its own."""
    root, own = device_of(record.where)
    if own is None:
        return None
    neighbours = [(rank, other.where.device) for rank, other in ranked.items() if other.where.root == root]
    guesses = {own + rank - device for rank, device in neighbours if device is not None}
    free = [rank for rank in guesses if 0 <= rank < world_size and rank not in ranked]
    return free[0] if len(free) == 1 else None
