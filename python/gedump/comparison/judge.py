"""Which tensors of one step diverge, and which is the first."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple, TypeAlias

from gedump.comparison.jumps import find_jump, is_negligible
from gedump.comparison.patterns import top1
from gedump.comparison.tensor_pairs import Pairing
from gedump.comparison.tensors import ComparedTensor
from gedump.records.facts import Fact
from gedump.values.operators import Kind, kind_of

Cause: TypeAlias = Literal["jump", "drift", "limit", "random"]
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
        if is_negligible(tensor):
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
    pairing: Pairing
    reason: Fact | None = None


@dataclass
class Judge:
    limits: Limits
    notes: list[Fact] = field(default_factory=list)
    top1_shares: list[float] = field(default_factory=list)

    def suspect_in(self, tensors: Sequence[ComparedTensor], pairing: Pairing) -> Suspect | None:
        """Sets `diverges` in the tensors of one step. The first rule that applies decides."""
        past_limits = self.past_the_limits(tensors, pairing)
        if self.limits.decide_alone:
            return past_limits
        if jump := self.error_jumps(tensors, pairing):
            return jump
        if past_limits and not pairing.is_ordered:
            return past_limits
        return self.other_choices(tensors[-1], pairing) or self.error_adds_up(tensors, pairing)

    def past_the_limits(self, tensors: Sequence[ComparedTensor], pairing: Pairing) -> Suspect | None:
        for tensor in tensors:
            tensor.diverges = bool(self.limits.breaches(tensor))
        return next((Suspect(tensor, "limit", pairing) for tensor in tensors if tensor.diverges), None)

    def error_jumps(self, tensors: Sequence[ComparedTensor], pairing: Pairing) -> Suspect | None:
        """Rounding errors grow slowly, so a sudden rise is a fault."""
        found = find_jump(tensors, self.limits.max_distance, is_ordered=pairing.is_ordered)
        for tensor in found.excused + found.noise:
            tensor.diverges = False
        if found.excused:
            self.notes.append(Fact("compare.harmless_inf", operator=found.excused[0].op_name))
        if not (jump := found.jump):
            return None
        for tensor in tensors:
            is_later = tensor.position >= jump.tensor.position and not is_negligible(tensor)
            tensor.diverges = is_later and (tensor.diverges or tensor.severity > jump.limit)
        jump.tensor.diverges = True
        is_random = kind_of(jump.tensor.op_type or "") is Kind.RANDOM
        return Suspect(jump.tensor, "random" if is_random else "jump", pairing, jump.reason)

    def other_choices(self, last: ComparedTensor, pairing: Pairing) -> Suspect | None:
        """A common offset, as logits have, makes a large error look small."""
        figures = (
            top1(pairing.pair_at(last)) if last.max_absolute_error and not last.from_statistics else None
        )
        if figures is None:
            return None
        share, centred = figures
        self.top1_shares.append(share)
        if share >= _FEWEST_AGREEING or not centred > _MAX_CENTRED_DISTANCE or last.diverges:
            return None
        last.diverges = True
        return Suspect(last, "limit", pairing, Fact("compare.other_choices", share=share))

    def error_adds_up(self, tensors: Sequence[ComparedTensor], pairing: Pairing) -> Suspect | None:
        """It counts only if it reaches the last output."""
        if not (first := next((tensor for tensor in tensors if tensor.diverges), None)):
            return None
        if any(tensor.diverges for tensor in tensors if tensor.position == tensors[-1].position):
            return Suspect(first, "drift" if first.position > tensors[0].position else "limit", pairing)
        self.notes.append(Fact("compare.not_in_last_output", operator=first.op_name))
        for tensor in tensors:
            tensor.diverges = False
        return None
