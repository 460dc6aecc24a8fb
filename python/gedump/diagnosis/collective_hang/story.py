"""Tells a verdict on recorded collectives."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping

from gedump.diagnosis.collective_hang.verdict import Verdict
from gedump.diagnosis.collective_hang.waiting import OpenCall, Waiting
from gedump.diagnosis.findings import Citation, Conclusion, Failure, Member, WaitLink
from gedump.records.collectives import PythonStack
from gedump.records.where import Moment
from gedump.wording import listed

_MAX_LINKS = 12
_ADVICE = {
    "straggler": "the culprit has not reached the call: read its log, and check what its process is doing",
    "missing_rank": "if all hosts' dumps were copied, the process died or could not dump: read its log",
    "collective_mismatch": "find the branch that only some ranks take; one may have skipped an earlier call",
    "deadlock": "make all ranks call their groups in the same order",
    "no_straggler": "check the links; TORCH_HCCL_STATUS_SAVE_ENABLE=1 shows if a device began the call",
    "undecided": "dump all ranks while the job hangs, and give all their files",
}


def _headline(verdict: Verdict) -> str:
    place = verdict.meetings[0].place if verdict.meetings else ""
    culprits = listed("Rank", verdict.culprits, "holds", "hold")
    headlines = {
        "straggler": f"{culprits} up {place}",
        "missing_rank": f"{culprits} up {place}, and left no dump"
        if verdict.culprits
        else f"A rank without a dump holds up {place}",
        "collective_mismatch": f"The ranks disagree on {place}",
        "deadlock": f"Ranks wait for each other in a cycle through {place}",
        "no_straggler": f"All members are in {place}, and it does not finish",
    }
    return headlines.get(verdict.cause, "The recorded collectives do not show whether a rank is to blame")


def _links(meetings: list[OpenCall], culprits: list[int]) -> list[WaitLink]:
    """Calls of one kind that are equally far from the culprits make one link. A rank is in its nearest."""
    distance = dict.fromkeys(culprits, 0)
    alike = defaultdict(list)
    for meeting in meetings:
        own = 1 + min((distance[rank] for rank in meeting.awaited if rank in distance), default=0)
        if new := [rank for rank in meeting.waiters if rank not in distance or rank in culprits]:
            distance.update({rank: own for rank in new if rank not in culprits})
            alike[own, meeting.call.op, meeting.call.site or len(meeting.group.members)].append(meeting)
    links = []
    for same in list(alike.values())[:_MAX_LINKS]:
        waiters = {rank for meeting in same for rank in meeting.waiters}
        awaited = {rank for meeting in same for rank in meeting.awaited}
        place = same[0].place + (f" and {len(same) - 1:,} like it" if len(same) > 1 else "")
        links.append(WaitLink(listed("rank", waiters), listed("rank", awaited) if awaited else "", place))
    return links


def _members(waiting: Waiting, verdict: Verdict) -> list[Member]:
    snapshot = waiting.snapshot
    places = {rank: meeting.place for meeting in reversed(waiting.meetings) for rank in meeting.waiters}
    start = min((trace.at.micros for trace in snapshot.traces.values() if trace.at), default=0)
    culprits, members = set(verdict.culprits), []
    for rank in sorted({*snapshot.traces, *culprits, *verdict.suspects}):
        member = Member(name=f"rank {rank}", state="absent", is_culprit=rank in culprits, rank=rank)
        if trace := snapshot.traces.get(rank):
            member.state = "waiting" if rank in places else "silent"
            member.host, member.what = trace.where.host, places.get(rank, "")
            member.seconds = (
                (trace.at.micros - start) / 1e6 if trace.at and trace.source != "status" else None
            )
        members.append(member)
    return members


def _whereabouts(rank: int, waiting: Waiting, stacks: Mapping[int, PythonStack]) -> str:
    if rank in stacks:
        return f"rank {rank} is now at {stacks[rank].site}"
    trace = waiting.snapshot.traces.get(rank)
    if not trace or not trace.calls or trace.source == "status":
        return ""
    last = trace.calls[-1]
    place = OpenCall(waiting.snapshot.group(rank, last.group), last).place
    return f"rank {rank} last issued {place}" + (f", at {last.site}" if last.site else "")


def tell(waiting: Waiting, verdict: Verdict, stacks: Mapping[int, PythonStack]) -> Failure:
    traces, culprits = waiting.snapshot.traces, verdict.culprits
    nearest = verdict.meetings[0] if verdict.meetings else None
    witness = traces[nearest.waiters[0] if nearest else min(traces)]
    evidence = [Citation(text, witness.file.path) for text in verdict.reasons]
    if nearest and nearest.awaited:
        text = f"{listed('rank', nearest.waiters, 'waits', 'wait')} in {nearest.place}"
        evidence.insert(0, Citation(f"{text} for {listed('rank', nearest.awaited)}", witness.file.path))
    has_hosts = len({trace.where.root for trace in traces.values()}) > 1
    hosts = list(dict.fromkeys(traces[rank].where.host for rank in culprits if rank in traces and has_hosts))
    culprit = listed("rank", culprits) + (f" ({hosts[0]})" if len(hosts) == 1 else "")
    if not culprits:
        culprit = "unknown" + (f"; suspects: {listed('rank', verdict.suspects)}" if verdict.suspects else "")
    details = {
        "Code": [nearest.call.site]
        if nearest and nearest.call.site and verdict.cause != "collective_mismatch"
        else [],
        "Where": list(filter(None, (_whereabouts(rank, waiting, stacks) for rank in culprits[:3]))),
    }
    conclusion = Conclusion(
        cause=verdict.cause,
        headline=_headline(verdict),
        certainty="inferred" if culprits or verdict.cause == "no_straggler" else "unknown",
        culprit_ranks=culprits,
        culprit_hosts=hosts,
        op_name=nearest.call.op or None if nearest else None,
        evidence=evidence,
        advice=[_ADVICE[verdict.cause]],
    )
    return Failure(
        source="flight_recorder",
        conclusion=conclusion,
        culprit=culprit,
        # A status file has only the time at which its job began.
        time=None
        if witness.source == "status"
        else Moment(max(item.at.micros for item in traces.values())).iso(),
        details={label: lines for label, lines in details.items() if lines},
        missing_ranks=waiting.snapshot.missing,
        members=_members(waiting, verdict),
        waits=_links(verdict.meetings, culprits),
        suspect_ranks=verdict.suspects,
    )
