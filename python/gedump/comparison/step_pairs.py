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

Device: TypeAlias = tuple[str, int | None]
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
    device: Device | None
    """Mine, unless only golden has the device."""
    mine: list[Step] = field(default_factory=list)
    golden: list[Step] = field(default_factory=list)
    earlier: int = 0
    """How many steps both runs had made before it."""


def match_steps(mine: Side, golden: Side, offset: int) -> list[Match]:
    """Step n of mine stands against step n + `offset` of golden."""
    own, others = _by_device(mine), _by_device(golden)
    partners = _partners(list(own), list(others))
    if len(own) != len(others) and not next(iter(own))[1] and any(map(_is_divided, (mine, golden))):
        # The ranks that share a model follow each other.
        devices = list(others)
        partners = {device: devices[at * len(others) // len(own)] for at, device in enumerate(own)}
        others = {device: others[device] for device in partners.values()}
    # Someone who names two folders of files means those two, whatever their steps.
    ignore_steps = mine.is_leaf and golden.is_leaf
    wholes = [
        Match((device[0], partners[device][0]), device, steps, others.get(partners[device], []))
        for device, steps in own.items()
    ]
    for device in partners.values():
        others.pop(device, None)
    wholes += [Match((device[0], device[0]), None, [], steps) for device, steps in others.items()]
    return wholes if ignore_steps else [match for whole in wholes for match in _by_step(whole, offset)]


def _is_divided(side: Side) -> bool:
    return any(tensor.splits for execution in side.store.steps[0] for tensor in execution.tensors())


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


def _by_device(side: Side) -> dict[Device, list[Step]]:
    hosts = {step.where.root: step for step in side.store.steps}
    names = {root: side.host_of(step) for root, step in hosts.items()}
    devices = defaultdict(list)
    for step in side.store.steps:
        devices[names[step.where.root], step.where.device].append(step)
    return dict(sorted(devices.items(), key=lambda item: (natural_key(item[0][0]), item[0][1] or 0)))


def _partners(own: list[Device], others: list[Device]) -> dict[Device, Device]:
    if len(own) == len(others) == 1:
        return {own[0]: others[0]}
    own_hosts, other_hosts = (list(dict.fromkeys(host for host, _ in side)) for side in (own, others))
    renamed = {}
    if len(own_hosts) == len(other_hosts) and not set(own_hosts) & set(other_hosts):
        renamed = dict(zip(own_hosts, other_hosts, strict=True))
    return {(host, device): (renamed.get(host, host), device) for host, device in own}


def _by_step(whole: Match, offset: int) -> list[Match]:
    # Against a side without step folders, the n-th execution overall stands against its n-th.
    if any({step.where.step for step in side} == {None} for side in (whole.mine, whole.golden)):
        return [whole]
    matches: dict[int, Match] = defaultdict(lambda: Match(whole.hosts, whole.device))
    for step in whole.mine:
        matches[step.where.step or 0].mine.append(step)
    for step in whole.golden:
        matches[(step.where.step or 0) - offset].golden.append(step)
    for number, match in matches.items():
        match.earlier = min(number, number + offset)
    # A resumed run lacks the original's first steps, and may end before or after it.
    return [match for _, match in sorted(matches.items()) if not offset or (match.mine and match.golden)]
