"""How long a rank waited between each of its calls and the next.

A dump does not say whether a call blocked. If it did, a longer wait delays the next call. If the next call
keeps its own pace instead, as DDP's buckets do, the rank was working meanwhile.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from gedump.job.timing.host_calls import HostCalls
from gedump.values.intervals import Array

_MARGIN = 0.05
"""The mean vote by which a call counts as free. In doubt, it blocks."""


def waits_of(
    ranks: Sequence[HostCalls], releases: Sequence[Array], step_ends: Sequence[Array]
) -> list[Array]:
    """`releases` has for each call when its rank had no more reason to wait, or 0."""
    waits = [_longest_possible(calls.rows["start"], own) for calls, own in zip(ranks, releases, strict=True)]
    spots = [_spots(calls, ends) for calls, ends in zip(ranks, step_ends, strict=True)]
    rows = map(_votes, spots, (calls.rows["start"] for calls in ranks), waits)
    keys, votes, counts = map(np.concatenate, zip(*rows, strict=True))
    keys, key_of = np.unique(keys, return_inverse=True)
    free = keys[np.bincount(key_of, votes) > _MARGIN * np.bincount(key_of, counts)]
    for wait, own in zip(waits, spots, strict=True):
        wait[np.isin(own, free)] = 0
    return waits


def _longest_possible(starts: Array, releases: Array) -> Array:
    """Until the last release that comes before the next call."""
    waits, releases = np.zeros(len(starts), np.int64), releases[releases > starts]
    before = np.searchsorted(starts, releases, "left") - 1
    np.maximum.at(waits, before, releases - starts[before])
    return waits


def _spots(calls: HostCalls, step_ends: Array) -> Array:
    """A key for each call's place in its step. Ranks that run the same code have the same keys."""
    places = np.arange(len(calls.rows))
    step = np.minimum(np.searchsorted(step_ends, places), len(step_ends) - 1)
    length = int(np.median(np.diff(step_ends)))
    spots: Array = length << 32 | np.abs(step_ends[step] - places) % length
    return spots


def _votes(spots: Array, starts: Array, waits: Array) -> tuple[Array, Array, Array]:
    """Each spot, with the sum and the number of its votes.

    Each two steps in a row vote on the time to the next call. The vote is up to 1 if that time is steadier
    with the wait than without it, and down to -1 otherwise.
    """
    keys, key_of = np.unique(spots[:-1], return_inverse=True)
    order = np.argsort(key_of, kind="stable")
    pace, voters = np.diff(starts), key_of[order][1:]
    with_wait, without = (np.abs(np.diff(times[order])) for times in (pace, pace - waits[:-1]))
    may_vote = (np.diff(key_of[order]) == 0) & (with_wait != without)
    votes = (without - with_wait)[may_vote] / (without + with_wait)[may_vote]
    return (
        keys,
        np.bincount(voters[may_vote], votes, len(keys)),
        np.bincount(voters[may_vote], None, len(keys)),
    )
