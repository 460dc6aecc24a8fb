"""The answer of a diagnosis, and the sentences that both kinds of diagnosis share."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Mapping

import msgspec

from gedump.diagnosis.findings import IncidentKind
from gedump.wording import abridged, listed


class Verdict(msgspec.Struct):
    kind: IncidentKind
    evidence: list[str]
    culprits: list[int] = []
    cores: dict[int, list[int]] = {}
    stage: str | None = None
    suspects: list[int] = []


FAILED_IN_LAST_STAGE = (
    "every rank got past its waits, so the task failed in its last stage; the job's logs say why"
)


def whereabouts(places: Mapping[int, str], limit: int = 6) -> list[str]:
    """A line for each place that ranks are in, the rarest first."""
    ranks_by_place = defaultdict(list)
    for rank, place in sorted(places.items()):
        ranks_by_place[place].append(rank)
    groups = sorted(ranks_by_place.items(), key=lambda item: len(item[1]))
    return abridged([f"{listed('rank', ranks, 'is', 'are')} {place}" for place, ranks in groups], limit)


def nothing_known(ranks: Collection[int]) -> list[str]:
    return [f"nothing is known of {listed('rank', ranks)}, with no readable file"] if ranks else []


def undecided(why: str, places: Mapping[int, str], absent: Collection[int], suspects: list[int]) -> Verdict:
    if suspects and set(suspects) <= set(absent):
        why = f"the others wait for {listed('rank', suspects)} (no file); one of them may block the rest"
    elif 0 < len(suspects) < len(places):
        why = f"one of {listed('rank', suspects)} blocks the rest, but the files do not show which"
    lines = [f"{listed('rank', absent, 'has', 'have')} no readable file"] if absent else []
    return Verdict("undecided", [why, *whereabouts(places), *lines], suspects=suspects)


def blame_absent(ranks: Collection[int], unreadable: Collection[int], evidence: list[str]) -> Verdict:
    """The others wait for `ranks`, which have no readable file."""
    if lost := set(ranks) & set(unreadable):
        waited_for = f"the others wait for {listed('rank', ranks)}"
        return Verdict(
            "undecided",
            [
                f"{waited_for}, but the file of {listed('rank', lost)} may be one that could not be read",
                *evidence,
            ],
        )
    return Verdict("missing_rank", [listed("rank", ranks, "left no file"), *evidence], sorted(ranks))
