"""The step times in the profiles of one window."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from statistics import median_high

import numpy as np

from gedump.job.parts import grouped
from gedump.job.selection import Selection
from gedump.job.timing.device_calls import DeviceCalls
from gedump.job.timing.step_times import (
    SECOND,
    StepTimes,
    UntimedError,
    connected,
    stages_of,
)
from gedump.records.facts import Fact
from gedump.records.profiles import Profile
from gedump.records.where import Process
from gedump.values.intervals import Array

_WHOLE_KERNELS = 0.9
"""A table of tasks with less than this share of the profiler's own sum was cut or sampled."""
_WHOLE_SPAN = 0.7
"""The ranks keep step with each other, so a profile that is this much shorter than the others was cut."""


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
        by_number = {item.number: (item.compute, item.waiting, item.idle, item.starved) for item in splits}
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
    calls = DeviceCalls(profiles, np.array(steps), float(np.median(splits[..., :3].sum(axis=2))))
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
        starved=splits[..., 3] / SECOND,
        groups=groups,
        pipelines=pipelines,
        stages=stages,
        profiles=profiles,
        first_lateness=calls.first_lateness / SECOND if steps[:1] == first else None,
        missing_ranks=_missing_ranks(profiles),
    )
