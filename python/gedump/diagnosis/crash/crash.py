"""What the rules judge, and the finding that they make of it."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from gedump.diagnosis.crash.error_log import ErrorLog, error_log
from gedump.diagnosis.crash.peers import Party, Peers, collective_of, identity_of
from gedump.diagnosis.finding import Ending, Finding, Level
from gedump.diagnosis.waits import Wait
from gedump.job import clocks
from gedump.job.attempts import Attempt
from gedump.job.processes import ProcessLog
from gedump.records.facts import Fact
from gedump.records.logs import LogEvent
from gedump.records.where import Moment, Process

WAITING = ("hccl_timeout", "hccl_connect")
_MAX_WAITS = 24
_MAX_PLACES = 3
_PROGRESS_THAT_FORGIVES = 100
_DAY = 86400


def identities(parties: Iterable[Party]) -> list[Process]:
    return list(map(identity_of, parties))


def processes_of(logs: Iterable[ErrorLog]) -> list[Process]:
    return [log.process.identity for log in logs]


def cited(event: LogEvent, claim: Fact) -> Fact:
    return Fact("logs.at", file=event.file.path, line=event.line, time=event.at.time_of_day(), claim=claim)


def quoted(log: ErrorLog) -> Fact:
    assert log.event
    return cited(log.event, Fact("logs.quote", who=log.process.identity, text=log.event.text))


def earliest(logs: Sequence[ErrorLog]) -> ErrorLog:
    """In one file the lines tell it, and else the clocks."""
    events = {log: log.event for log in logs if log.event}
    if len({event.file for event in events.values()}) == 1:
        return min(events, key=lambda log: events[log].line)
    return min(events, key=lambda log: clocks.order(log.at))


def is_before(first: ErrorLog, second: ErrorLog, by_more_than: float = 0) -> bool:
    """Only one host's clock can tell."""
    hosts = {(log.process.where.root, log.process.server) for log in (first, second)}
    return len(hosts) == 1 and clocks.is_before(first.at, second.at, by_more_than)


def _last_chance(process: ProcessLog) -> ErrorLog:
    log = error_log(process, forgiving=False)
    return log if log.fault and log.fault.progress_after < _PROGRESS_THAT_FORGIVES else error_log(process)


class Crash:
    """The errors in the logs of one attempt, and who waits for whom."""

    def __init__(self, attempt: Attempt, *, has_unread_logs: bool) -> None:
        self.attempt, self.has_unread_logs = attempt, has_unread_logs
        self.logs = {process: error_log(process) for process in attempt.processes}
        logs = self.logs.values()
        if any(log.has_died for log in logs) and not any(log.fault or log.wait for log in logs):
            # The job died, so an error that seemed survived may be the cause after all.
            self.logs = {process: _last_chance(process) for process in attempt.processes}
        self.peers = Peers(attempt, list(self.logs.values()))
        self.graph = self.peers.graph()

    def faulted(self, role: str) -> list[ErrorLog]:
        return [log for log in self.logs.values() if log.fault and log.fault.role == role]

    def finding(
        self,
        cause: str,
        source: ErrorLog,
        subjects: Sequence[ErrorLog],
        culprits: Sequence[Party],
        suspects: Sequence[Party] = (),
    ) -> Finding:
        """`source` is the log that tells most. The headline speaks of the culprits, or else of `subjects`."""
        waiters = self.waiters(but=culprits)
        operator = collective_of(source) or None
        who = identities(culprits) or processes_of(subjects)
        present = {process.rank for process in self.attempt.processes}
        chain = self.graph.chain_to(culprits) or self.graph.waits
        return Finding(
            cause=cause,
            level=_level(cause, culprits),
            headline=Fact(f"logs.{cause}", who=who),
            certainty="inferred" if culprits else "unknown",
            culprits=identities(culprits),
            suspects=identities(suspects),
            victims=processes_of(waiters) if culprits else [],
            operator=operator,
            at=source.at,
            endings=list(self._endings(culprits)),
            waits=[
                Wait(identities(wait.waiters), identities(wait.awaited), wait.place)
                for wait in chain[:_MAX_WAITS]
            ],
            missing_ranks=[rank for rank in range(self.attempt.world_size or 0) if rank not in present],
        )

    def waiters(self, but: Sequence[Party]) -> list[ErrorLog]:
        left_out = set(but)
        return [log for log in self.peers.waiters if log.process not in left_out]

    def timeouts(self, culprits: Sequence[Party], since: Moment) -> Iterator[Fact]:
        """Where the other ranks gave up, and how long after `since`."""
        by_place = defaultdict(list)
        for log in self.waiters(but=culprits):
            by_place[log.wait and log.wait.cause, collective_of(log)].append(log)
        for logs in sorted(by_place.values(), key=len, reverse=True)[:_MAX_PLACES]:
            event = earliest(logs).wait
            assert event
            claim = gave_up(event.cause, logs, collective_of(logs[0]))
            delay = clocks.seconds_between(since, event.at) or 0
            yield cited(event, Fact("logs.later", claim=claim, seconds=delay) if 1 < delay < _DAY else claim)

    def _endings(self, culprits: Sequence[Party]) -> Iterator[Ending]:
        for process, log in self.logs.items():
            if log.fault:
                yield Ending(process.identity, "faulted", log.at, log.fault.cause)
            elif log.wait:
                yield Ending(process.identity, "waiting", log.at, log.wait.cause)
            elif log.unexplained:
                yield Ending(
                    process.identity, "silent", log.at, log.unexplained.cause or Fact("logs.unknown_kind")
                )
            elif process.is_worker:
                yield Ending(process.identity, "silent")
        yield from (Ending(party, "absent") for party in culprits if isinstance(party, Process))


def gave_up(cause: str, logs: Sequence[ErrorLog], collective: str) -> Fact:
    who = processes_of(logs)
    if cause == "hccl_connect":
        return Fact("logs.could_not_connect", who=who, collective=collective)
    return Fact("logs.timed_out", who=who, collective=collective)


def _level(cause: str, culprits: Sequence[Party]) -> Level:
    if cause == "undecided":
        return Level.UNDECIDED
    if cause not in WAITING:
        return Level.OWN_FAULT
    return Level.TIMEOUT if any(party.rank is not None for party in culprits) else Level.SYMPTOM
