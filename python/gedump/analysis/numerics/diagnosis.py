"""From the summaries of operators to numeric findings, the verdict first."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from gedump.analysis.findings import Numeric
from gedump.analysis.numerics.evidence import origin_finding, overflow_finding
from gedump.analysis.numerics.lanes import Lane
from gedump.analysis.numerics.origins import find_origins
from gedump.analysis.numerics.summary import Overflow, Run
from gedump.formats.names import NO_ID, Place


@dataclass
class Event:
    """A finding in one lane, before repeats are folded."""

    finding: Numeric
    lane: Lane
    position: int | None
    time: int
    is_mask: bool = False
    in_place: bool = False


def find_events(
    lanes: Sequence[Lane], overflows: Sequence[Overflow], places: dict[str, Place]
) -> list[Event]:
    by_folder = defaultdict(list)
    for overflow in overflows:
        by_folder[overflow.folder].append(overflow)
    bare = [
        Lane(folder, places[folder], [])
        for folder in sorted(by_folder.keys() - {lane.folder for lane in lanes})
    ]
    events = []
    for lane in (*lanes, *bare):
        found = [
            Event(
                origin_finding(origin, lane),
                lane,
                origin.position,
                lane.runs[origin.position].time,
                origin.is_mask,
                origin.in_place,
            )
            for origin in find_origins(lane.runs)
        ]
        events += found + _overflow_events(by_folder[lane.folder], lane, found)
    return events


def _overflow_events(overflows: Sequence[Overflow], lane: Lane, found: Sequence[Event]) -> list[Event]:
    by_task: dict[int | None, list[int]] = defaultdict(list)
    for position, run in enumerate(lane.runs if overflows else ()):
        by_task[run.name.task_id].append(position)
    real = {event.position for event in found if not event.is_mask}
    masks = {event.position for event in found} - real
    events = []
    for overflow in overflows:
        at = _operator_of(overflow, lane.runs, by_task)
        operator = None if at is None else lane.runs[at]
        finding = overflow_finding(overflow, lane, operator)
        if at in masks:
            finding.evidence.append("the operator's infinite values look like a mask")
        events.append(
            Event(finding, lane, at, operator.time if operator else overflow.name.time, at in masks)
        )
    return events


def _operator_of(overflow: Overflow, runs: Sequence[Run], by_task: dict[int | None, list[int]]) -> int | None:
    """The ids in the record name the operator. On one path the device uses the debug task's instead."""
    ids = overflow.record.reporter.fields if overflow.record.reporter else {}
    context = ids.get("context_id", NO_ID)
    own = overflow.name
    for task, stream in ((ids.get("task_id"), ids.get("stream_id")), (own.task_id, own.stream_id)):
        matches = [
            position
            for position in by_task.get(task, ())
            if runs[position].name.stream_id in (stream, None)
            and (context in (0, NO_ID) or runs[position].name.context_id in (context, None))
        ]
        if matches:
            return min(matches, key=lambda position: abs(runs[position].time - own.time))
    return None


def fold_events(events: Sequence[Event]) -> list[Numeric]:
    """The earliest of each finding stands for its repeats."""
    by_position = _share_a_program(events)

    def order(event: Event) -> tuple[object, ...]:
        finding = event.finding
        moment = (finding.step or 0, event.position) if by_position else ()
        # Of one operator's findings: what it was given, what the chip says, what it wrote.
        was_given = finding.source == "outside" and not event.in_place
        turn = 0 if was_given else 1 if finding.kind == "overflow_record" else 2
        return finding.benign, event.is_mask, moment, event.time, turn

    folded: dict[tuple[object, ...], Numeric] = {}
    for event in sorted(events, key=order):
        finding = event.finding
        key = finding.kind, finding.benign, finding.source, finding.model, finding.op_name or finding.file
        first = folded.setdefault(key, finding)
        if first is not finding:
            first.repeats += 1
            first.devices += finding.devices
            first.steps += finding.steps
    for finding in folded.values():
        finding.devices, finding.steps = sorted(set(finding.devices)), sorted(set(finding.steps))
    return list(folded.values())


def _share_a_program(events: Sequence[Event]) -> bool:
    """Devices that run the same operators are compared by position, since hosts' clocks differ."""
    if any(event.position is None or event.lane.place.device is None for event in events):
        return False
    lanes = {event.lane.folder: event.lane for event in events}.values()
    longest = max((lane.runs for lane in lanes), key=len, default=[])
    return all(
        run.op_name == other.op_name for lane in lanes for run, other in zip(lane.runs, longest, strict=False)
    )
