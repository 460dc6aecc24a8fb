"""Whether two runs chose different tokens, or experts, only because two scores were nearly equal."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from itertools import islice

from gedump.comparison.pair import Pair
from gedump.comparison.patterns import arrays_of
from gedump.comparison.readings import ComparedStep
from gedump.comparison.tensors import ComparedTensor
from gedump.records.facts import Fact
from gedump.values.spots import MAX_VALUES

_SCORES_TRIED = 8
"""It bounds the search for the scores."""


def tie_in(indexes: ComparedTensor, steps: Sequence[ComparedStep]) -> Fact | None:
    """`indexes` differ, in the first of `steps`. The step before may follow it."""
    if not (chosen := arrays_of(steps[0].pairing.pair_at(indexes), MAX_VALUES)):
        return None
    at = int((chosen[0] != chosen[1]).argmax())
    own, other = (int(side.flat[at]) for side in chosen)
    for pair in islice(_floats_before(indexes, steps), _SCORES_TRIED):
        width = math.prod(pair.mine.model_shape[-1:])
        if not (0 <= own < width and 0 <= other < width) or not (arrays := arrays_of(pair, 16 * MAX_VALUES)):
            continue
        # The last row that belongs to this choice: a token follows its sequence's last logits.
        row = math.ceil((at + 1) * (arrays[0].size // width) / chosen[0].size) - 1
        mine, golden = (side.reshape(-1, width)[row, [own, other]].astype(float) for side in arrays)
        if mine[0] >= mine[1] and golden[1] >= golden[0]:
            operator, margin = pair.own.execution.op_name, float(golden[1] - golden[0])
            return Fact("compare.tie", mine=own, golden=other, operator=operator, margin=margin)
    return None


def _floats_before(tensor: ComparedTensor, steps: Sequence[ComparedStep]) -> Iterator[Pair]:
    """The latest first."""
    for step in steps:
        for item in reversed(step.readings):
            if (step.earlier, item.tensor.place) < (steps[0].earlier, tensor.place) and not item.is_exact:
                yield step.pairing.pair_at(item.tensor)
