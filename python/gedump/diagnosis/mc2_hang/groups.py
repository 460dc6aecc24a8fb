"""Sorts the MC2 files of one run into expert-parallel groups, each with at most one file per rank."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise

from gedump.job.parts import MAX_LAUNCH_GAP, Mc2Dump, grouped
from gedump.job.ranks import GlobalRanks, RankSource, device_of, rank_from_neighbours
from gedump.records.base import Record
from gedump.records.mc2 import RankState
from gedump.records.where import natural_key


@dataclass(kw_only=True)
class ExpertGroup:
    ranked: dict[int, RankState]
    unranked: list[RankState]
    """Files whose rank nothing tells."""
    world_size: int
    rank_source: RankSource
    global_ranks: GlobalRanks
    contested: Sequence[int]
    """Ranks that several files claim, with nothing to tell which file belongs here."""
    unreadable: set[int]
    """Ranks that an unreadable file may belong to."""

    @property
    def states(self) -> list[RankState]:
        return [*self.ranked.values(), *self.unranked]

    @property
    def may_be_shifted(self) -> bool:
        """Whether ranks were assumed from the order of hosts, of which some seem to be absent."""
        per_host = max(Counter(item.where.root for item in self.ranked.values()).values(), default=0)
        lacks_a_host = 0 < per_host <= self.world_size - len(self.ranked)
        return self.rank_source == "assumed" and (lacks_a_host or self.global_ranks.lacks_hosts)


def expert_groups(dump: Mc2Dump) -> Iterator[ExpertGroup]:
    for states in _by_world_size(dump.states):
        yield from _Grouper(states, dump).groups()


def _by_world_size(states: list[RankState]) -> list[list[RankState]]:
    """Each world size is a job, except where a job lacks just the ranks that state another size."""
    jobs: list[list[RankState]] = []
    for part in sorted(grouped(states, lambda item: item.world_size), key=len, reverse=True):
        if job := next((job for job in jobs if _fills_holes(part, job)), None):
            job += part
        else:
            jobs.append(part)
    return jobs


def _fills_holes(part: list[RankState], job: list[RankState]) -> bool:
    holes = set(range(job[0].world_size or 0)) - {item.rank for item in job}
    launches = {item.execution for item in job}
    return all(item.window and item.rank in holes and item.execution in launches for item in part)


def _by_launch(states: list[RankState]) -> list[list[RankState]]:
    ordered = sorted(states, key=lambda item: item.execution)
    parts = [ordered[:1]]
    for previous, state in pairwise(ordered):
        if state.execution - previous.execution > MAX_LAUNCH_GAP:
            parts.append([])
        parts[-1].append(state)
    return parts


class _Grouper:
    """Groups the files of one world size."""

    def __init__(self, states: list[RankState], dump: Mc2Dump) -> None:
        self.states, self.lost = states, dump.lost
        self.world_size = states[0].world_size
        self.global_ranks = GlobalRanks(states, dump.lost, self.world_size, dump.rank_source)
        self.has_payload_ranks = any(item.rank is not None for item in states)

    def _rank(self, state: RankState) -> int | None:
        return state.rank if self.has_payload_ranks else self._rank_in_block(state)

    def _rank_in_block(self, state: Record) -> int | None:
        rank = self.global_ranks.of(state)
        return rank % self.world_size if rank is not None and self.world_size else rank

    def _block(self, state: RankState) -> int:
        """Which block of `world_size` global ranks a file is in."""
        return (self.global_ranks.of(state) or 0) // self.world_size if self.world_size else 0

    def _claims(self, states: list[RankState]) -> Counter[int]:
        return Counter(rank for item in states if (rank := self._rank(item)) is not None)

    def _most_claims(self, states: list[RankState]) -> int:
        return max(self._claims(states).values(), default=0)

    def groups(self) -> Iterator[ExpertGroup]:
        is_known = self.global_ranks.source != "assumed"
        are_blocks = is_known and all(self._rank_in_block(item) == item.rank for item in self.states)
        blocks = (
            grouped(self.states, self._block) if are_blocks or not self.has_payload_ranks else [self.states]
        )
        for block in blocks:
            for launch in _by_launch(block):
                yield from self._separate(launch)

    def _separate(self, states: list[RankState]) -> list[ExpertGroup]:
        """Splits files that claim one rank by their place in the job, unless one device wrote them."""
        claims = self._most_claims(states)
        if claims <= 1:
            return [self._group(states)]
        shares_folders = len({device_of(item.where) for item in states}) < len(states)
        for split in () if shares_folders else (self._by_position, self._by_host):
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
            key=lambda item: (self.global_ranks.of(item) or 0, natural_key(item.file.path)),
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
        parts = grouped(states, lambda item: item.where.root)
        return parts if all(self._most_claims(part) <= 1 for part in parts) else []

    def _layers(self, states: list[RankState]) -> list[list[RankState]]:
        """The first claimant of each rank, then the second. Interleaved groups come apart this way."""
        layers: dict[int, list[RankState]] = defaultdict(list)
        seen: Counter[int | None] = Counter()
        for state in self._in_job_order(states):
            rank = self._rank(state)
            layers[0 if rank is None else seen[rank]].append(state)
            seen[rank] += 1
        return list(layers.values())

    def _group(self, states: list[RankState], contested: Sequence[int] = ()) -> ExpertGroup:
        ranked = {rank: item for item in states if (rank := self._rank(item)) is not None}
        fewest = max(len(states), max(ranked, default=0) + 1, *(item.fewest_ranks for item in states))
        world_size = self.world_size or fewest
        unranked = []
        for state in (item for item in states if self._rank(item) is None):
            rank = rank_from_neighbours(state, ranked, world_size)
            if rank is None:
                unranked.append(state)
            else:
                ranked[rank] = state
        absent = set(range(world_size)) - ranked.keys()
        unreadable = set(absent) if unranked else set()
        for lost in self.lost:
            rank = self._rank_in_block(lost)
            if self.has_payload_ranks:
                rank = rank_from_neighbours(lost, ranked, world_size)
            unreadable |= absent if rank is None else {rank}
        return ExpertGroup(
            ranked=ranked,
            unranked=unranked,
            world_size=world_size,
            rank_source="payload" if self.has_payload_ranks else self.global_ranks.source,
            global_ranks=self.global_ranks,
            contested=contested,
            unreadable=unreadable,
        )
