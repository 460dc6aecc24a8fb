"""The step times in the profiles of one window.

The members of a group end a collective together, so the one with the shortest call came last. That needs no
common clock.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from statistics import median_high
from typing import NamedTuple

import numpy as np

from gedump.job.parts import grouped
from gedump.job.selection import Selection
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
from gedump.records.facts import Fact
from gedump.records.profiles import CALL_ROW, Profile
from gedump.records.where import Process
from gedump.values.intervals import Array

_WHOLE_KERNELS = 0.9
"""A table of tasks with less than this share of the profiler's own sum was cut or sampled."""
_WHOLE_SPAN = 0.7
"""The ranks keep step with each other, so a profile that is this much shorter than the others was cut."""
_END_SPREAD = 0.02
"""Of a step. The ends of paired calls differ by no more, apart from a steady offset between the clocks."""
_MIN_END_SPREAD = 1e-3
_ROOTED = ("broadcast", "reduce", "scatter", "gather")
"""Their members need not end together."""


class _Group(NamedTuple):
    digits: int
    hash: int | None
    """Three digits collide in a large job."""


def _hashes_by_digits(profile: Profile) -> dict[int, int]:
    alike = grouped(profile.groups, lambda key: key % 1000)
    return {keys[0] % 1000: keys[0] for keys in alike if len(keys) == 1}


def _span(profile: Profile, steps: set[int]) -> int:
    return sum(item.compute + item.waiting + item.idle for item in profile.splits if item.number in steps)


def _flaw(profile: Profile) -> Fact | None:
    file = profile.file.path
    if not profile.splits:
        return Fact("slow.no_times", file=file)
    stated = sum(split.compute for split in profile.stated_steps)
    if profile.steps and profile.kernel_time < _WHOLE_KERNELS * stated:
        return Fact("slow.cut", file=file)
    return Fact("slow.no_rank", file=file) if profile.where.rank is None else None


def whole_profiles(profiles: Sequence[Profile]) -> tuple[list[Profile], list[int], list[Fact]]:
    """Those that can be compared, by rank; the steps that most ranks have; and why the others cannot."""
    profiles = [profile for profile in profiles if not profile.is_damaged]  # Their reader has said so.
    flaws = {profile.file: flaw for profile in profiles if (flaw := _flaw(profile))}
    sound = [profile for profile in profiles if profile.file not in flaws]
    counts = Counter(step for profile in sound for step in profile.step_numbers)
    steps = {step for step, count in counts.items() if 2 * count > len(sound)}
    for profile in _shorter(sound, steps):
        flaws[profile.file] = Fact("slow.shorter", file=profile.file.path)
    whole = sorted((item for item in sound if item.file not in flaws), key=lambda item: item.where.rank or 0)
    return whole, sorted(steps), list(flaws.values())


def _shorter(profiles: list[Profile], steps: set[int]) -> Iterator[Profile]:
    """A rank that only began late has all its calls."""
    usual = median_high([_span(profile, steps) for profile in profiles] or [0])
    fewest = min((len(item.calls) for item in profiles if _span(item, steps) >= usual), default=0)
    for profile in profiles:
        is_short = _span(profile, steps) < _WHOLE_SPAN * usual and len(profile.calls) < fewest
        if is_short or not steps <= profile.step_numbers:
            yield profile


def _splits(profiles: list[Profile], steps: list[int]) -> Array:
    """The profiler's sums draw the line between waiting and idling differently, so all use one kind."""
    has_tasks, rows = all(profile.steps for profile in profiles), []
    for profile in profiles:
        splits = profile.steps if has_tasks else profile.steps + profile.stated_steps
        by_number = {split.number: (split.compute, split.waiting, split.idle) for split in splits}
        rows.append([by_number[step] for step in steps])
    return np.array(rows, float)


def _missing_ranks(profiles: list[Profile]) -> list[int]:
    ranks = {profile.where.rank or 0 for profile in profiles}
    world_size = max(max(ranks) + 1, *(profile.world_size or 0 for profile in profiles))
    return [rank for rank in range(world_size) if rank not in ranks]


def device_times(profiles: list[Profile], steps: list[int], selection: Selection) -> StepTimes:
    file, first = profiles[0].file.path, steps[:1]
    if not (steps := list(filter(selection.has_step, steps))):
        raise UntimedError(Fact("slow.no_steps", file=file))
    splits = _splits(profiles, steps)
    calls = _Calls(profiles, np.array(steps), float(np.median(splits.sum(axis=2))))
    groups, pipelines = calls.paired_groups(), connected(len(profiles), calls.senders.values())
    if not groups and len(pipelines) == len(profiles):
        raise UntimedError(Fact("slow.no_calls", file=file))
    if all(profile.stage is not None for profile in profiles):
        stages = grouped(range(len(profiles)), lambda row: profiles[row].stage)
    else:
        stages = stages_of(pipelines, groups)
    return StepTimes(
        processes=[
            Process(rank=item.where.rank, host=item.host_name or None, device=item.device)
            for item in profiles
        ],
        files=[profile.file.path for profile in profiles],
        compute=splits[..., 0] / SECOND,
        waiting=splits[..., 1] / SECOND,
        idle=splits[..., 2] / SECOND,
        groups=groups,
        pipelines=pipelines,
        stages=stages,
        profiles=profiles,
        first_lateness=calls.first_lateness / SECOND if steps[:1] == first else None,
        missing_ranks=_missing_ranks(profiles),
    )


class _Calls:
    """The calls of all ranks, by group."""

    def __init__(self, profiles: list[Profile], steps: Array, step_length: float) -> None:
        self._profiles, self._steps = profiles, steps
        self._tolerance = max(_END_SPREAD * step_length, _MIN_END_SPREAD * SECOND)
        self._rows = [np.frombuffer(profile.calls, CALL_ROW) for profile in profiles]
        self._first_starts = list(map(self._first_start, range(len(profiles))))
        self.first_lateness = np.zeros(len(profiles))
        self.senders: dict[_Group, set[int]] = defaultdict(set)
        self._kinds: dict[_Group, dict[int, list[int]]] = defaultdict(lambda: defaultdict(list))
        """By group and row, the kinds of the collectives."""
        hashes = list(map(_hashes_by_digits, profiles))
        unknown = {
            kind.group
            for profile, own in zip(profiles, hashes, strict=True)
            for kind in profile.call_kinds
            if kind.group not in own
        }
        for row, profile in enumerate(profiles):
            for at, kind in enumerate(profile.call_kinds):
                group = _Group(kind.group, None if kind.group in unknown else hashes[row][kind.group])
                if kind.is_p2p:
                    self.senders[group].add(row)
                else:
                    self._kinds[group][row].append(at)

    def _first_start(self, row: int) -> int:
        is_collective = np.array([not kind.is_p2p for kind in self._profiles[row].call_kinds], bool)
        return int(min(self._rows[row]["start"][is_collective[self._rows[row]["kind"]]][:1], default=0))

    def paired_groups(self) -> list[PairedGroup]:
        groups, unpaired = [], 0
        shared = {group: kinds for group, kinds in self._kinds.items() if len(kinds) > 1}
        for group, kinds in shared.items():
            if (lateness := self._lateness(kinds)) is None:
                unpaired += len(kinds)
                continue
            role = self._profiles[min(kinds)].groups.get(group.hash or 0, "")
            name = (
                Fact("slow.named_group", role=role) if role else Fact("slow.group", name=f"{group.digits:03}")
            )
            groups.append(PairedGroup(name, list(kinds), lateness))
        if 2 * unpaired >= sum(map(len, shared.values())) > 0:
            raise UntimedError(Fact("slow.unpaired", file=self._profiles[0].file.path))
        return groups

    def _lateness(self, kinds: dict[int, list[int]]) -> Array | None:
        """`None` if calls with the same number are not the same call."""
        own = [self._rows[row][np.isin(self._rows[row]["kind"], wanted)] for row, wanted in kinds.items()]
        places = paired([calls["number"] for calls in own])
        if 2 * places.shape[1] < median_high(map(len, own)):
            return None
        calls = np.stack([calls[at] for calls, at in zip(own, places, strict=True)])
        ops = (
            np.array([kind.op for kind in self._profiles[row].call_kinds], object)[calls[at]["kind"]]
            for at, row in enumerate(kinds)
        )
        first = next(ops)
        if any((other != first).any() for other in ops):
            return None
        if not self._end_together(calls["end"][:, [op not in _ROOTED for op in first]]):
            return None
        lengths = calls["end"] - calls["start"]
        lateness = lengths.max(axis=0) - lengths
        is_first = calls["start"] == np.array([self._first_starts[row] for row in kinds])[:, None]
        self.first_lateness[list(kinds)] += (lateness * is_first.any(axis=0)).sum(axis=1)
        columns = np.where(
            np.isin(calls["step"], self._steps), np.searchsorted(self._steps, calls["step"]), -1
        )
        return by_step(lateness, columns, len(self._steps))

    def _end_together(self, ends: Array) -> bool:
        if not ends.size:
            return True
        offsets = ends - ends[0]
        spread = np.ptp(offsets - np.median(offsets, axis=1, keepdims=True), axis=0)
        return bool(np.quantile(spread, 0.75) <= self._tolerance)
