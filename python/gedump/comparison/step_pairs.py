"""Decides which device and step of one side stands against which of the other."""

from __future__ import annotations

import os
from collections import defaultdict
from dataclasses import dataclass, field
from typing import NamedTuple, TypeAlias

from gedump.job.job import Job
from gedump.job.steps import Step
from gedump.records.base import Problem
from gedump.records.where import natural_key
from gedump.storage.file import Folder
from gedump.wording import listed

_Device: TypeAlias = tuple[str, int | None]
"""A host and a device on it."""


class Side(NamedTuple):
    root: str
    job: Job

    def host_of(self, step: Step) -> str:
        """The folders between the side's root and CANN's tree."""
        top = Folder.at(self.root).location
        if not os.path.isdir(self.root):
            # The folder that an archive unpacks into.
            top = os.path.commonpath([item.folder.location for item in self.job._steps])
        return step.where.root.removeprefix(f"{top}/") if step.where.root.startswith(f"{top}/") else ""

    @property
    def is_leaf(self) -> bool:
        """Whether it is one file, or one folder of files."""
        return all(step.folder.path in (self.root, os.path.dirname(self.root)) for step in self.job._steps)


@dataclass
class Match:
    """What both sides ran on one device in one step. Either list may be empty."""

    hosts: tuple[str, str]
    device: _Device | None
    """Mine, unless only golden has the device."""
    mine: list[Step] = field(default_factory=list)
    golden: list[Step] = field(default_factory=list)


def match_steps(mine: Side, golden: Side) -> list[Match]:
    own, others = _by_device(mine), _by_device(golden)
    partners = _partners(list(own), list(others))
    # Someone who names two folders of files means those two, whatever their steps.
    ignore_steps = mine.is_leaf and golden.is_leaf
    matches = []
    for device, steps in own.items():
        partner = others.pop(partners[device], [])
        whole = Match((device[0], partners[device][0]), device, steps, partner)
        matches += _by_step(whole, ignore_steps)
    for device, steps in others.items():
        matches += _by_step(Match((device[0], device[0]), None, [], steps), ignore_steps)
    return matches


def surplus_runs(mine: Side, golden: Side) -> list[Problem]:
    runs = _most_runs(mine, golden), _most_runs(golden, mine)
    if runs[0] == runs[1]:
        return []
    message = f"holds {max(runs)} runs, and the earliest were compared; name the folder of one run"
    return [Problem(mine.root if runs[0] > runs[1] else golden.root, message)]


def contents(side: Side) -> str:
    """Such as "devices 0-7, step 5", for someone who wonders why nothing paired."""
    wheres = [step.where for step in side.job._steps]
    devices = {where.device for where in wheres if where.device is not None}
    steps = {where.step for where in wheres if where.step is not None}
    found = [listed(noun, numbers) for noun, numbers in (("device", devices), ("step", steps)) if numbers]
    return ", ".join([*found, f"operators such as {side.job._steps[0][0].op_name}"])


def _most_runs(side: Side, other: Side) -> int:
    """Runs into one dump path differ in their top folder, and maybe in a model name that pairs nothing."""
    other_models = {step.where.model for step in other.job._steps}
    runs = defaultdict(set)
    for step in side.job._steps:
        where = step.where
        model = where.model if where.model in other_models else None
        top = step.folder.location.removeprefix(where.root).lstrip("/").partition("/")[0]
        runs[where.root, where.device, model, where.step].add(top)
    return max(map(len, runs.values()))


def _by_device(side: Side) -> dict[_Device, list[Step]]:
    hosts = {step.where.root: step for step in side.job._steps}
    names = {root: side.host_of(step) for root, step in hosts.items()}
    devices = defaultdict(list)
    for step in side.job._steps:
        devices[names[step.where.root], step.where.device].append(step)
    return dict(sorted(devices.items(), key=lambda item: (natural_key(item[0][0]), item[0][1] or 0)))


def _partners(own: list[_Device], others: list[_Device]) -> dict[_Device, _Device]:
    if len(own) == len(others) == 1:
        return {own[0]: others[0]}
    own_hosts, other_hosts = (list(dict.fromkeys(host for host, _ in side)) for side in (own, others))
    renamed = {}
    if len(own_hosts) == len(other_hosts) and not set(own_hosts) & set(other_hosts):
        renamed = dict(zip(own_hosts, other_hosts, strict=True))
    return {(host, device): (renamed.get(host, host), device) for host, device in own}


def _by_step(whole: Match, ignore_steps: bool) -> list[Match]:
    # Against a side without step folders, the n-th execution overall stands against its n-th.
    sides = whole.mine, whole.golden
    if ignore_steps or any(side and all(step.where.step is None for step in side) for side in sides):
        return [whole]
    matches: dict[int, Match] = defaultdict(lambda: Match(whole.hosts, whole.device))
    for step in whole.mine:
        matches[step.where.step or 0].mine.append(step)
    for step in whole.golden:
        matches[step.where.step or 0].golden.append(step)
    return [matches[number] for number in sorted(matches)]
