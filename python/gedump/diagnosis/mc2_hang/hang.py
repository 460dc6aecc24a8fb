"""What the rules judge, and the finding that they make of it."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from functools import cached_property

from gedump.diagnosis.finding import Finding, Level
from gedump.diagnosis.mc2_hang.blame import Blamed
from gedump.diagnosis.mc2_hang.details import HangDetails
from gedump.diagnosis.mc2_hang.groups import ExpertGroup
from gedump.diagnosis.waits import may_be_unread
from gedump.records.facts import Fact, at_most
from gedump.records.where import Process

_LEVELS = {"no_straggler": Level.SYMPTOM, "undecided": Level.UNDECIDED, "healthy": Level.HARMLESS}


class Mc2Hang(ABC):
    """One launch of an MC2 operator across a group. The rules of each kind of kernel are in its own file."""

    waits: dict[int, set[int]]
    """For each rank that may be waiting, the peers that it certainly waits for."""
    blamed: Blamed

    def __init__(self, group: ExpertGroup, processes: dict[int, Process]) -> None:
        self.group, self.processes = group, processes
        self.absent = set(range(group.world_size)) - group.ranked.keys()
        self.unreadable = set(group.unreadable)

    @abstractmethod
    def place(self, rank: int) -> Fact: ...

    @abstractmethod
    def others(self, culprits: Collection[int]) -> list[Fact]:
        """What the other ranks do."""

    @cached_property
    def places(self) -> dict[int, Fact]:
        return {rank: self.place(rank) for rank in self.group.ranked}

    def finding(
        self,
        cause: str,
        facts: list[Fact],
        culprits: Sequence[int] = (),
        *,
        cores: dict[int, list[int]] | None = None,
        stage: str | None = None,
        suspects: Sequence[int] = (),
    ) -> Finding:
        details = HangDetails(
            self.group, self.waits, list(culprits), cores or {}, stage, list(suspects), self.processes
        )
        ranked = self.group.ranked
        victims = [rank for rank, peers in self.waits.items() if peers and culprits and rank not in culprits]
        return Finding(
            cause=cause,
            level=_LEVELS.get(cause, Level.KERNEL_HANG),
            facts=facts,
            culprits=list(map(self._process, culprits)),
            suspects=list(map(self._process, suspects)),
            victims=list(map(self._process, victims)),
            # A rank that is not in the kernel may be waiting in a collective.
            may_be_victims=cause in ("execution_behind", "missing_rank"),
            file=next(
                (ranked[rank].file.path for rank in culprits or sorted(ranked) if rank in ranked), None
            ),
            details=details,
        )

    def _process(self, rank: int) -> Process:
        known = self.processes[rank]
        return Process(rank=rank if known.rank is None else known.rank, host=known.host, device=known.device)

    def undecided(self, why: Fact, suspects: Sequence[int] = ()) -> Finding:
        absent = [Fact("mc2.no_readable_file", ranks=sorted(self.absent))] if self.absent else []
        return self.finding("undecided", [why, *whereabouts(self.places), *absent], suspects=suspects)

    def nothing_known(self, but: Collection[int] = ()) -> list[Fact]:
        ranks = sorted(self.absent.difference(but))
        return [Fact("mc2.nothing_known", ranks=ranks)] if ranks else []


def whereabouts(places: Mapping[int, Fact], limit: int = 6) -> list[Fact]:
    """A fact for each place that ranks are in, the rarest first."""
    ranks_by_place = defaultdict(list)
    for rank, place in sorted(places.items()):
        ranks_by_place[place].append(rank)
    groups = sorted(ranks_by_place.items(), key=lambda item: len(item[1]))
    return at_most(limit, [Fact("mc2.ranks_are", ranks=ranks, place=place) for place, ranks in groups])


def contested_ranks(hang: Mc2Hang) -> Finding | None:
    """With two files for one rank, any choice between them could move the blame."""
    if not hang.group.contested:
        return None
    return hang.finding(
        "undecided", [Fact("mc2.contested", ranks=hang.group.contested), *whereabouts(hang.places)]
    )


def rank_without_a_file(hang: Mc2Hang) -> Finding | None:
    """The waits end at absent ranks."""
    if not (ranks := hang.blamed.absent):
        return None
    others = hang.others(ranks) + hang.nothing_known(but=ranks)
    if may_be_unread(ranks, hang.unreadable):
        lost = sorted(hang.unreadable.intersection(ranks))
        return hang.finding("undecided", [Fact("mc2.may_be_unread", ranks=ranks, lost=lost), *others])
    return hang.finding("missing_rank", [Fact("mc2.left_no_file", ranks=ranks), *others], ranks)


def no_culprit(hang: Mc2Hang) -> Finding:
    """CANN writes these files only when a task has failed, so they are never an all-clear by default."""
    suspects, why = hang.blamed.suspects, Fact("mc2.no_culprit")
    if suspects and hang.absent.issuperset(suspects):
        why = Fact("mc2.absent_suspects", ranks=suspects)
    elif 0 < len(suspects) < len(hang.places):
        why = Fact("mc2.suspects", ranks=suspects)
    return hang.undecided(why, suspects)
