"""Whether two runs chose different tokens, or experts, only because two scores were nearly equal."""

from __future__ import annotations

import math
from collections.abc import Iterable

from gedump.comparison.pair import Pair
from gedump.comparison.patterns import arrays_of
from gedump.records.facts import Fact
from gedump.values.spots import MAX_VALUES


def tie_in(choices: Pair, scores: Iterable[Pair]) -> Fact | None:
    """`choices` are indexes that differ. They may have been chosen from one of `scores`, which agree."""
    if not (chosen := arrays_of(choices, MAX_VALUES)):
        return None
    at = int((chosen[0] != chosen[1]).argmax())
    own, other = (int(side.flat[at]) for side in chosen)
    for pair in scores:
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
