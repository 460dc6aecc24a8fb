"""When a send or a receive had no more reason to wait: when its peer issued the counterpart.

gloo ends such a call only when the job waits for it, which may be long after the transfer.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from gedump.job.timing.host_calls import Group, HostCalls, places_of
from gedump.values.intervals import Array


def releases_of_sends(ranks: Sequence[HostCalls], hosts: Sequence[str | None]) -> list[Array]:
    """For each rank and call. It is 0 for all other calls, and where the rank did not wait."""
    releases = [np.zeros(len(calls.rows), np.int64) for calls in ranks]
    links: dict[tuple[Group, int, int], dict[int, Array]] = defaultdict(dict)
    for rank, calls in enumerate(ranks):
        for index, places in places_of(calls.rows["kind"]).items():
            if (kind := calls.kinds[index]).is_p2p and not kind.group.look_interval:
                releases[rank][places] = calls.rows["end"][places]
                if kind.peer is not None:
                    way = (rank, kind.peer) if kind.op == "send" else (kind.peer, rank)
                    links[(kind.group, *way)][rank] = places
    for sides in (sides for sides in links.values() if len(sides) == 2):
        count = min(map(len, sides.values()))
        kept = slice(count) if all(ranks[rank].is_whole for rank in sides) else slice(-count, None)
        one, other = (ranks[rank].rows[at[kept]] for rank, at in sides.items())
        clocks = {hosts[rank] for rank in sides}
        offset = 0 if len(clocks) == 1 and None not in clocks else _offset(one, other)
        counterparts = other["start"] - offset, one["start"] + offset
        for (rank, at), issued in zip(sides.items(), counterparts, strict=True):
            releases[rank][at[kept]] = _if_awaited(
                ranks[rank].rows["start"], issued, releases[rank][at[kept]]
            )
    return releases


def _offset(one: Array, other: Array) -> int:
    """The other's clock against the one's. No call can end before its counterpart has begun."""
    has_ended = (one["end"] > 0) & (other["end"] > 0)
    if not has_ended.any():
        return 0
    one, other = one[has_ended], other[has_ended]
    lowest, highest = (other["start"] - one["end"]).max(), (other["end"] - one["start"]).min()
    return int(np.clip(np.median(other["end"] - one["end"]), lowest, highest))


def _if_awaited(starts: Array, releases: Array, ends: Array) -> Array:
    """A rank that made another call between the release and the end was not waiting."""
    releases = np.minimum(releases, ends)
    return np.where(np.searchsorted(starts, releases) == np.searchsorted(starts, ends), releases, 0)
