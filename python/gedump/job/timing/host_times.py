"""The step times in Flight Recorder dumps.

A rank waits in a collective until the last member has issued it. The rest of its time is its own. The clocks
of two hosts are brought together by the ends of their collectives, which all members see at about one moment.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Collection, Sequence

import numpy as np

from gedump.formats.collectives.recorder import listed_ranks
from gedump.job.hosts import without_stall
from gedump.job.timing.host_calls import Group, HostCalls
from gedump.job.timing.host_sends import releases_of_sends
from gedump.job.timing.host_steps import step_ends_of
from gedump.job.timing.host_waits import waits_of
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

_TIME_SLICE = 5e-3
"""A busy host may delay any process by so much."""
_ONE_LOOK = 10**6
"""Ends this near each other were seen in one look."""


def host_times(traces: Sequence[CallTrace], hosts: Collection[str]) -> StepTimes:
    """`hosts` are the folders that are known to hold the files of just one host."""
    by_rank = _of_each_rank(traces)
    calls = list(map(HostCalls, by_rank))
    step_ends = step_ends_of(calls)
    folders = [without_stall(own[0].where.root) for own in by_rank]
    known = [folder if folder in hosts else None for folder in folders]
    arrivals = _Arrivals(calls, step_ends, known)
    waits = waits_of(calls, arrivals.releases, step_ends)
    waiting, length = np.zeros((2, len(calls), len(step_ends[0]) - 1))
    for row, own in enumerate(calls):
        starts = own.rows["start"]
        bounds = (starts + waits[row])[step_ends[row]]
        waiting[row], length[row] = Intervals(starts, starts + waits[row]).covered(bounds), np.diff(bounds)
    pipelines = connected(len(calls), _senders(calls))
    return StepTimes(
        processes=[
            Process(rank=rank, host=None if host is None else own[0].where.host)
            for rank, (own, host) in enumerate(zip(by_rank, known, strict=True))
        ],
        files=[own[0].file.path for own in by_rank],
        compute=(length - waiting) / SECOND,
        waiting=waiting / SECOND,
        idle=np.zeros_like(waiting),
        starved=np.zeros_like(waiting),
        groups=arrivals.groups,
        pipelines=pipelines,
        stages=stages_of(pipelines, arrivals.groups),
        resolution=max(_TIME_SLICE, arrivals.doubt / SECOND),
        jitter=float(arrivals.jitter.max()) / SECOND,
        hides_sends=any(kind.is_p2p and kind.group.look_interval for own in calls for kind in own.kinds),
    )


def _of_each_rank(traces: Sequence[CallTrace]) -> list[list[CallTrace]]:
    """Its newest of each backend. No rank may be missing, since the waits for it would pass for work."""
    newest: dict[int, dict[str, CallTrace]] = defaultdict(dict)
    for trace in sorted(traces, key=lambda trace: trace.at.micros):
        newest[trace.where.rank or 0][trace.backend] = trace
    kept = (trace for own in newest.values() for trace in own.values())
    texts = {group.ranks for trace in kept for group in trace.groups.values()}
    if missing := set(range(max(newest))).union(*map(listed_ranks, texts)).difference(newest):
        raise UntimedError(Fact("slow.dumps_missing", ranks=sorted(missing)))
    if len(newest) < 2:
        raise UntimedError(Fact("slow.one_rank"))
    return [list(newest[rank].values()) for rank in sorted(newest)]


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
        """How much waiting in a step may come from a wrong offset between two clocks."""
        self.jitter = np.zeros(len(calls))
        """In a step, how far apart each rank and its peers see the ends of their collectives."""
        self.releases = releases_of_sends(calls, hosts)
        """For each call, when its rank had no more reason to wait."""
        places: dict[Group, dict[int, Array]] = defaultdict(dict)
        for row, own in enumerate(calls):
            for group, at in own.collectives().items():
                places[group][row] = at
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
        calls_per_step = round(rows.shape[1] / len(self._step_ends[0]))
        offsets, error = np.zeros((len(members), 1), np.int64), 0.0
        if len(hosts) > 1 or None in hosts:
            offsets, error = _offsets(rows["end"], group.look_interval)
            if calls_per_step:
                self.doubt = max(self.doubt, error * calls_per_step)
        if not group.look_interval and (has_end := (rows["end"] > 0).all(axis=0)).any():
            spread = np.ptp((rows["end"] - offsets)[:, has_end], axis=0)
            self.jitter[list(members)] += spread.mean() * calls_per_step
        starts = rows["start"] - offsets
        # A release that is a little too late would fall after the next call.
        releases = starts.max(axis=0) + offsets - int(min(error, SECOND))
        # The root of a broadcast need not wait.
        releases = np.where(rows["end"] > 0, np.minimum(releases, rows["end"]), releases)
        for (row, at), own in zip(places.items(), releases, strict=True):
            self.releases[row][at] = own
        steps = np.stack([np.searchsorted(self._step_ends[row], at) - 1 for row, at in places.items()])
        lateness = by_step(starts - starts.min(axis=0), steps, len(self._step_ends[0]) - 1)
        self.groups.append(
            PairedGroup(
                Fact("slow.group", name=group.name.removeprefix("group_name_")[:20]), list(members), lateness
            )
        )


def _offsets(ends: Array, look_interval: float) -> tuple[Array, float]:
    """Each member's clock against the first one's, and three standard errors of that."""
    ends = ends[:, (ends > 0).all(axis=0)]
    if not ends.size:
        return np.zeros((len(ends), 1), np.int64), math.inf
    differences = ends - ends[0]
    # Two watchdogs keep their phase, so a median would be off, and their scatter can look small.
    scatter = max(float(differences.std(axis=1).max()), 0.4 * look_interval)
    looks = 1 + np.count_nonzero(np.diff(ends[0]) > _ONE_LOOK)
    return differences.mean(axis=1, keepdims=True).astype(np.int64), 3 * scatter / math.sqrt(looks)
