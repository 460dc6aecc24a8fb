"""Decides which device and step of one side stands against which of the other."""

from __future__ import annotations

import os
from collections import defaultdict
from dataclasses import dataclass, field
from typing import NamedTuple, TypeAlias

from gedump.job.parts import most_starts
from gedump.job.steps import Step
from gedump.job.store import Store
from gedump.records.facts import Fact
from gedump.records.where import natural_key
from gedump.storage.file import Folder

_Device: TypeAlias = tuple[str, int | None]
"""A host and a device on it."""


class Side(NamedTuple):
    root: str
    store: Store

    def host_of(self, step: Step) -> str:
        """The folders between the side's root and CANN's tree."""
        top = Folder.at(self.root).location
        if not os.path.isdir(self.root):
            # The folder that an archive unpacks into.
            top = os.path.commonpath([item.folder.location for item in self.store.steps])
        return step.where.root.removeprefix(f"{top}/") if step.where.root.startswith(f"{top}/") else ""

    @property
    def is_leaf(self) -> bool:
        """Whether it is one file, or one folder of files."""
        return all(step.folder.path in (self.root, os.path.dirname(self.root)) for step in self.store.steps)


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


def surplus_runs(mine: Side, golden: Side) -> list[Fact]:
    own, others = (
        most_starts(side.store.steps, {step.where.model for step in other.store.steps})
        for side, other in ((mine, golden), (golden, mine))
    )
    root = mine.root if own > others else golden.root
    return [] if own == others else [Fact("compare.surplus_runs", file=root, count=max(own, others))]


def contents(side: Side) -> list[Fact]:
    """For someone who wonders why nothing paired."""
    wheres, facts = [step.where for step in side.store.steps], []
    if devices := {where.device for where in wheres if where.device is not None}:
        facts.append(Fact("compare.devices", numbers=devices))
    if steps := {where.step for where in wheres if where.step is not None}:
        facts.append(Fact("compare.steps", numbers=steps))
    return [*facts, Fact("compare.operators", example=side.store.steps[0][0].op_name)]


def _by_device(side: Side) -> dict[_Device, list[Step]]:
    hosts = {step.where.root: step for step in side.store.steps}
    names = {root: side.host_of(step) for root, step in hosts.items()}
    devices = defaultdict(list)
    for step in side.store.steps:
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
