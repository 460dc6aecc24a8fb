"""Pairs the collectives in the profiles of one window.

The members of a group end a collective together, so the one with the shortest call came last. That needs no
common clock.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from statistics import median_high
from typing import NamedTuple

import numpy as np

from gedump.job.timing.step_times import SECOND, PairedGroup, UntimedError, by_step, paired
from gedump.records.facts import Fact
from gedump.records.profiles import CALL_ROW, CallKind, Profile
from gedump.values.intervals import Array

_END_SPREAD = 0.02
"""Of a step. The ends of paired calls differ by no more, apart from a steady offset between the clocks."""
_MIN_END_SPREAD = 1e-3
_MAX_NAMESAKES = 8
_ROOTED = ("broadcast", "reduce", "scatter", "gather")
"""Their members need not end together."""


class _Name(NamedTuple):
    """Three digits collide in a large job, so several groups have one name if their hashes are not known."""

    digits: int
    hash: int | None


class _Member(NamedTuple):
    row: int
    calls: Array
    """In the order of their numbers."""
    ops: Array


def _hashes(profile: Profile, kind: CallKind) -> list[int]:
    """Those that the kind's group may have."""
    used = [key for key in profile.used_groups if key % 1000 == kind.group]
    return used or [key for key in profile.roles if key % 1000 == kind.group]


class DeviceCalls:
    def __init__(self, profiles: list[Profile], steps: Array, step_length: float) -> None:
        self._profiles, self._steps = profiles, steps
        self._tolerance = max(_END_SPREAD * step_length, _MIN_END_SPREAD * SECOND)
        self._rows = [np.frombuffer(profile.calls, CALL_ROW) for profile in profiles]
        self._first_starts = list(map(self._first_start, range(len(profiles))))
        self.first_lateness = np.zeros(len(profiles))
        self.senders: dict[_Name, set[int]] = defaultdict(set)
        self._kinds: dict[_Name, dict[int, list[int]]] = defaultdict(lambda: defaultdict(list))
        """By name and row, the kinds of the collectives."""
        kinds = [
            (row, at, kind, _hashes(profile, kind))
            for row, profile in enumerate(profiles)
            for at, kind in enumerate(profile.call_kinds)
        ]
        unknown = {kind.group for _, _, kind, hashes in kinds if not hashes}
        for row, at, kind, hashes in kinds:
            for key in [None] if kind.group in unknown else hashes[:_MAX_NAMESAKES]:
                if kind.is_p2p:
                    self.senders[_Name(kind.group, key)].add(row)
                else:
                    self._kinds[_Name(kind.group, key)][row].append(at)

    def _first_start(self, row: int) -> int:
        is_collective = np.array([not kind.is_p2p for kind in self._profiles[row].call_kinds], bool)
        return int(min(self._rows[row]["start"][is_collective[self._rows[row]["kind"]]][:1], default=0))

    def paired_groups(self) -> list[PairedGroup]:
        shared = {name: kinds for name, kinds in self._kinds.items() if len(kinds) > 1}
        groups = [
            self._paired(name, members)
            for name, kinds in shared.items()
            for members in self._groups_among([self._member(*item) for item in kinds.items()])
        ]
        if shared and 2 * sum(len(group.members) for group in groups) <= sum(map(len, shared.values())):
            raise UntimedError(Fact("slow.unpaired", file=self._profiles[0].file.path))
        return groups

    def _member(self, row: int, kinds: list[int]) -> _Member:
        calls = self._rows[row][np.isin(self._rows[row]["kind"], kinds)]
        calls = calls[np.unique(calls["number"], return_index=True)[1]]
        ops = np.array([kind.op for kind in self._profiles[row].call_kinds], object)
        return _Member(row, calls, ops[calls["kind"]])

    def _groups_among(self, members: list[_Member]) -> Iterator[list[_Member]]:
        """Those whose calls of the same number are the same call."""
        for _ in range(_MAX_NAMESAKES):
            if len(members) < 2:
                return
            usual = median_high(len(member.calls) for member in members)
            first = next(member for member in members if len(member.calls) == usual)
            rows = {member.row for member in members if member is first or self._agree(first, member)}
            if len(rows) > 1:
                yield [member for member in members if member.row in rows]
            members = [member for member in members if member.row not in rows]

    def _agree(self, one: _Member, other: _Member) -> bool:
        _, own, theirs = np.intersect1d(one.calls["number"], other.calls["number"], True, True)
        if 2 * len(own) <= max(len(one.calls), len(other.calls)) or (one.ops[own] != other.ops[theirs]).any():
            return False
        is_joint = ~np.isin(one.ops[own], _ROOTED)
        offsets = (other.calls["end"][theirs] - one.calls["end"][own])[is_joint]
        return not len(offsets) or np.mean(np.abs(offsets - np.median(offsets)) <= self._tolerance) >= 0.75

    def _paired(self, name: _Name, members: list[_Member]) -> PairedGroup:
        rows = [member.row for member in members]
        places = paired([member.calls["number"] for member in members])
        calls = np.stack([member.calls[at] for member, at in zip(members, places, strict=True)])
        lengths = calls["end"] - calls["start"]
        lateness = lengths.max(axis=0) - lengths
        is_first = calls["start"] == np.array([self._first_starts[row] for row in rows])[:, None]
        self.first_lateness[rows] += (lateness * is_first.any(axis=0)).sum(axis=1)
        columns = np.where(
            np.isin(calls["step"], self._steps), np.searchsorted(self._steps, calls["step"]), -1
        )
        role = self._profiles[rows[0]].roles.get(name.hash or 0)
        told = Fact("slow.named_group", role=role) if role else Fact("slow.group", name=f"{name.digits:03}")
        return PairedGroup(told, rows, by_step(lateness, columns, len(self._steps)))
