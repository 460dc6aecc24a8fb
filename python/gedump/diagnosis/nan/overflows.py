"""The chip's own reports of an overflow, joined with their operators."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence

from gedump.diagnosis.nan.occurrences import Occurrence, Reach
from gedump.formats.names import NO_ID
from gedump.job import clocks
from gedump.job.steps import Step
from gedump.records.base import Overflow
from gedump.records.facts import Fact


def overflows_in(
    step: Step, overflows: Sequence[Overflow], found: Sequence[Occurrence]
) -> Iterator[Occurrence]:
    """`found` is what the step's tensors show. A record is never harmless, since the task has failed."""
    by_task: dict[int | None, list[int]] = defaultdict(list)
    for at, execution in enumerate(step if overflows else ()):
        by_task[execution.task_id].append(at)
    shown: dict[int, Occurrence] = {}
    for item in sorted(found, key=lambda item: item.reach):
        shown.setdefault(item.position, item)
    for overflow in overflows:
        if (position := _operator_of(overflow, step, by_task)) is None:
            yield without_operator(overflow)
            continue
        occurrence = _occurrence(overflow)
        occurrence.record, occurrence.step, occurrence.position = step[position], step, position
        if own := shown.get(position):
            occurrence.reach, occurrence.tensor = min(own.reach, Reach.DIED_OUT), own.tensor
        if own and own.is_mask:
            occurrence.reach = Reach.MASK
            occurrence.facts.append(Fact("nan.overflow_of_mask"))
        yield occurrence


def _occurrence(overflow: Overflow) -> Occurrence:
    facts = [Fact("nan.chip_reports", cause=cause) for cause in overflow.causes]
    return Occurrence(
        kind="overflow_record", record=overflow, linked_by="task_id", overflow=overflow, facts=facts
    )


def without_operator(overflow: Overflow) -> Occurrence:
    occurrence = _occurrence(overflow)
    occurrence.facts.append(
        Fact("nan.no_operator_file", task=overflow.ids["task_id"], stream=overflow.ids["stream_id"])
    )
    return occurrence


def _operator_of(overflow: Overflow, step: Step, by_task: dict[int | None, list[int]]) -> int | None:
    """The ids in the record name the operator. On one path the device uses the debug task's instead."""
    ids = overflow.ids
    context = ids.get("context_id", NO_ID)
    for task, stream in ((ids.get("task_id"), ids.get("stream_id")), overflow.file_ids):
        executions = {position: step[position] for position in by_task.get(task, ())}
        matches = [
            position
            for position, item in executions.items()
            if item.stream_id in (stream, None)
            and (context in (0, NO_ID) or item.context_id in (context, None))
        ]
        if matches:
            return min(matches, key=lambda position: clocks.distance(executions[position].at, overflow.at))
    return None
