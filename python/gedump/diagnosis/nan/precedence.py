"""Puts the occurrences of one run in order: by how far they reach, then by their place in the program."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from gedump.diagnosis.nan.occurrences import Occurrence, Reach
from gedump.job import clocks
from gedump.job.steps import Step
from gedump.records.facts import Fact


class _Place(NamedTuple):
    step: int
    is_received: bool
    position: int
    time: int
    """Hosts' clocks differ, so it decides only where the program does not."""
    turn: int


def in_order(occurrences: list[Occurrence]) -> list[Occurrence]:
    positions = _positions_in_program(occurrences)

    def place(item: Occurrence) -> _Place:
        record = item.record
        return _Place(
            record.where.step or 0,
            item.is_received,
            positions.get(item, 0),
            clocks.order(record.at),
            _turn(item),
        )

    ordered = sorted(occurrences, key=lambda item: (item.reach, place(item)))
    if ordered:
        _doubt_clocks(ordered, is_by_program=bool(positions))
    return ordered


def _turn(item: Occurrence) -> int:
    """An operator has its inputs first, then the chip reports on it, and then it has its outputs."""
    if item.source == "outside":
        return 0
    return 1 if item.overflow else 2


def _doubt_clocks(ordered: list[Occurrence], *, is_by_program: bool) -> None:
    """No operator is blamed if only the clocks of two hosts put it first."""
    first, where = ordered[0], ordered[0].record.where
    rivals = (item for item in ordered if item.source == "operator" and item.op_name != first.op_name)
    other = next((item for item in rivals if item.record.where.root != where.root), None)
    if not other or not first.record.at:
        return
    host = other.record.where.host
    if not is_by_program and first.source == "operator" and other.reach is not Reach.HARMLESS:
        first.source = "unknown"
        first.facts.append(Fact("nan.only_clocks", operator=other.op_name, host=host))
    if clocks.distance(first.record.at, other.record.at) > clocks.SAME_RUN_SECONDS:
        first.facts.append(Fact("nan.hours_apart", host=where.host, other=host))


def _positions_in_program(occurrences: Sequence[Occurrence]) -> dict[Occurrence, int]:
    """Each operator's position in the longest of the steps. Empty if that lacks any of them."""
    by_step: dict[Step, list[Occurrence]] = defaultdict(list)
    for item in occurrences:
        if item.step is None or item.step.where.device is None:
            return {}
        by_step[item.step].append(item)
    if len(by_step) <= 1:
        return {item: item.position for item in occurrences}
    longest = max(by_step, key=len)
    program = {key: position for position, key in enumerate(_numbered(longest, len(longest)))}
    positions = {}
    for step, own in by_step.items():
        keys = list(_numbered(step, max(item.position for item in own) + 1))
        for item in own:
            if keys[item.position] not in program:
                return {}
            positions[item] = program[keys[item.position]]
    return positions


def _numbered(step: Step, count: int) -> Iterator[tuple[str, int]]:
    """Its first operators, each with how often it has run."""
    seen: Counter[str] = Counter()
    for position in range(count):
        name = step[position].op_name
        seen[name] += 1
        yield name, seen[name]
