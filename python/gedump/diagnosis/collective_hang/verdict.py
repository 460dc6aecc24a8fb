"""The rules that name a culprit among recorded collectives, in the order in which they apply."""

from __future__ import annotations

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from itertools import pairwise

from gedump.diagnosis.collective_hang.snapshot import Group
from gedump.diagnosis.collective_hang.waiting import OpenCall, Waiting
from gedump.diagnosis.waits import Blame
from gedump.records.collectives import Call
from gedump.wording import listed


@dataclass
class Verdict:
    cause: str
    meetings: list[OpenCall] = field(default_factory=list)
    """Those that lead to the culprits, the nearest first."""
    culprits: list[int] = field(default_factory=list)
    suspects: list[int] = field(default_factory=list)
    reasons: list[str] = field(default_factory=list)


class Judge:
    def __init__(self, waiting: Waiting, unreadable: set[int | None]) -> None:
        self.waiting, self.snapshot, self.unreadable = waiting, waiting.snapshot, unreadable
        self.graph = waiting.graph()

    def verdict(self) -> Verdict | None:
        """`None` if no rank waits."""
        if moved := self.waiting.moved_while_dumping():
            rank, call = moved
            place = OpenCall(self.snapshot.group(rank, call.group), call).place
            why = f"rank {rank} has finished {place}, but another rank's file does not have this call"
            return Verdict("undecided", reasons=[why, "so the files were written at different times"])
        if not self.waiting.meetings and not any(self.waiting.open.values()):
            return None
        blame = self.graph.blame()
        return (
            self._mismatch()
            or self._straggler(blame)
            or self._missing(blame)
            or self._deadlock(blame)
            or self._stuck()
        )

    def _chain(self, ranks: list[int]) -> list[OpenCall]:
        chain = [self.waiting.meeting_of[wait] for wait in self.graph.chain_to(ranks)]
        # Of the calls that wait for them directly, the earliest is the one that they missed first.
        targets = set(ranks)
        direct = [meeting for meeting in chain if targets.intersection(meeting.awaited)]
        return (
            sorted(direct, key=lambda meeting: (meeting.call.is_p2p, meeting.call.micros))
            + chain[len(direct) :]
        )

    def _mismatch(self) -> Verdict | None:
        first: dict[Group, OpenCall] = {}
        for meeting in sorted(self.waiting.meetings, key=lambda meeting: meeting.call.number):
            if not meeting.call.is_p2p and meeting.group.is_countable:
                first.setdefault(meeting.group, meeting)
        verdicts = [verdict for meeting in first.values() if (verdict := _mismatch_in(meeting))]
        if not verdicts:
            return None
        lead = max(verdicts, key=lambda verdict: bool(verdict.culprits))
        lead.culprits = sorted({rank for verdict in verdicts for rank in verdict.culprits})
        lead.meetings += self._chain(list(lead.meetings[0].group.members))
        return lead

    def _straggler(self, blame: Blame[int]) -> Verdict | None:
        present = sorted(rank for rank in blame.culprits if rank in self.snapshot.traces)
        if not present:
            return None
        verdict = Verdict("straggler", self._chain(present), present)
        for rank in self.waiting.frozen[:2]:
            call = self.waiting.open[rank][0]
            meeting = OpenCall(self.snapshot.group(rank, call.group), call, [rank])
            verdict.reasons.append(f"rank {rank} is still in {meeting.place}, which its peers have finished")
            verdict.meetings = verdict.meetings or [meeting]
        return verdict

    def _missing(self, blame: Blame[int]) -> Verdict | None:
        absent = set(blame.culprits)
        if not absent:
            return None
        chain = self._chain(sorted(absent))
        # Ranks without files that are awaited in one call may be holding each other up.
        together = {
            rank
            for meeting in chain
            if len(absent.intersection(meeting.awaited)) > 1
            for rank in meeting.awaited
        }
        alone = sorted(absent - together)
        if None in self.unreadable or absent & self.unreadable:
            why = (
                f"the others wait for {listed('rank', absent)}, whose file may be one that could not be read"
            )
            return Verdict("undecided", chain, suspects=sorted(absent), reasons=[why])
        if not alone or together or len(self.snapshot.missing) > len(self.snapshot.traces):
            why = f"the others wait for {listed('rank', absent)}; more dumps are needed to find the culprit"
            return Verdict("missing_rank", chain, suspects=sorted(absent), reasons=[why])
        return Verdict("missing_rank", chain, alone)

    def _deadlock(self, blame: Blame[int]) -> Verdict | None:
        if not blame.cycles:
            return None
        cycle = {rank for cycle in blame.cycles for rank in cycle}
        chain = self._chain(sorted(cycle))
        inside = [meeting for meeting in chain if cycle.intersection(meeting.waiters)]
        sides = defaultdict(list)
        for rank in sorted(cycle):
            call = next(iter(self.waiting.open[rank]), None)
            sides[call and (call.op, call.site or call.group)].append(rank)
        verdict = Verdict("deadlock", inside + [meeting for meeting in chain if meeting not in inside])
        reordered = [rank for rank in sorted(cycle) if self._left_its_order(rank)]
        smallest, *others = sorted(sides.values(), key=len)
        if 0 < len(reordered) < len(cycle):
            verdict.culprits = reordered
            verdict.reasons = [f"{listed('rank', reordered)} made calls in another order than before"]
        elif len(others) == 1 and len(smallest) < len(others[0]):
            verdict.culprits = smallest
            verdict.reasons = [f"{listed('rank', smallest, 'is', 'are')} the smaller side of the cycle"]
        else:
            verdict.suspects = sorted(cycle)
        return verdict

    def _left_its_order(self, rank: int) -> bool:
        """Whether its oldest open call follows one that it never followed before."""
        calls, oldest = self.snapshot.traces[rank].calls, next(iter(self.waiting.open[rank]), None)
        at = next((at for at, call in enumerate(calls) if call is oldest), 0)
        steps = [(call.group, call.op, call.peer, call.payload) for call in calls[: at + 1]]
        if at < 2 or steps[-1] not in steps[:-1] or steps[-2] not in steps[:-2]:
            return False
        return (steps[-2], steps[-1]) not in set(pairwise(steps[:-1]))

    def _stuck(self) -> Verdict:
        stuck = self.waiting.stuck()
        if not stuck:
            return Verdict("undecided", self.waiting.meetings, reasons=["the open calls show no culprit"])
        suspects = sorted({rank for meeting in stuck for rank in meeting.waiters})
        if self.snapshot.has_start_events:
            why = "every rank has started it, so a link between them may have failed"
        else:
            why = "every member has issued it: a link failed, or a device is stuck in a kernel before it"
        return Verdict("no_straggler", stuck + self._chain(suspects), suspects=suspects, reasons=[why])


def _mismatch_in(meeting: OpenCall) -> Verdict | None:
    calls = {rank: call for rank, call in meeting.group.calls[meeting.call.number].items() if call.op}

    def described(call: Call) -> str:
        return f"{call.op} of {call.payload}" if call.payload and has_payloads else call.op

    has_payloads = all(call.payload for call in calls.values())
    votes = Counter(map(described, calls.values())).most_common()
    if len(votes) < 2:
        return None
    sides = {text: [rank for rank in sorted(calls) if described(calls[rank]) == text] for text, _ in votes}
    verdict = Verdict(
        "collective_mismatch", [OpenCall(meeting.group, calls[sides[votes[0][0]][0]], sorted(calls))]
    )
    for text, ranks in list(sides.items())[2::-1]:
        site = calls[ranks[0]].site
        verdict.reasons.append(f"{listed('rank', ranks)} called {text}" + (f" at {site}" if site else ""))
    if votes[0][1] > votes[1][1]:
        verdict.culprits = sorted(calls.keys() - set(sides[votes[0][0]]))
    else:
        verdict.suspects = sorted(calls)
    return verdict
