"""Tells a verdict on logs: the headline, the evidence with its lines, and every rank's part."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence

from gedump.diagnosis.crash.details import details_of, details_of_unknown, operator_of
from gedump.diagnosis.crash.outcomes import Outcome
from gedump.diagnosis.crash.peers import Absent, Party, collective_of
from gedump.diagnosis.crash.processes import Process
from gedump.diagnosis.crash.verdict import Judge, Verdict, earliest
from gedump.diagnosis.findings import Citation, Conclusion, Failure, Member, WaitLink
from gedump.records.causes import CAUSES
from gedump.records.logs import LogEvent
from gedump.wording import abridged, counted, duration, levels, listed

_MAX_QUOTE = 200
_MAX_LINKS = 24
# What CANN puts around a message: the source file, thread, function, pid and time, and a core's registers.
_CLUTTER = re.compile(
    r"^\s*\[[\w.]+:\d+\]\s*(\[\d+\]|\d+ \w+:)?\s*(\[\w+\]\[\w+\])?|\[FUNC:.*"
    r"| ?\[PID: ?\d+\] [\d:.-]{20,}( \(E\w+\))?|, serial number is \d+|, dump info:.*"
)
_WAITING = {"hccl_timeout": "timed out", "hccl_connect": "could not connect"}


def name_of(party: Party) -> str:
    if party.rank is not None:
        return f"rank {party.rank}"
    if isinstance(party, Absent):
        return party.description
    if party.device is not None:
        return f"device {party.device}" + (f" of {party.server}" if party.server else "")
    return party.label or (f"process {party.pid}" if party.pid else "the job")


def names_of(parties: Iterable[Party]) -> str:
    parties = list(parties)
    ranks = {party.rank for party in parties if party.rank is not None}
    others = list(dict.fromkeys(name_of(party) for party in parties if party.rank is None))
    return ", ".join([*([listed("rank", ranks)] if ranks else []), *abridged(others, 4)])


def _cite(event: LogEvent, text: str) -> Citation:
    return Citation(f"{event.at.time_of_day()}  {text}".strip(), event.file.path, event.line)


def _quote(event: LogEvent) -> str:
    text = _CLUTTER.sub("", event.text).strip()
    return text if len(text) <= _MAX_QUOTE else f"{text[: _MAX_QUOTE // 2]} ... {text[-_MAX_QUOTE // 2 :]}"


class _Teller:
    def __init__(self, judge: Judge, verdict: Verdict) -> None:
        self.judge, self.verdict = judge, verdict
        self.waiters = [item for item in judge.peers.waiters if item.process not in verdict.culprits]
        self.is_fault = verdict.source.fault is not None and verdict.notice is None
        self.operator = (
            operator_of(verdict.source, verdict.cause)
            if self.is_fault
            else collective_of(verdict.source) or None
        )
        self.has_hosts = (
            len({process.where.root for process in judge.attempt.processes if process.is_worker}) > 1
        )

    def host(self, party: Party) -> str | None:
        if isinstance(party, Absent):
            return party.server or None
        is_named_folder = self.has_hosts or not all(stream.is_console for stream in party.streams)
        return party.where.host if is_named_folder else party.server or None

    def headline(self) -> str:
        verdict = self.verdict
        in_operator = f" in {self.operator}" if self.operator else ""
        if not self.is_fault and not verdict.culprits and verdict.cause in _WAITING:
            who = names_of(item.process for item in self.waiters)
            return f"{who} {_WAITING[verdict.cause]}{in_operator}, and the logs do not show who is to blame"
        if (
            verdict.source.unexplained
            and verdict.source.unexplained.role in ("aftermath", "exit")
            and verdict.cause == "undecided"
        ):
            return "the job stopped, and the logs do not show why"
        subjects = verdict.culprits or [item.process for item in verdict.alike] or [verdict.source.process]
        phrase = CAUSES[verdict.cause].phrase
        if verdict.cause == "host_error":
            phrase = f"raised {verdict.source.fields['type'].rpartition('.')[2]}"
        if len(subjects) > 1:
            phrase = re.sub(r"^has\b", "have", phrase).replace(" its ", " their ")
        text = f"{names_of(subjects)} {phrase}{in_operator if self.is_fault else ''}"
        if self.waiters and verdict.culprits:
            text += f", and {counted(len(self.waiters), 'rank')} then timed out"
        return text

    def culprit(self) -> str:
        verdict = self.verdict
        if verdict.culprits:
            first = verdict.culprits[0]
            device = None if first.device is None or first.rank is None else f"device {first.device}"
            host = None if first.server and first.server in name_of(first) else self.host(first)
            place = ", ".join(filter(None, [host, device]))
            fields = verdict.source.fields if self.is_fault else {}
            task = levels(stream=fields.get("stream"), task=fields.get("task"))
            if len(verdict.culprits) > 1:
                return names_of(verdict.culprits)
            return ", ".join(filter(None, [name_of(first) + (f" ({place})" if place else ""), task]))
        if verdict.suspects:
            return f"unknown; suspects: {names_of(verdict.suspects)}"
        if len(verdict.alike) > 1:
            return "no single rank: they fail in the same way, so check the program and set-up"
        return "the call or the set-up, and not one rank" if self.is_fault else "unknown"

    def evidence(self) -> list[Citation]:
        verdict = self.verdict
        source, event = verdict.source, verdict.source.event
        citations = []
        if verdict.notice:
            citations.append(_cite(verdict.notice, f"HCCL reports: {_quote(verdict.notice)}"))
        if event and (self.is_fault or not self.waiters):
            citations.append(_cite(event, f"{name_of(source.process)}: {_quote(event)}"))
            if others := [item for item in verdict.alike if item is not source and item.event]:
                citations.append(
                    _cite(
                        others[0].event or event, f"the same on {names_of(item.process for item in others)}"
                    )
                )
        citations += [
            _cite(item.fault, f"{name_of(item.process)} also failed (order unknown): {_quote(item.fault)}")
            for item in verdict.unordered[:2]
            if item.fault
        ]
        if self.judge.peers.assumes_one_group and any(
            isinstance(party, Absent) and party.rank is not None for party in verdict.culprits
        ):
            citations.append(
                Citation("there are no run logs, so communicator ranks are used as global ranks")
            )
        citations += self._waiting(event if self.is_fault else None)
        if event and verdict.remark:
            odd = (
                self.judge.outcomes.get(verdict.culprits[0])
                if verdict.culprits and isinstance(verdict.culprits[0], Process)
                else None
            )
            citations.append(
                _cite(
                    (odd and odd.event) or event, f"{names_of(verdict.culprits) or 'some'} {verdict.remark}"
                )
            )
        elif event and not self.is_fault:
            citations += [Citation(text, event.file.path, event.line) for text in self._about_the_awaited()]
        return citations

    def _waiting(self, fault: LogEvent | None) -> list[Citation]:
        by_place = defaultdict(list)
        for outcome in self.waiters:
            by_place[outcome.wait and outcome.wait.cause, collective_of(outcome)].append(outcome)
        citations = []
        for (cause, collective), outcomes in sorted(by_place.items(), key=lambda item: -len(item[1]))[:3]:
            event = earliest(outcomes).wait
            assert event
            text = f"{names_of(item.process for item in outcomes)} {_WAITING[cause or '']}"
            text += f" in {collective}" if collective else ""
            if fault and fault.at and event.at and 1 < (later := event.at.seconds - fault.at.seconds) < 86400:
                text += f", {duration(later)} later"
            citations.append(_cite(event, text))
        return citations

    def _about_the_awaited(self) -> list[str]:
        verdict = self.verdict
        if verdict.suspects:
            return [f"the waits lead to {names_of(verdict.suspects)}, which may be victims too"]
        silent = [party for party in verdict.culprits if isinstance(party, Process)]
        absent = [party for party in verdict.culprits if isinstance(party, Absent)]
        lines = [f"the others wait for {names_of(silent)}, whose log shows no wait"] if silent else []
        return lines + (
            [f"the others wait for {names_of(absent)}, of which there is no log"] if absent else []
        )

    def members(self) -> list[Member]:
        outcomes = [item for item in self.judge.outcomes.values() if item.process.is_worker or item.event]
        start = min(
            (
                item.event.at.seconds
                for item in outcomes
                if item.event and item.event.at and not item.event.at.is_yearless
            ),
            default=0,
        )
        culprits = set(self.verdict.culprits)
        members = [self._member(outcome, start, outcome.process in culprits) for outcome in outcomes]
        members += [
            Member(
                name=name_of(party),
                state="absent",
                is_culprit=True,
                rank=party.rank,
                host=self.host(party),
                device=party.device,
            )
            for party in self.verdict.culprits
            if isinstance(party, Absent)
        ]
        return sorted(members, key=lambda member: (member.rank is None, member.rank or 0))

    def _member(self, outcome: Outcome, start: float, is_culprit: bool) -> Member:
        process, event = outcome.process, outcome.event
        is_dated = event is not None and bool(event.at) and (not event.at.is_yearless or not start)
        return Member(
            name=name_of(process),
            state="faulted" if outcome.fault else "waiting" if outcome.wait else "silent",
            is_culprit=is_culprit,
            rank=process.rank,
            host=self.host(process),
            device=process.device,
            pid=process.pid,
            seconds=round(event.at.seconds - start, 3) if event and is_dated else None,
            what=event.cause or "an error of no known kind" if event else "",
        )

    def waits(self) -> list[WaitLink]:
        graph = self.judge.graph
        chain = graph.chain_to(self.verdict.culprits) or graph.waits
        return [
            WaitLink(names_of(wait.waiters), names_of(wait.awaited), wait.place)
            for wait in chain[:_MAX_LINKS]
        ]


def tell(judge: Judge, verdict: Verdict) -> Failure:
    teller = _Teller(judge, verdict)
    details, advice = details_of(verdict.source, verdict.cause) if teller.is_fault else ({}, [])
    if verdict.cause == "undecided":
        details = details_of_unknown(verdict.source)
    culprits: Sequence[Party] = verdict.culprits
    headline, event = teller.headline(), verdict.source.event
    is_unattributed = not teller.is_fault and not culprits
    conclusion = Conclusion(
        cause=verdict.cause,
        headline=headline[0].upper() + headline[1:],
        certainty="unknown" if is_unattributed else verdict.certainty,
        culprit_ranks=sorted({party.rank for party in culprits if party.rank is not None}),
        culprit_hosts=list(dict.fromkeys(filter(None, map(teller.host, culprits)))),
        culprit_devices=sorted({party.device for party in culprits if party.device is not None}),
        op_name=teller.operator,
        evidence=teller.evidence(),
        advice=[*advice, *CAUSES[verdict.cause].advice],
    )
    if is_unattributed and verdict.cause in _WAITING:
        conclusion.advice[0] = CAUSES["undecided"].advice[0]
    present = {process.rank for process in judge.attempt.processes}
    return Failure(
        source="logs",
        conclusion=conclusion,
        culprit=teller.culprit(),
        time=event.at.iso() if event else None,
        details=details,
        missing_ranks=[rank for rank in range(judge.attempt.world_size or 0) if rank not in present],
        members=teller.members(),
        waits=teller.waits(),
    )
