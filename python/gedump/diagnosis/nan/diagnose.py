"""From the steps of a run to findings, the culprit first."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence

from gedump.diagnosis.finding import Finding, Level
from gedump.diagnosis.nan.details import Repeats
from gedump.diagnosis.nan.occurrences import Occurrence, Reach, occurrences_in
from gedump.diagnosis.nan.overflows import overflows_in, without_operator
from gedump.diagnosis.nan.precedence import in_order
from gedump.diagnosis.nan.received import without_received
from gedump.diagnosis.nan.unchecked import unchecked_tensors
from gedump.job.parts import grouped
from gedump.job.runs import Run
from gedump.job.steps import Step
from gedump.records.base import Overflow, Unread
from gedump.records.facts import Fact
from gedump.records.history import History
from gedump.records.where import Process


def bad_values(run: Run) -> Iterator[Finding]:
    occurrences = list(_occurrences(run))
    _mark_recoveries(occurrences, run.of(Step))
    _mark_skipped_updates(occurrences)
    _mark_scaled_steps(occurrences, run.of(History))
    for alike in grouped(in_order(without_received(occurrences)), _likeness):
        yield _finding(Repeats(alike))
    yield from unchecked_tensors(run.of(Step))


def _likeness(item: Occurrence) -> tuple[object, ...]:
    what = item.kind, item.reach is Reach.HARMLESS, item.source == "outside", item.is_received
    return *what, item.record.where.model, item.op_name or item.record.file


def _occurrences(run: Run) -> Iterator[Occurrence]:
    overflows, unread = defaultdict(list), defaultdict(list)
    for overflow in run.of(Overflow):
        overflows[overflow.file.folder.location].append(overflow)
    for record in run.of(Unread):
        unread[record.may_hold, record.file.folder.location].append(record)
    # Who knows what an archive held after its cut.
    obstacles = [record for record in run.of(Unread) if record.may_hold == "anything"]
    for step in run.of(Step):
        location = step.folder.location
        around = [item for item in obstacles if f"{step.folder.path}/".startswith(f"{item.file.path}/")]
        found = list(occurrences_in(step, unread["operators", location] + around))
        yield from found
        yield from overflows_in(step, overflows.pop(location, []), found)
    if not run.store.selection.filters_operators:
        yield from (without_operator(overflow) for own in overflows.values() for overflow in own)


def _mark_recoveries(occurrences: Sequence[Occurrence], steps: Sequence[Step]) -> None:
    """A fault that a later step is free of did not last."""
    wheres = (item.record.where for item in occurrences if item.reach in (Reach.END_OF_STEP, Reach.MASK))
    faulty = {(where.model, where.step) for where in wheres}
    last_sound: dict[str | None, int] = defaultdict(lambda: -1)
    for where in (step.where for step in steps if step.is_checked):
        if where.step is not None and (where.model, where.step) not in faulty:
            last_sound[where.model] = max(last_sound[where.model], where.step)
    for item in occurrences:
        where = item.record.where
        if where.step is not None and where.step < last_sound[where.model]:
            _mark_recovered(item, last_sound[where.model])


def _mark_recovered(item: Occurrence, sound_step: int) -> None:
    if item.reach is not Reach.HARMLESS and _is_of_loss_scaling(item):
        item.reach = Reach.HARMLESS
        item.facts.append(Fact("nan.loss_scaling", step=sound_step))
    elif item.reach is Reach.END_OF_STEP:
        item.reach = Reach.RECOVERED
        item.facts.append(Fact("nan.recovered", step=sound_step))


def _mark_skipped_updates(occurrences: Sequence[Occurrence]) -> None:
    """A step goes on while the scaler skips its update. A NaN in the loss makes it skip for ever."""
    spoiled = {item.step for item in occurrences if item.spoils_the_loss}
    for item in occurrences:
        if item.step in spoiled and _is_of_loss_scaling(item):
            item.reach = Reach.HARMLESS


def _mark_scaled_steps(occurrences: Sequence[Occurrence], histories: Sequence[History]) -> None:
    """A history shows the scaler at work, also where no later step has its modules recorded."""
    overflows = [
        item for item in occurrences if item.reach is not Reach.HARMLESS and _is_of_loss_scaling(item)
    ]
    if overflows and (step := max(map(_last_step_of_sound_scaling, histories), default=-1)) >= 0:
        for item in (item for item in overflows if (item.record.where.step or 0) <= step):
            item.reach = Reach.HARMLESS
            item.facts.append(Fact("nan.scaled"))


def _last_step_of_sound_scaling(history: History) -> int:
    """A job may end in an overflow or two. A scale that keeps falling shows a fault."""
    scales, norms = history.series("loss_scale"), history.series("grad_norm")
    if not scales or not norms:
        return -1
    sound = max((item.step or 0 for item in norms.readings if math.isfinite(item.value)), default=-1)
    then = [item.value for item in scales.readings if (item.step or 0) <= sound]
    last = scales.readings[-1]
    return (last.step or 0) if then and 2 * last.value >= then[-1] else sound


def _is_of_loss_scaling(item: Occurrence) -> bool:
    """It overflows gradients on purpose, and skips that step. In float16, NaN follows at once."""
    if not (item.is_gradient and item.tensor):
        return False
    return item.kind == "inf" or item.tensor.dtype == "FLOAT16"


def _finding(repeats: Repeats) -> Finding:
    first = repeats.occurrences[0]
    record, where = first.record, first.record.where
    finding = Finding(
        rule=first.reach.name.lower(),
        cause=first.kind,
        level=Level.HARMLESS if first.reach is Reach.HARMLESS else Level.BAD_VALUE,
        facts=first.facts,
        at=record.at,
        file=record.file.path,
        details=repeats,
        step=where.step,
        comes_from_the_loss=first.is_gradient and first.source == "outside",
    )
    ranks = [Process(rank=rank) for rank in repeats.first_ranks]
    devices = {item.record.where.device for item in repeats.occurrences}
    if first.source == "operator" or first.is_weight:
        finding.certainty, finding.operator = "inferred" if first.is_guessed else "shown", first.op_name
        # A folder that is named after a rank does not tell the device.
        device = where.device if record.at or where.rank is None else None
        finding.culprits = [Process(rank=where.rank, host=where.host, device=device), *ranks]
    elif first.source == "outside" and len(ranks) == 1 and (first.was_passed_on or len(devices) > 1):
        # Its data was bad while the other ranks were still sound.
        finding.certainty, finding.culprits = "inferred", ranks
    return finding
