"""Tells apart the runs of a program that one tree holds."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field

from gedump.job.ranks import HostDevice, device_of
from gedump.records.where import CLOCK_SKEW_SECONDS, SAME_RUN_SECONDS, Moment, Where

Process = tuple[HostDevice, str | None]
"""A device, and the folder that is named after its start."""


@dataclass
class _Run:
    latest_start: float
    starts: dict[str, float] = field(default_factory=dict)
    """For each host."""
    seats: set[HostDevice] = field(default_factory=set)

    def admits(self, seat: HostDevice, start: float) -> bool:
        if seat.root in self.starts:
            return seat not in self.seats and self.starts[seat.root] - start <= SAME_RUN_SECONDS
        return self.latest_start - start <= CLOCK_SKEW_SECONDS


def process_of(where: Where) -> Process:
    return device_of(where), where.run


def ages_of_runs(events: Iterable[tuple[Where, Moment]]) -> dict[Process, int]:
    """For each process, how many runs came after its own.

    Each process has its own start time, and each host its own clock. So a device's latest process
    goes with the other devices' latest, unless no clock could be that far off.
    """
    starts: dict[Process, float] = {}
    for where, at in events:
        start = (Moment.of_stamp(where.run, "local") if where.run else at).seconds
        starts[process_of(where)] = min(start, starts.get(process_of(where), start))
    runs: list[_Run] = []
    ages = {}
    for process, start in sorted(starts.items(), key=lambda item: -item[1]):
        seat = process[0]
        age = next((age for age, run in enumerate(runs) if run.admits(seat, start)), len(runs))
        if age == len(runs):
            runs.append(_Run(start))
        runs[age].starts.setdefault(seat.root, start)
        runs[age].seats.add(seat)
        ages[process] = age
    return ages
