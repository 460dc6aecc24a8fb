"""Chooses the cause of one attempt's failure. The first rule that applies decides:

1. A rank's own fault, unless others had given up before it.
2. A rank that the others' heartbeats lost or found stuck.
3. A fault that a peer's failure could have caused, had there been one.
4. The end of the chain of waits.
5. An error that fits no signature.
"""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

from gedump.diagnosis.crash.attempts import Attempt
from gedump.diagnosis.crash.outcomes import Outcome, outcome_of
from gedump.diagnosis.crash.peers import Absent, Party, Peers, notices
from gedump.diagnosis.crash.processes import Process
from gedump.records.causes import CAUSES
from gedump.records.logs import LogEvent

_TOGETHER_SECONDS = 60
_TEARDOWN_SECONDS = 5


@dataclass
class Verdict:
    cause: str
    certainty: Literal["shown", "inferred", "unknown"]
    source: Outcome
    """The process whose lines tell most."""
    culprits: list[Party] = field(default_factory=list)
    alike: list[Outcome] = field(default_factory=list)
    """All that failed as `source` did."""
    unordered: list[Outcome] = field(default_factory=list)
    """Those with another fault, which the logs do not place after that of `source`."""
    suspects: list[Party] = field(default_factory=list)
    remark: str = ""
    notice: LogEvent | None = None


def _is_before(some: Outcome, other: Outcome, seconds: float = 0) -> bool:
    """Only one host's clock can tell."""
    first, second = some.event, other.event
    is_one_host = (some.process.where.root, some.process.server) == (
        other.process.where.root,
        other.process.server,
    )
    if not (first and second and first.at and second.at and is_one_host):
        return False
    return first.at.is_yearless == second.at.is_yearless and second.at.seconds - first.at.seconds > seconds


def earliest(outcomes: Sequence[Outcome]) -> Outcome:
    events = {outcome: outcome.event for outcome in outcomes if outcome.event}
    if len({event.file for event in events.values()}) == 1:
        return min(events, key=lambda outcome: events[outcome].line)
    return min(events, key=lambda outcome: events[outcome].at.micros or 1 << 62)


def _likeness(outcome: Outcome) -> tuple[str, ...]:
    fields = outcome.fields
    return (
        outcome.fault.cause if outcome.fault else "",
        fields.get("type", ""),
        re.sub(r"[\d_].*", "", fields.get("kernel", "")),
    )


def _is_unordered(first: Outcome, other: Outcome) -> bool:
    is_other_file = first.event and other.event and first.event.file != other.event.file
    return bool(is_other_file) and _likeness(other)[0] != _likeness(first)[0] and not _is_before(first, other)


class Judge:
    def __init__(self, attempt: Attempt, *, has_unread_logs: bool) -> None:
        self.attempt, self.has_unread_logs = attempt, has_unread_logs
        self.outcomes = {process: outcome_of(process) for process in attempt.processes}
        ended = list(self.outcomes.values())
        if any(item.has_died for item in ended) and not any(item.fault or item.wait for item in ended):
            # The job died, so an error that seemed survived may be the cause after all.
            self.outcomes = {process: _last_chance(process) for process in attempt.processes}
        self.peers = Peers(attempt, list(self.outcomes.values()))
        self.graph = self.peers.graph()

    def verdict(self) -> Verdict | None:
        rules = self._own_fault, self._heartbeat, self._secondary_fault, self._waits, self._unknown_error
        return next(filter(None, (rule() for rule in rules)), None)

    def _faulted(self, role: str) -> list[Outcome]:
        return [outcome for outcome in self.outcomes.values() if outcome.fault and outcome.fault.role == role]

    def _own_fault(self) -> Verdict | None:
        faulted = self._faulted("fault")
        if self.peers.waiters:
            gave_up = earliest(self.peers.waiters)
            faulted = [item for item in faulted if not _is_before(gave_up, item, _TEARDOWN_SECONDS)]
        # A launcher kills the rest after any failure, and reports exits only when it next looks.
        telling = [item for item in faulted if _likeness(item)[0] != "process_exit"]
        return self._of_faults(telling or faulted, "shown") if faulted else None

    def _of_faults(self, faulted: list[Outcome], certainty: Literal["shown", "inferred"]) -> Verdict:
        # Whoever only passes an exception on has no device and no rank.
        workers = [
            item for item in faulted if item.process.is_worker or item.process.label.startswith("Worker")
        ]
        first = earliest(faulted)
        if (
            not first.process.is_worker
            and workers
            and _likeness(first)[0] in ("host_error", _likeness(workers[0])[0])
        ):
            first = earliest(workers)
        cause = _likeness(first)[0]
        if cause == "host_error" and (
            carried := [
                item
                for item in faulted
                if not _is_before(first, item, _TOGETHER_SECONDS)
                and _likeness(item)[0] not in ("host_error", "process_exit")
            ]
        ):
            first = earliest(carried)
            cause = _likeness(first)[0]
        alike = [
            item
            for item in workers or faulted
            if _likeness(item) == _likeness(first) and not _is_before(first, item, _TOGETHER_SECONDS)
        ]
        alike = alike or [first]
        verdict = Verdict(cause, certainty, first, alike=alike)
        verdict.unordered = [item for item in faulted if _is_unordered(first, item)]
        if verdict.unordered:
            verdict.certainty = "inferred"
        others = len(self.peers.waiters)
        size = self.attempt.world_size or sum(process.is_worker for process in self.attempt.processes)
        is_general = len(alike) > 1 and not others and 2 * len(alike) > size
        if not is_general and (CAUSES[cause].blames_the_rank or others):
            verdict.culprits = [item.process for item in alike]
        if cause == "hccl_mismatch":
            verdict.culprits, verdict.suspects = [], [item.process for item in alike]
        return verdict

    def _heartbeat(self) -> Verdict | None:
        witnesses = [item for item in self.outcomes.values() if item.event]
        if not witnesses:
            return None  # Every rank is lost when a job ends.
        told = [(event, self.peers.noticed(event, process)) for process, event in notices(self.attempt)]
        lost = [(event, peer) for event, peer in told if peer is not None and not self.graph.is_waiting(peer)]
        if not lost:
            return self._lost_each_other(told)
        event, peer = lost[0]
        status = event.fields.get("status", "").lower()
        if isinstance(peer, Process) and self.outcomes[peer].fault:
            return self._of_faults([self.outcomes[peer]], "inferred")
        causes = {
            "lost": "process_exit",
            "stuck": "hccl_timeout",
            "cqe": "network",
            "inconsistent": "hccl_mismatch",
        }
        cause = next((cause for word, cause in causes.items() if word in status), "hccl_connect")
        return Verdict(cause, "inferred", earliest(self.peers.waiters or witnesses), [peer], notice=event)

    def _lost_each_other(self, told: list[tuple[LogEvent, Party | None]]) -> Verdict | None:
        """Both are alive and waiting, so the link between them is down."""
        losses = {
            (
                f"{event.fields.get('peer_server')}/{event.fields.get('peer_device')}",
                event.fields.get("informer"),
            ): (event, peer)
            for event, peer in told
            if "lost" in event.fields.get("status", "").lower() and peer
        }
        mutual = [found for (lost, informer), found in losses.items() if (informer, lost) in losses]
        if not mutual or not self.peers.waiters:
            return None
        ends = list(dict.fromkeys(peer for _, peer in mutual if peer))
        return Verdict(
            "network", "inferred", earliest(self.peers.waiters), suspects=ends, notice=mutual[0][0]
        )

    def _secondary_fault(self) -> Verdict | None:
        faulted = self._faulted("secondary")
        if not faulted:
            return None
        verdict = self._of_faults(faulted, "inferred")
        links = [
            (item.process, self.peers.addressed(item.fields, item.process))
            for item in faulted
            if "peer_ip" in item.fields
        ]
        if verdict.cause == "network" and links:
            ends = Counter(end for link in set(links) for end in link if end is not None)
            shared = [end for end, count in ends.items() if count == len(set(links))]
            verdict.culprits, verdict.suspects = shared, [] if shared else list(ends)
        return verdict

    def _waits(self) -> Verdict | None:
        if not self.peers.waiters:
            return None
        first = earliest(self.peers.waiters)
        verdict = Verdict(first.wait.cause if first.wait else "", "inferred", first)
        blame = self.graph.blame()
        present = [party for party in blame.culprits if isinstance(party, Process)]
        if faulted := [self.outcomes[process] for process in present if self.outcomes[process].fault]:
            return self._of_faults(faulted, "inferred")
        ends: list[Party] = [*present] or blame.culprits or self._waiting_for_themselves(blame.suspects)
        if not present and (odd := self.peers.odd_ones()):
            verdict.cause, verdict.culprits, verdict.remark = (
                odd[0],
                [item.process for item in odd[1]],
                odd[2],
            )
        elif ends and self._are_credible(ends, verdict.cause):
            verdict.culprits = ends
        else:
            verdict.suspects = ends or blame.suspects or [party for cycle in blame.cycles for party in cycle]
        return verdict

    def _waiting_for_themselves(self, suspects: list[Party]) -> list[Party]:
        """A rank whose only wait is for another of its own streams, while the rest wait for it."""
        own = [
            party
            for party in suspects
            if isinstance(party, Process) and self.outcomes[party].fields.get("peer") == "local"
        ]
        is_whole = all(
            len(self.attempt.groups[group]) == self.attempt.sizes[group]
            for group in self.peers.group_of.values()
            if group
        )
        return [*own] if is_whole and len(suspects) == len(own) == 1 else []

    def _are_credible(self, ends: list[Party], cause: str) -> bool:
        """Most ranks are silent if a launcher killed them early, and absent if only a few logs were given."""
        waiters = len(self.peers.waiters)
        if not isinstance(ends[0], Absent):
            return len(ends) <= waiters
        if self.has_unread_logs:
            return False
        # HCCL lists those who did not come to the root. A link has one other end.
        is_listed = any("absentees" in item.fields or "arrived" in item.fields for item in self.peers.waiters)
        is_named = is_listed or (cause == "hccl_connect" and len(ends) == 1 and self.peers.names_peers)
        given = sum(process.is_worker for process in self.attempt.processes)
        size = self.attempt.world_size or max(self.attempt.sizes.values(), default=0)
        return is_named or (len(ends) < waiters and 2 * given > size > 0 and size - given == len(ends))

    def _unknown_error(self) -> Verdict | None:
        erring = [outcome for outcome in self.outcomes.values() if outcome.unexplained]
        telling = [
            item for item in erring if item.unexplained and item.unexplained.role not in ("aftermath", "exit")
        ]
        return Verdict("undecided", "unknown", earliest(telling or erring)) if erring else None


def _last_chance(process: Process) -> Outcome:
    outcome = outcome_of(process, forgiving=False)
    return outcome if outcome.fault and outcome.fault.progress_after < 100 else outcome_of(process)
