"""The rules that name a culprit among recorded collectives. The first that applies decides."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Sequence
from itertools import pairwise

from gedump.diagnosis.collective_hang.hang import CollectiveHang
from gedump.diagnosis.collective_hang.open_calls import OpenCall
from gedump.diagnosis.collective_hang.snapshot import ProcessGroup
from gedump.diagnosis.finding import Finding, Level
from gedump.diagnosis.waits import enough_files, may_be_unread, minority
from gedump.records.facts import Fact

_MAX_SIDES = 3


def _undecided(
    hang: CollectiveHang, facts: list[Fact], chain: Sequence[OpenCall] = (), suspects: Sequence[int] = ()
) -> Finding:
    headline = Fact("flight_recorder.undecided")
    return hang.finding(
        "undecided", Level.UNDECIDED, headline, facts + _code(hang, chain), chain, suspects=suspects
    )


def _code(hang: CollectiveHang, chain: Sequence[OpenCall]) -> list[Fact]:
    """A dump may lack the stacks of its calls. A rank that waits is then still in the call."""
    sites = (item.call.site or hang.sites.get(item.waiters[0]) for item in chain[:1])
    return [Fact("flight_recorder.code", site=site) for site in sites if site]


def dumps_of_different_moments(hang: CollectiveHang) -> Finding | None:
    """A rank that dumped early looks late, so such files blame nobody."""
    if not (moved := hang.open.moved_while_dumping()):
        return None
    rank, call = moved
    place = hang.open.snapshot.group(rank, call.group).place(call)
    facts = [
        Fact("flight_recorder.finished_alone", rank=rank, place=place),
        Fact("flight_recorder.other_times"),
    ]
    return _undecided(hang, facts)


def different_calls(hang: CollectiveHang) -> Finding | None:
    """Members that disagree on their group's first open call never finish it. The minority is wrong."""
    first: dict[ProcessGroup, OpenCall] = {}
    for item in sorted(hang.open.calls, key=lambda item: item.call.number):
        if not item.call.is_p2p and item.group.is_countable:
            first.setdefault(item.group, item)
    disputes = {item: made for item in first.values() if len(set((made := _calls_made(item)).values())) > 1}
    if not disputes:
        return None
    item = max(disputes, key=lambda item: bool(minority(disputes[item])))
    made, calls = disputes[item], item.group.calls[item.call.number]
    sides = [
        [rank for rank in sorted(made) if made[rank] == side]
        for side, _ in Counter(made.values()).most_common(_MAX_SIDES)
    ]
    facts = [
        Fact("flight_recorder.ranks_called", ranks=ranks, op=op, payload=payload, site=calls[ranks[0]].site)
        for ranks in reversed(sides)
        for op, payload in [made[ranks[0]]]
    ]
    usual = OpenCall(item.group, calls[sides[0][0]], sorted(made))
    culprits = {rank for own in disputes.values() for rank in minority(own)}
    return hang.finding(
        "collective_mismatch",
        Level.HANG if culprits else Level.HANG_WITHOUT_CULPRIT,
        Fact("flight_recorder.mismatch", place=usual.place),
        facts,
        [usual, *hang.open.chain_to(item.group.members)],
        culprits,
        suspects=() if culprits else made,
    )


def _calls_made(item: OpenCall) -> dict[int, tuple[str, str]]:
    """For each member its operation, and its payload if all have one."""
    calls = {rank: call for rank, call in item.group.calls[item.call.number].items() if call.op}
    has_payloads = all(call.payload for call in calls.values())
    return {rank: (call.op, call.payload if has_payloads else "") for rank, call in calls.items()}


def straggler(hang: CollectiveHang) -> Finding | None:
    """A rank that is waited for and waits for nobody, or is still in a call that its peers have left."""
    if not (culprits := sorted(rank for rank in hang.open.blame.culprits if rank in hang.traces)):
        return None
    frozen = [
        OpenCall(hang.open.snapshot.group(rank, call.group), call, [rank])
        for rank in hang.open.frozen[:2]
        for call in hang.open.of_rank[rank][:1]
    ]
    facts = [Fact("flight_recorder.still_in", rank=item.waiters[0], place=item.place) for item in frozen]
    chain = hang.open.chain_to(culprits) or frozen[:1]
    headline = Fact("flight_recorder.straggler", ranks=culprits, place=chain[0].place)
    return hang.finding("straggler", Level.HANG, headline, facts + _code(hang, chain), chain, culprits)


def rank_without_a_dump(hang: CollectiveHang) -> Finding | None:
    """The waits end at absent ranks. Those that are awaited in one call may be blocking each other."""
    if not (absent := set(hang.open.blame.culprits)):
        return None
    chain, ranks = hang.open.chain_to(absent), sorted(absent)
    if may_be_unread(absent, hang.unread):
        return _undecided(hang, [Fact("flight_recorder.may_be_unread", ranks=ranks)], chain, ranks)
    are_together = any(len(absent.intersection(item.awaited)) > 1 for item in chain)
    if are_together or not enough_files(len(hang.traces), hang.open.snapshot.world_size):
        facts = [Fact("flight_recorder.more_dumps_needed", ranks=ranks), *_code(hang, chain)]
        headline = Fact("flight_recorder.some_rank_missing", place=chain[0].place)
        return hang.finding("missing_rank", Level.SYMPTOM, headline, facts, chain, suspects=ranks)
    headline = Fact("flight_recorder.missing_rank", ranks=ranks, place=chain[0].place)
    return hang.finding("missing_rank", Level.HANG, headline, _code(hang, chain), chain, ranks)


def deadlock(hang: CollectiveHang) -> Finding | None:
    """Ranks wait for each other. Those that left their usual order are wrong, or else the smaller side."""
    if not (cycle := {rank for cycle in hang.open.blame.cycles for rank in cycle}):
        return None
    chain = sorted(hang.open.chain_to(cycle), key=lambda item: cycle.isdisjoint(item.waiters))
    headline = Fact("flight_recorder.deadlock", place=chain[0].place)
    culprits = [rank for rank in sorted(cycle) if _left_its_order(hang, rank)]
    if 0 < len(culprits) < len(cycle):
        why = Fact("flight_recorder.other_order", ranks=culprits)
    elif culprits := _smaller_side(hang, sorted(cycle)):
        why = Fact("flight_recorder.smaller_side", ranks=culprits)
    else:
        return hang.finding(
            "deadlock", Level.HANG_WITHOUT_CULPRIT, headline, _code(hang, chain), chain, suspects=cycle
        )
    return hang.finding("deadlock", Level.HANG, headline, [why, *_code(hang, chain)], chain, culprits)


def _left_its_order(hang: CollectiveHang, rank: int) -> bool:
    """Whether its oldest open call follows one that it never followed before."""
    calls, oldest = hang.traces[rank].calls, hang.open.oldest(rank)
    at = next((at for at, call in enumerate(calls) if call is oldest), 0)
    steps = [(call.group, call.op, call.peer, call.payload) for call in calls[: at + 1]]
    if not steps or steps[-1] not in steps[:-1] or steps[-2] not in steps[:-2]:
        return False
    return (steps[-2], steps[-1]) not in set(pairwise(steps[:-1]))


def _smaller_side(hang: CollectiveHang, cycle: list[int]) -> list[int]:
    sides: dict[int, Hashable] = {}
    for rank in cycle:
        call = hang.open.oldest(rank)
        sides[rank] = call and (call.op, call.site or call.group)
    return minority(sides) if len(set(sides.values())) == 2 else []


def all_members_present(hang: CollectiveHang) -> Finding | None:
    """No rank is late, so a link has failed or a device is stuck in an earlier kernel."""
    if not (stuck := hang.open.stuck()):
        return None
    suspects = {rank for item in stuck for rank in item.waiters}
    why = Fact("flight_recorder.all_issued")
    if hang.open.snapshot.is_of_status_files:
        why = Fact("flight_recorder.all_shown_as_started")
    elif hang.open.snapshot.has_start_events:
        why = Fact("flight_recorder.all_started")
    headline = Fact("flight_recorder.no_straggler", place=stuck[0].place)
    chain = stuck + hang.open.chain_to(suspects)
    finding = hang.finding(
        "no_straggler", Level.SYMPTOM, headline, [why, *_code(hang, chain)], chain, suspects=suspects
    )
    finding.certainty = "inferred"
    return finding


def no_all_clear(hang: CollectiveHang) -> Finding | None:
    """An all-clear needs a dump of every rank, with calls that have all finished."""
    if hang.open.calls or any(hang.open.of_rank.values()):
        return _undecided(hang, [Fact("flight_recorder.no_culprit")], hang.open.calls)
    if missing := hang.open.snapshot.missing:
        return _undecided(hang, [Fact("flight_recorder.dumps_missing", ranks=missing)])
    if not any(trace.calls for trace in hang.traces.values()):
        return _undecided(hang, [Fact("flight_recorder.no_calls")])
    return None


RULES = (
    dumps_of_different_moments,
    different_calls,
    straggler,
    rank_without_a_dump,
    deadlock,
    all_members_present,
    no_all_clear,
)
