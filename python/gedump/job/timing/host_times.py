"""The step times in Flight Recorder dumps.

A rank waits in a collective until the last member has issued it. The rest of its time is its own. The clocks
of two hosts are brought together by the ends of their collectives, which all members see at about one moment.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Collection, Sequence
from statistics import median_high

import numpy as np

from gedump.formats.collectives.recorder import listed_ranks
from gedump.job.hosts import without_stall
from gedump.job.parts import grouped
from gedump.job.timing.host_calls import MIN_STEPS, Group, HostCalls, backend_of
from gedump.job.timing.step_times import (
    SECOND,
    PairedGroup,
    StepTimes,
    UntimedError,
    by_step,
    connected,
    paired,
    stages_of,
)
from gedump.records.collectives import CallTrace
from gedump.records.facts import Fact
from gedump.records.where import Process
from gedump.values.intervals import Array, Intervals

MAX_STEPS = 500
"""The newest."""
_TIME_SLICE = 5e-3
"""A busy host may delay any process by so much."""
_ONE_LOOK = 10**6
"""HCCL and NCCL look for finished calls only now and then. Ends this near each other are one look."""
_INDEPENDENCE = 0.9


def host_times(traces: Sequence[CallTrace], hosts: Collection[str]) -> StepTimes:
    """`hosts` are the folders that are known to hold the files of just one host."""
    newest = {
        (item.where.rank, backend_of(item)): item for item in sorted(traces, key=lambda item: item.at.micros)
    }
    by_rank = grouped(
        sorted(newest.values(), key=lambda item: item.where.rank or 0), lambda item: item.where.rank
    )
    ranks = [own[0].where.rank or 0 for own in by_rank]
    texts = {group.ranks for trace in newest.values() for group in trace.groups.values()}
    # The waits for an absent rank would pass for work.
    if missing := set(range(ranks[-1])).union(*map(listed_ranks, texts)).difference(ranks):
        raise UntimedError(Fact("slow.dumps_missing", ranks=sorted(missing)))
    if len(ranks) < 2:
        raise UntimedError(Fact("slow.one_rank"))
    calls = list(map(HostCalls, by_rank))
    step_ends = _same_steps(calls)
    folders = [without_stall(own[0].where.root) for own in by_rank]
    arrivals = _Arrivals(calls, step_ends, [folder if folder in hosts else None for folder in folders])
    waits = _waits(calls, arrivals.releases)
    waiting, length = np.zeros((2, len(ranks), len(step_ends[0]) - 1))
    for row, own in enumerate(calls):
        starts = own.rows["start"]
        bounds = (starts + waits[row])[step_ends[row]]
        waiting[row], length[row] = Intervals(starts, starts + waits[row]).covered(bounds), np.diff(bounds)
    pipelines = connected(len(ranks), _senders(calls))
    return StepTimes(
        processes=[
            Process(rank=rank, host=own[0].where.host if folder in hosts else None)
            for rank, own, folder in zip(ranks, by_rank, folders, strict=True)
        ],
        files=[own[0].file.path for own in by_rank],
        compute=(length - waiting) / SECOND,
        waiting=waiting / SECOND,
        idle=np.zeros_like(waiting),
        groups=arrivals.groups,
        pipelines=pipelines,
        stages=stages_of(pipelines, arrivals.groups),
        resolution=max(_TIME_SLICE, arrivals.doubt / SECOND),
    )


def _same_steps(calls: list[HostCalls]) -> list[Array]:
    """The newest steps of each rank. A pipeline's last stage may show only its micro-batches."""
    ends = [own.step_ends() for own in calls]
    if not all(map(len, ends)):
        raise UntimedError(Fact("slow.few_steps", count=MIN_STEPS))
    lengths = [
        max(float(np.diff(own.rows["start"][at]).mean()), 1) for own, at in zip(calls, ends, strict=True)
    ]
    usual = median_high(lengths)
    ends = [at[:: -max(round(usual / length), 1)][::-1] for at, length in zip(ends, lengths, strict=True)]
    count = min(MAX_STEPS + 1, *map(len, ends))
    if count <= MIN_STEPS or max(lengths) > 1.5 * usual:
        raise UntimedError(Fact("slow.few_steps", count=MIN_STEPS))
    return [at[-count:] for at in ends]


def _senders(calls: list[HostCalls]) -> list[list[int]]:
    """A rank is also its row. A call that names no peer may go to any rank that sends in its group."""
    pairs, unnamed = [], defaultdict(list)
    for rank, own in enumerate(calls):
        for kind in (kind for kind in own.kinds if kind.is_p2p):
            if kind.peer is None:
                unnamed[kind.group].append(rank)
            else:
                pairs.append([rank, kind.peer])
    return [*pairs, *unnamed.values()]


class _Arrivals:
    def __init__(self, calls: list[HostCalls], step_ends: list[Array], hosts: list[str | None]) -> None:
        self._calls, self._step_ends, self._hosts = calls, step_ends, hosts
        self.groups: list[PairedGroup] = []
        self.doubt = 0.0
        """How far the offset between two clocks may be wrong."""
        self.releases = [own.rows["end"].copy() for own in calls]
        """For each call, when its rank had no more reason to wait."""
        places: dict[Group, dict[int, Array]] = defaultdict(dict)
        for row, own in enumerate(calls):
            for group, at in own.collectives().items():
                places[group][row] = at
                self.releases[row][at] = own.rows["start"][at]
        for group, members in places.items():
            if len(members) > 1:
                self._add(group, members)

    def _add(self, group: Group, members: dict[int, Array]) -> None:
        shared = paired([self._calls[row].rows["number"][at] for row, at in members.items()])
        places = {row: at[own] for (row, at), own in zip(members.items(), shared, strict=True)}
        rows = np.stack([self._calls[row].rows[at] for row, at in places.items()])
        if not rows.size:
            return
        hosts = {self._hosts[row] for row in members}
        offsets, doubt = (0, 0.0) if len(hosts) == 1 and None not in hosts else _offsets(rows["end"])
        if rows.shape[1] >= MIN_STEPS:
            self.doubt = max(self.doubt, doubt)
        starts = rows["start"] - offsets
        releases = starts.max(axis=0) + offsets
        # The root of a broadcast need not wait.
        releases = np.where(rows["end"] > 0, np.minimum(releases, rows["end"]), releases)
        for (row, at), own in zip(places.items(), releases, strict=True):
            self.releases[row][at] = own
        steps = np.stack([np.searchsorted(self._step_ends[row], at) - 1 for row, at in places.items()])
        lateness = by_step(starts - starts.min(axis=0), steps, len(self._step_ends[0]) - 1)
        self.groups.append(PairedGroup(Fact("slow.group", name=group.name[:20]), list(members), lateness))


def _offsets(ends: Array) -> tuple[Array, float]:
    """Each member's clock against the first one's, and three times the error of that."""
    ends = ends[:, (ends > 0).all(axis=0)]
    if not ends.size:
        return np.zeros((len(ends), 1), np.int64), math.inf
    differences = ends - ends[0]
    offsets = np.sort(differences, axis=1)[:, [ends.shape[1] // 2]]
    scatter = np.median(np.abs(differences - offsets), axis=1).max()
    looks = 1 + np.count_nonzero(np.diff(ends[0]) > _ONE_LOOK)
    # The error of a median is about twice the median deviation, over the root of the count.
    return offsets, float(3 * 2 * scatter / math.sqrt(looks))


def _waits(calls: list[HostCalls], releases: list[Array]) -> list[Array]:
    """How long each rank waited between each call and the next.

    A dump does not say whether a call blocked. If it did, a longer wait delays the next call. If the next call
    keeps its own pace instead, as DDP's buckets do, the rank was working meanwhile.
    """
    waits, keys = [], []
    unsteadiness: dict[int, Array] = defaultdict(lambda: np.zeros(2))
    for own, released in zip(calls, releases, strict=True):
        starts, wait = own.rows["start"], np.zeros(len(own.rows), np.int64)
        released = released[released > starts]
        before = np.searchsorted(starts, released, "left") - 1
        np.maximum.at(wait, before, released - starts[before])
        ops = np.array([hash(kind.op) for kind in own.kinds], np.int64)
        # The sums may wrap, since they are only keys. They leave out the groups, to count all ranks together.
        call = ops[own.rows["kind"]] + own.rows["elements"]
        pairs, pair_of = np.unique(call[:-1] * 1_000_003 + call[1:], return_inverse=True)
        order = np.argsort(pair_of, kind="stable")
        is_repeat, pace = np.diff(pair_of[order]) == 0, np.diff(starts)
        sums = [
            np.bincount(pair_of[order][1:], np.abs(np.diff(times[order])) * is_repeat, len(pairs))
            for times in (pace, pace - wait[:-1])
        ]
        for pair, both in zip(pairs.tolist(), np.transpose(sums), strict=True):
            unsteadiness[pair] += both
        waits.append(wait)
        keys.append((pairs, pair_of))
    free = [pair for pair, (pace, rest) in unsteadiness.items() if pace < _INDEPENDENCE * rest]
    for wait, (pairs, pair_of) in zip(waits, keys, strict=True):
        wait[:-1][np.isin(pairs, free)[pair_of]] = 0
    return waits
