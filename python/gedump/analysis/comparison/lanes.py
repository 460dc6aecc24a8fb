"""Decides which device and step of one side stands against which of the other."""

from __future__ import annotations

import os
from collections import defaultdict
from dataclasses import dataclass, field
from typing import TypeAlias

from gedump.analysis.comparison.sides import Execution, Side, host_of
from gedump.analysis.wording import listed
from gedump.formats.names import Place, natural_key
from gedump.formats.tree import Problem

_Device: TypeAlias = tuple[str, int | None]
"""A host and a device on it."""


@dataclass
class Placed:
    execution: Execution
    place: Place
    host: str


@dataclass
class LanePair:
    """What both sides ran on one device in one step, in order. Either list may be empty."""

    mine: list[Placed] = field(default_factory=list)
    golden: list[Placed] = field(default_factory=list)


def pair_lanes(mine: Side, golden: Side, problems: list[Problem]) -> list[LanePair]:
    own, others = _by_device(mine), _by_device(golden)
    partners = _partners(sorted(own, key=_device_order), sorted(others, key=_device_order))
    # Someone who names two folders of files means those two, whatever their steps.
    are_leaves = all(_is_leaf(side) for side in (mine, golden))
    lanes = []
    for device in sorted(own, key=_device_order):
        partner = others.pop(partners[device], []) if device in partners else []
        lanes += _by_step(own[device], partner, are_leaves)
    for device in sorted(others, key=_device_order):
        lanes += _by_step([], others[device], are_leaves)
    runs = _most_runs(mine, golden), _most_runs(golden, mine)
    if min(runs) and runs[0] != runs[1]:
        crowded = mine if runs[0] > runs[1] else golden
        message = f"holds {max(runs)} runs, and the earliest were compared; name the folder of one run"
        problems.append(Problem(crowded.root, message))
    return lanes


def contents(side: Side) -> str:
    """Such as "devices 0-7, step 5", for someone who wonders why nothing paired."""
    devices = {place.device for place in side.places.values() if place.device is not None}
    steps = {place.step for place in side.places.values() if place.step is not None}
    levels = [listed(noun, numbers) for noun, numbers in (("device", devices), ("step", steps)) if numbers]
    return ", ".join([*levels, f"operators such as {side.executions[0].op_name}"])


def _is_leaf(side: Side) -> bool:
    return os.path.isfile(side.root) or list(side.places) == [side.root]


def _most_runs(side: Side, other: Side) -> int:
    """Runs into one dump path differ in their top folder, and maybe in a model name that pairs nothing."""
    other_models = {place.model for place in other.places.values()}
    runs = defaultdict(set)
    for folder, place in side.places.items():
        model = place.model if place.model in other_models else None
        top = os.path.relpath(folder, place.root or "/").split(os.sep)[0]
        runs[place.root, place.device, model, place.step].add(top)
    return max(map(len, runs.values()), default=0)


def _by_device(side: Side) -> dict[_Device, list[Placed]]:
    hosts = {folder: host_of(side, place) for folder, place in side.places.items()}
    devices = defaultdict(list)
    for execution in side.executions:
        place, host = side.places[execution.folder], hosts[execution.folder]
        devices[host, place.device].append(Placed(execution, place, host))
    return devices


def _device_order(device: _Device) -> tuple[object, ...]:
    return natural_key(device[0]), device[1] or 0


def _partners(own: list[_Device], others: list[_Device]) -> dict[_Device, _Device]:
    if len(own) == len(others) == 1:
        return {own[0]: others[0]}
    own_hosts, other_hosts = (list(dict.fromkeys(host for host, _ in side)) for side in (own, others))
    renamed = {}
    if len(own_hosts) == len(other_hosts) and not set(own_hosts) & set(other_hosts):
        renamed = dict(zip(own_hosts, other_hosts, strict=True))
    return {(host, device): (renamed.get(host, host), device) for host, device in own}


def _by_step(mine: list[Placed], golden: list[Placed], ignore_steps: bool) -> list[LanePair]:
    # Against a side without step folders, the n-th execution overall stands against its n-th.
    if ignore_steps or any(side and all(item.place.step is None for item in side) for side in (mine, golden)):
        return [LanePair(mine, golden)]
    lanes: dict[int, LanePair] = defaultdict(LanePair)
    for item in mine:
        lanes[item.place.step or 0].mine.append(item)
    for item in golden:
        lanes[item.place.step or 0].golden.append(item)
    return [lanes[step] for step in sorted(lanes)]
