"""From the steps of a job to numeric findings, the verdict first."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from gedump.diagnosis.findings import Numeric
from gedump.diagnosis.nan.evidence import (
    add_doubts,
    is_collective,
    is_gradient,
    origin_finding,
    overflow_finding,
)
from gedump.diagnosis.nan.origins import find_origins
from gedump.formats.names import NO_ID
from gedump.job.job import Job
from gedump.job.runs import ages_of_runs, process_of
from gedump.job.steps import Step
from gedump.records.base import Overflow, Unread
from gedump.records.tensor import Tensor
from gedump.records.where import SAME_RUN_SECONDS, Moment, Where, natural_key, seconds_of


@dataclass
class Occurrence:
    """A finding in one step, before repeats are folded."""

    finding: Numeric
    where: Where
    at: Moment
    step: Step | None = None
    position: int | None = None
    is_mask: bool = False
    in_place: bool = False
    tensor: Tensor | None = None
    has_died_out: bool = False
    """Whether its values do not reach the end of their step."""
    is_recovered: bool = False
    """Whether a later step is free of faults."""
    age: int = 0
    """How many runs came after its own."""


def diagnose_numerics(job: Job) -> tuple[list[Numeric], list[Occurrence]]:
    """The findings, and their occurrences in the same order."""
    occurrences = list(_occurrences(job))
    ages = ages_of_runs(
        [(step.where, step.start) for step in job._steps] + [(item.where, item.at) for item in occurrences]
    )
    by_age = defaultdict(list)
    for occurrence in occurrences:
        occurrence.age = ages[process_of(occurrence.where)]
        by_age[occurrence.age].append(occurrence)
    _mark_recoveries(occurrences, job._steps, ages)
    ordered = [occurrence for age in sorted(by_age) for occurrence in _in_order(by_age[age])]
    ordered.sort(key=lambda occurrence: occurrence.finding.benign)
    if ordered and ordered[0].age and ordered[0].at and not ordered[0].finding.benign:
        ordered[0].finding.evidence.append("a later run in this tree shows no numeric fault")
    return _fold(ordered), ordered


def _mark_recoveries(
    occurrences: Sequence[Occurrence], steps: Sequence[Step], ages: Mapping[Any, int]
) -> None:
    """Loss scaling overflows now and then on purpose, and skips that step."""
    faults = [item for item in occurrences if not item.finding.benign]
    faulty = {(item.age, item.where.model, item.where.step) for item in faults if not item.has_died_out}
    last_sound: dict[tuple[int, str | None], int] = {}
    for step in (step for step in steps if step.where.step is not None and step.is_checked):
        run = ages[process_of(step.where)], step.where.model
        if (*run, step.where.step) not in faulty:
            last_sound[run] = max(last_sound.get(run, -1), step.where.step or 0)
    for item in faults:
        sound = last_sound.get((item.age, item.where.model), -1)
        if item.where.step is None or item.where.step >= sound:
            continue
        item.finding.benign = _may_be_of_loss_scaling(item)
        item.is_recovered = item.finding.benign or not item.has_died_out
        if item.is_recovered:
            item.finding.evidence.append(
                f"the job recovered, as it does with loss scaling: step {sound} has no fault"
            )


def _may_be_of_loss_scaling(item: Occurrence) -> bool:
    if not (item.step and item.tensor and is_gradient(item.step[item.position or 0])):
        return False
    return item.finding.kind == "inf" or item.tensor.dtype == "FLOAT16"


def _occurrences(job: Job) -> Iterator[Occurrence]:
    overflows, unread = defaultdict(list), defaultdict(list)
    for overflow in job._of(Overflow):
        overflows[overflow.file.folder.location].append(overflow)
    for record in job._of(Unread):
        if record.may_hold == "operators":
            unread[record.file.folder.location].append(record)
    # Who knows what an archive held after its cut.
    obstacles = [record for record in job._of(Unread) if record.may_hold == "anything"]
    for step in job._steps:
        location = step.folder.location
        around = [item for item in obstacles if f"{step.folder.path}/".startswith(f"{item.file.path}/")]
        found = list(_origins(step, unread[location] + around))
        yield from found
        yield from _overflows(overflows.pop(location, []), step, found)
    for overflow in (item for items in overflows.values() for item in items):
        if not job._selection.filters_operators:
            yield Occurrence(overflow_finding(overflow, None), overflow.where, overflow.at)


def _origins(step: Step, unread: Sequence[Unread]) -> Iterator[Occurrence]:
    origins = find_origins(step)
    # If nothing reaches the end, values that nothing absorbed may have left through another output.
    any_survives = any(origin.reaches_the_end and not origin.is_mask for origin in origins)
    for origin in origins:
        finding = origin_finding(origin, step)
        if not finding.benign:
            add_doubts(finding, origin, step, unread)
        at = step[origin.position].at
        has_died_out = not origin.reaches_the_end if any_survives else origin.absorbed_at is not None
        yield Occurrence(
            finding,
            step.where,
            at,
            step,
            origin.position,
            origin.is_mask,
            origin.in_place,
            origin.tensor,
            has_died_out,
        )


def _overflows(
    overflows: Sequence[Overflow], step: Step, found: Sequence[Occurrence]
) -> Iterator[Occurrence]:
    if not overflows:
        return
    by_task: dict[int | None, list[int]] = defaultdict(list)
    for position, run in enumerate(step):
        by_task[run.task_id].append(position)
    masks = {item.position for item in found} - {item.position for item in found if not item.is_mask}
    died_out = {item.position for item in found} - {item.position for item in found if not item.has_died_out}
    for overflow in overflows:
        at = _operator_of(overflow, step, by_task)
        operator = None if at is None else step[at]
        finding = overflow_finding(overflow, operator)
        if at in masks:
            finding.evidence.append("the operator's infinite values look like a mask")
        occurrence = Occurrence(finding, step.where, (operator or overflow).at, step, at, at in masks)
        occurrence.has_died_out = at in died_out
        yield occurrence


def _operator_of(overflow: Overflow, step: Step, by_task: dict[int | None, list[int]]) -> int | None:
    """The ids in the record name the operator. On one path the device uses the debug task's instead."""
    ids = overflow.ids
    context = ids.get("context_id", NO_ID)
    for task, stream in ((ids.get("task_id"), ids.get("stream_id")), overflow.file_ids):
        runs = {position: step[position] for position in by_task.get(task, ())}
        matches = [
            position
            for position, run in runs.items()
            if run.stream_id in (stream, None)
            and (context in (0, NO_ID) or run.context_id in (context, None))
        ]
        if matches:
            return min(matches, key=lambda position: abs(runs[position].at.micros - overflow.at.micros))
    return None


def _in_order(occurrences: list[Occurrence]) -> list[Occurrence]:
    """Of one run. Hosts' clocks differ, so the place in the program decides wherever it can."""
    places = _places_in_program(occurrences)

    def order(index: int) -> tuple[object, ...]:
        item = occurrences[index]
        finding = item.finding
        # An operator has its inputs first, then the chip reports on it, and then it has its outputs.
        was_given = finding.source == "outside" and not item.in_place
        turn = 0 if was_given else 1 if finding.kind == "overflow_record" else 2
        place = (finding.step or 0, places[index]) if places else ()
        is_received = (
            finding.source == "unknown" and item.step and is_collective(item.step[item.position or 0])
        )
        weight = item.is_mask, item.has_died_out, item.is_recovered, finding.step or 0, bool(is_received)
        return finding.benign, weight, place, finding.source == "unknown", item.at.micros, turn

    ordered = [occurrences[index] for index in sorted(range(len(occurrences)), key=order)]
    first = ordered[0].finding
    others = (item.finding for item in ordered if item.where.root != ordered[0].where.root)
    other = next(
        (item for item in others if item.op_name != first.op_name and item.source == "operator"), None
    )
    if other and not other.benign and not places and first.source == "operator" and first.time:
        first.source = "unknown"
        first.evidence.append(f"only host clocks show that it ran before {other.op_name} on {other.host}")
    if (
        other
        and first.time
        and other.time
        and abs(seconds_of(first.time) - seconds_of(other.time)) > SAME_RUN_SECONDS
    ):
        first.evidence.append(
            f"{first.host} and {other.host} differ by hours, but are assumed to be in one run"
        )
    return ordered


def _places_in_program(occurrences: Sequence[Occurrence]) -> list[int] | None:
    """Each operator's position in the longest of the steps; `None` if that lacks any of them."""
    steps: dict[Step, set[int]] = defaultdict(set)
    for item in occurrences:
        if item.step is None or item.position is None or item.where.device is None:
            return None
        steps[item.step].add(item.position)
    if len(steps) == 1:
        return [item.position or 0 for item in occurrences]
    keys = {
        (step, at): key
        for step, wanted in steps.items()
        for at, key in _executions(step, max(wanted))
        if at in wanted
    }
    longest, needed = max(steps, key=len), set(keys.values())
    positions = {key: at for at, key in _executions(longest, len(longest) - 1) if key in needed}
    if len(positions) < len(needed):
        return None
    return [
        positions[keys[item.step, item.position]]
        for item in occurrences
        if item.step and item.position is not None
    ]


def _executions(step: Step, last: int) -> Iterator[tuple[int, tuple[str, int]]]:
    """Each position up to `last`, with its operator's name and how often that has run."""
    seen: Counter[str] = Counter()
    for position in range(last + 1):
        name = step[position].op_name
        seen[name] += 1
        yield position, (name, seen[name])


def _fold(occurrences: Sequence[Occurrence]) -> list[Numeric]:
    """The earliest of each finding in a run stands for its repeats."""
    folded: dict[tuple[object, ...], Numeric] = {}
    for occurrence in occurrences:
        finding = occurrence.finding
        what = finding.kind, finding.benign, finding.source == "outside"
        first = folded.setdefault(
            (occurrence.age, *what, finding.model, finding.op_name or finding.file), finding
        )
        if first is not finding:
            first.repeats += 1
            first.hosts += finding.hosts
            first.first_ranks += finding.first_ranks if finding.step == first.step else []
            first.devices += finding.devices
            first.steps += finding.steps
    for finding in folded.values():
        finding.devices, finding.steps = sorted(set(finding.devices)), sorted(set(finding.steps))
        finding.first_ranks = sorted(set(finding.first_ranks))
        finding.hosts = sorted(set(finding.hosts), key=natural_key)
    return list(folded.values())
