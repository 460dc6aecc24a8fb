"""Which tensors of one device diverge, step by step, and which is the first."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple, TypeAlias

from gedump.comparison.allowance import GAIN, Error, largest, objection
from gedump.comparison.notes import Notes
from gedump.comparison.overflows import mark_overflows
from gedump.comparison.patterns import top1
from gedump.comparison.reach import Differing, Standing
from gedump.comparison.readings import ComparedStep, Reading
from gedump.comparison.tensors import ComparedTensor
from gedump.comparison.ties import tie_in
from gedump.comparison.tracing import Tracer
from gedump.comparison.updates import wrong_update
from gedump.records.facts import Fact
from gedump.values.operators import Kind, kind_of

Cause: TypeAlias = Literal["jump", "drift", "limit", "random", "tie"]
_FEWEST_AGREEING = 0.5
_MAX_CENTRED_DISTANCE = 0.3


class Limits(NamedTuple):
    min_cosine: float
    max_distance: float
    decide_alone: bool

    def breaches(self, tensor: ComparedTensor) -> list[Fact]:
        cosine = 1 if tensor.from_statistics else tensor.cosine_similarity
        distance = tensor.relative_euclidean_distance
        found = [Fact("compare.one_sided", count=tensor.one_sided)] if tensor.one_sided else []
        if tensor.is_negligible:
            return found
        if cosine is None or distance is None:
            return [*found, Fact("compare.all_zeros")]
        if cosine < self.min_cosine:
            found.append(Fact("compare.low_cosine", cosine=cosine, limit=self.min_cosine))
        if distance > self.max_distance:
            found.append(Fact("compare.high_distance", distance=distance, limit=self.max_distance))
        return found


class Suspect(NamedTuple):
    """The first tensor that diverges in one step of one device."""

    tensor: ComparedTensor
    cause: Cause
    reasons: Sequence[Fact | None]


@dataclass
class Judge:
    """Takes the steps of one device in their order, and sets `diverges` in their tensors."""

    limits: Limits
    notes: Notes
    top1_shares: list[float]
    _carried: Error = field(default_factory=Error)
    _steps: deque[ComparedStep] = field(default_factory=lambda: deque(maxlen=2))
    _next: int = 0
    _trains: bool = False

    def suspect_in(self, step: ComparedStep) -> Suspect | None:
        missed, self._next = step.earlier - self._next, step.earlier + 1
        self._steps.appendleft(step)
        first, last = step.readings[0].tensor, step.readings[-1].tensor
        if missed > 0:
            gap = range((first.step or 0) - missed, first.step or 0)
            span = "-".join(map(str, sorted({gap[0], gap[-1]})))
            self.notes.add((step.earlier - 1, first.place), Fact("compare.steps_not_kept", span=span))
        if self.limits.decide_alone:
            return _first_of(map(self._past_the_limits, step.readings))
        if not step.pairing.is_ordered or first.place[:2] == last.place[:2]:
            return _first_of(map(self._wrong_by_itself, step.readings)) or self._other_choices(step.readings)
        return self._by_its_sources(step, missed)

    def _by_its_sources(self, step: ComparedStep, missed: int) -> Suspect | None:
        mark_overflows(step.readings, step.pairing)
        tracer = self._tracer(step, missed)
        differing = tracer.trace(step.pairing.mine)
        self._carried = tracer.forward._replace(rounding=tracer.so_far.rounding)
        self._note_what_does_no_harm(step, differing)
        lasting = [item for item in differing if item.lasts]
        for item in lasting:
            for reading in item.reading, *item.copies:
                reading.tensor.diverges = True
        if self._trains and not missed and (found := wrong_update(self._steps[-1], step)):
            return _first_of([Suspect(found[0].tensor, "jump", [found[1]])])
        if lasting:
            return self._blamed(lasting[0], differing)
        return self._drift(tracer.results) or self._other_choices(tracer.results)

    def _past_the_limits(self, reading: Reading) -> Suspect | None:
        breaches = self.limits.breaches(reading.tensor)
        return Suspect(reading.tensor, "limit", breaches) if breaches else None

    def _wrong_by_itself(self, reading: Reading) -> Suspect | None:
        """It may be the end of any model, so its sources may have as large an error as the limit allows."""
        limit = self.limits.max_distance
        if reason := objection(reading, Error(limit / GAIN, lean=limit)):
            return Suspect(reading.tensor, "jump", [reason])
        return self._past_the_limits(reading)

    def _tracer(self, step: ComparedStep, missed: int) -> Tracer:
        """After an update, the weights carry the rounding of the least precise gradient."""
        self._trains |= any(execution.is_gradient for execution in step.pairing.mine.executions)
        if not self._trains:
            return Tracer(step.readings, self._carried, Error())
        rounding = self._carried.rounding
        # Each update that was not compared may have added as much. Before the first, only the dtypes show it.
        known = [rounding] if len(self._steps) > 1 else [item.rounding for item in step.readings]
        unseen = missed * max(self._carried.distance, *known)
        updates = largest([self._carried, Error(rounding, lean=rounding), Error(unseen, lean=unseen / GAIN)])
        return Tracer(step.readings, updates, updates)

    def _note(self, tensor: ComparedTensor, fact: Fact) -> None:
        self.notes.add((self._steps[0].earlier, tensor.place), fact)

    def _note_what_does_no_harm(self, step: ComparedStep, differing: Sequence[Differing]) -> None:
        if exponent := step.pairing.loss_scale.exponent:
            self._note(step.readings[0].tensor, Fact("compare.loss_scale", factor=2.0**exponent))
        ended = (
            item.reading.tensor for item in differing if item.standing > Standing.NOISE and not item.lasts
        )
        if tensor := next(ended, None):
            self._note(tensor, Fact("compare.ends", tensor=tensor.named(), distance=tensor.severity))
        if tensor := next((item.tensor for item in step.readings if item.is_harmless), None):
            self._note(tensor, Fact("compare.harmless_inf", operator=tensor.op_name))

    def _blamed(self, first: Differing, differing: Sequence[Differing]) -> Suspect | None:
        tensor = first.reading.tensor
        # A router's choice reaches its experts through code that is not recorded.
        causes = differing[: differing.index(first)] if first.standing is Standing.OPEN else []
        indexes = [item.reading.tensor for item in (*causes, first) if item.reading.is_exact]
        if indexes and (tie := tie_in(indexes[-1], self._steps)):
            return _first_of([Suspect(indexes[-1], "tie", [tie])])
        is_random = kind_of(str(tensor.op_type)) is Kind.RANDOM
        return Suspect(tensor, "random" if is_random else "jump", [first.reason])

    def _drift(self, results: Sequence[Reading]) -> Suspect | None:
        """Errors that only add up count if they take the last output past the limits."""
        past = list(filter(None, map(self._past_the_limits, results)))
        if past and past[-1].tensor.position < results[-1].tensor.position:
            self._note(past[0].tensor, Fact("compare.not_in_last_output", tensor=past[0].tensor.named()))
            return None
        return _first_of(item._replace(cause="drift") for item in past)

    def _other_choices(self, results: Sequence[Reading]) -> Suspect | None:
        """A common offset, as logits have, makes a large error look small."""
        if not results or results[-1].is_identical:
            return None
        last = results[-1].tensor
        if not (figures := top1(self._steps[0].pairing.pair_at(last))):
            return None
        share, centred = figures
        self.top1_shares.append(share)
        last.diverges = share < _FEWEST_AGREEING and centred > _MAX_CENTRED_DISTANCE
        return Suspect(last, "limit", [Fact("compare.other_choices", share=share)]) if last.diverges else None


def _first_of(suspects: Iterable[Suspect | None]) -> Suspect | None:
    """All of them diverge."""
    found = list(filter(None, suspects))
    for suspect in found:
        suspect.tensor.diverges = True
    return next(iter(found), None)
