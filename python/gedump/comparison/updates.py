"""Holds the update between two steps to golden's own. Beside the weights, even a wrong update is small."""

from __future__ import annotations

import math
from collections.abc import Iterator

from gedump.comparison.metrics import Measured, measure
from gedump.comparison.pair import Pair
from gedump.comparison.readings import ComparedStep, Reading
from gedump.records.facts import Fact

_LARGEST_SHARE = 0.75
"""No update at all has 1. Adam follows each gradient's sign, so bfloat16 alone can give 0.3."""


def wrong_update(before: ComparedStep, after: ComparedStep) -> tuple[Reading, Fact] | None:
    """The first weight, if the runs have moved nearly as far apart as golden has moved."""
    old, new = dict(_matrices(before)), dict(_matrices(after))
    names = [name for name in new if name in old]
    apart = math.hypot(*(_error(new[name]) for name in names)) - math.hypot(
        *(_error(old[name]) for name in names)
    )
    if apart <= 0:
        return None
    pairs = [
        (before.pairing.pair_at(old[name].tensor), after.pairing.pair_at(new[name].tensor)) for name in names
    ]
    moves = measure([Pair(a.other, a.golden, b.other, b.golden) for a, b in pairs], all_metrics=False)
    moved = math.hypot(*(_norm_of(move) for move in moves if isinstance(move, Measured)))
    if not 0 < _LARGEST_SHARE * moved < apart:
        return None
    return next(new[name] for name in names if new[name].distance), Fact(
        "compare.update", share=apart / moved
    )


def _matrices(step: ComparedStep) -> Iterator[tuple[tuple[str, int], Reading]]:
    """Those of each module's first call. A bias may have a gradient that is only noise."""
    for reading in step.readings:
        tensor = reading.tensor
        if (
            reading.is_weight
            and tensor.op_name.endswith(".forward.0")
            and not tensor.from_statistics
            and len(tensor.mine.shape or ()) > 1
        ):
            yield (tensor.op_name, tensor.index), reading


def _error(reading: Reading) -> float:
    return reading.distance * reading.scale * math.sqrt(reading.tensor.count)


def _norm_of(move: Measured) -> float:
    distance, count = move.metrics["relative_euclidean_distance"], move.metrics["count"]
    return (distance or 0) * move.traits.scale * math.sqrt(count)
