"""The profiler's own sums, which the text export and the database both have."""

from __future__ import annotations

import math
import re
from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import numpy as np

from gedump.formats.profiles.tasks import MAX_STEP, TASK_ROW, Label, add_calls
from gedump.records.profiles import NO_STEP, Bandwidth, Profile, StepSplit
from gedump.translation import tr

_LARGE_MEGABYTES = 0.5
"""The time of a smaller transfer is mostly latency."""
_MAX_MICROSECONDS = 2**62 / 1000
_HASH = re.compile(r"\d{1,20}")
_STEP = re.compile(r"(?:step)?(\d{1,10})(?:\.0*)?")
_TRANSPORTS = ("HCCS", "HCCS_SW", "PCIE", "RDMA", "SIO", "UB")
"""LOCAL is a copy on one device, and SDMA a sum of others."""


def group_hash(name: str) -> int:
    high = low = 0
    for character in name:
        high, low = (high * 29 + ord(character)) % 2**32, (low * 131 + ord(character)) % 2**32
    return high << 32 | low


def _nanoseconds(microseconds: Any) -> int:
    if not 0 <= float(microseconds) < _MAX_MICROSECONDS:
        raise ValueError(tr("{microseconds} is no time", microseconds=microseconds))
    return round(float(microseconds) * 1000)


def _step(text: object) -> int:
    found = _STEP.fullmatch(str(text).strip())
    return min(int(found[1]), MAX_STEP) if found else NO_STEP


def _add_group(profile: Profile, text: object) -> None:
    if _HASH.fullmatch(str(text)):
        profile.used_groups.add(int(str(text)))


def add_stated_steps(profile: Profile, rows: Iterable[tuple[Any, ...]]) -> None:
    """Each row has a step, and its computing, waiting and free time in microseconds."""
    splits = (StepSplit(_step(step), *map(_nanoseconds, (*busy, free, free))) for step, *busy, free in rows)
    profile.stated_steps = sorted(splits, key=lambda split: split.number)


def add_stated_calls(profile: Profile, rows: Iterable[tuple[Any, ...]]) -> None:
    """Each row has a step, a name, a group's hash, a start in microseconds and a length in milliseconds."""
    labels: list[Label] = []
    tasks = []
    for step, name, group, start, length in rows:
        if str(name).startswith("hcom"):
            _add_group(profile, group)
            began = _nanoseconds(start)
            tasks.append((len(labels), _step(step), began, began + _nanoseconds(float(length) * 1000)))
            labels.append((str(name), ""))
    if tasks:
        add_calls(profile, labels, np.array(tasks, TASK_ROW))


def add_bandwidths(profile: Profile, rows: Iterable[tuple[Any, ...]]) -> None:
    """Each row has a call's name, a group's hash, a transport, a size in MB and a bandwidth in GB/s."""
    speeds: dict[str, list[float]] = defaultdict(list)
    for name, group, transport, size, speed in rows:
        _add_group(profile, group)
        is_sum = "total" in str(name).lower()
        if transport in _TRANSPORTS and not is_sum and float(size) >= _LARGE_MEGABYTES:
            speeds[transport] += [float(speed)] if 0 < float(speed) < math.inf else []
    profile.bandwidths = [Bandwidth(name, min(own), max(own)) for name, own in sorted(speeds.items()) if own]
