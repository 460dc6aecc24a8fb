"""Finds the steps in recorded calls. No dump marks them, so they are what repeats."""

from __future__ import annotations

from collections.abc import Sequence
from statistics import median_high

import numpy as np

from gedump.job.timing.host_calls import HostCalls, places_of
from gedump.job.timing.step_times import UntimedError
from gedump.records.facts import Fact
from gedump.values.intervals import Array

MIN_STEPS = 5
MAX_STEPS = 500
"""The newest."""
_SMALL_CALL = 64
"""In elements. A job may sum its figures for a log only in every n-th step."""
_REGULAR_SHARE = 0.75
_MAX_LIKE_CALLS = 400


def step_ends_of(ranks: Sequence[HostCalls]) -> list[Array]:
    """For each rank, the places of the calls that end the same steps."""
    ends = [_markers(calls.rows) for calls in ranks]
    if all(map(len, ends)):
        ends = _of_one_length(ends, [calls.rows["start"][at] for calls, at in zip(ranks, ends, strict=True)])
    if (count := min(map(len, ends))) <= MIN_STEPS:
        raise UntimedError(Fact("slow.few_steps", count=MIN_STEPS))
    times = [calls.rows["start"][at[-count:]] for calls, at in zip(ranks, ends, strict=True)]
    chosen = _by_rhythm(np.median(np.diff(times), axis=0))[-MAX_STEPS - 1 :]
    return [at[-count:][chosen] for at in ends]


def _markers(rows: Array) -> Array:
    large = np.flatnonzero(rows["elements"] > _SMALL_CALL)
    markers: Array = large[_rarest_regular(rows[large])]
    return markers if len(markers) else _rarest_regular(rows)


def _rarest_regular(rows: Array) -> Array:
    """A call of one size, or a pair of calls. Distances count calls, so no slowness disturbs them."""
    kinds, sizes = rows["kind"], np.unique(rows["elements"], return_inverse=True)[1]
    candidates = [(0, 0, np.zeros(0, int))]
    for codes in kinds << 32 | sizes, kinds[:-1] << 32 | kinds[1:]:
        for places in places_of(codes, MIN_STEPS + 1).values():
            distances = np.sort(np.diff(places))
            usual = int(distances[len(distances) // 2])
            is_throughout = 2 * (places[-1] - places[0]) >= len(rows)
            if is_throughout and np.count_nonzero(distances == usual) >= _REGULAR_SHARE * len(distances):
                candidates.append((usual, int(places[-1]), places))
    return max(candidates, key=lambda candidate: candidate[:2])[2]


def _of_one_length(ends: list[Array], times: list[Array]) -> list[Array]:
    """The last stage of a pipeline may show only its micro-batches. A rank with longer steps gets none."""
    lengths = [max(float(np.diff(own).mean()), 1) for own in times]
    usual = median_high(lengths)
    return [
        at[:: -max(round(usual / length), 1)][::-1] if length < 1.5 * usual else at[:0]
        for at, length in zip(ends, lengths, strict=True)
    ]


def _by_rhythm(gaps: Array) -> Array:
    """Which markers end a step. Like layers make like calls, and then only the gaps between them repeat."""
    periods = range(1, min(len(gaps) // (MIN_STEPS + 1), _MAX_LIKE_CALLS) + 1)
    misfits = np.array([np.abs(gaps[period:] - gaps[:-period]).mean() for period in periods] or [0])
    period = 1 + int(np.argmax(misfits <= 1.5 * misfits.min()))
    if misfits[0] - misfits[period - 1] < 0.1 * gaps.mean():
        period = 1
    longest = max(range(period), key=lambda phase: gaps[phase::period].mean())
    return np.arange(longest, len(gaps) + 1, period)
