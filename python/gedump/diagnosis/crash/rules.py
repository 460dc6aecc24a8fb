"""The rules that choose the cause of a failure in logs. The first that applies decides."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence

from gedump.diagnosis.crash.calls import odd_call
from gedump.diagnosis.crash.crash import (
    WAITING,
    Crash,
    cited,
    earliest,
    gave_up,
    identities,
    is_before,
    processes_of,
    quoted,
)
from gedump.diagnosis.crash.details import meanings
from gedump.diagnosis.crash.error_log import ErrorLog
from gedump.diagnosis.crash.faults import fault_finding, first_fault
from gedump.diagnosis.crash.peers import Party, collective_of, notices
from gedump.diagnosis.finding import Finding
from gedump.job.processes import ProcessLog
from gedump.records.facts import Fact
from gedump.records.logs import LogEvent
from gedump.records.where import Moment, Process

_TEARDOWN_SECONDS = 5
_HEARTBEAT_CAUSES = {
    "lost": "process_exit",
    "stuck": "hccl_timeout",
    "cqe": "network",
    "inconsistent": "hccl_mismatch",
}


def own_fault(crash: Crash) -> Finding | None:
    """A rank's own fault, unless others had given up before it."""
    faulted = crash.faulted("fault")
    if crash.peers.waiters:
        first_to_give_up = earliest(crash.peers.waiters)
        faulted = [log for log in faulted if not is_before(first_to_give_up, log, _TEARDOWN_SECONDS)]
    # A launcher kills the rest after any failure, and reports exits only when it next looks.
    telling = [log for log in faulted if log.cause != "process_exit"]
    return fault_finding(crash, telling or faulted, "shown") if faulted else None


def _noticed(crash: Crash) -> Iterator[tuple[LogEvent, Party]]:
    for process, event in notices(crash.attempt):
        if (peer := crash.peers.noticed(event, process)) is not None:
            yield event, peer


def lost_heartbeat(crash: Crash) -> Finding | None:
    """A rank that the others lost or found stuck, and that is not itself waiting."""
    witnesses = [log for log in crash.logs.values() if log.event]
    lost = next((pair for pair in _noticed(crash) if not crash.graph.is_waiting(pair[1])), None)
    if not lost or not witnesses:
        return None  # Every rank is lost when a job ends.
    event, peer = lost
    if isinstance(peer, ProcessLog) and crash.logs[peer].fault:
        return fault_finding(crash, [crash.logs[peer]], "inferred")
    status = event.fields.get("status", "")
    cause = next((cause for word, cause in _HEARTBEAT_CAUSES.items() if word in status), "hccl_connect")
    return _wait_finding(crash, cause, earliest(crash.peers.waiters or witnesses), [peer], notice=event)


def lost_each_other(crash: Crash) -> Finding | None:
    """Both are alive and waiting, so the link between them is down."""
    losses = {}
    for event, peer in _noticed(crash):
        fields = event.fields
        if "lost" in fields.get("status", ""):
            losses[f"{fields.get('peer_server')}/{fields.get('peer_device')}", fields.get("informer")] = (
                event,
                peer,
            )
    mutual = [found for (lost, informer), found in losses.items() if (informer, lost) in losses]
    if not mutual or not crash.peers.waiters:
        return None
    ends = list(dict.fromkeys(peer for _, peer in mutual))
    return _wait_finding(crash, "network", earliest(crash.peers.waiters), [], ends, notice=mutual[0][0])


def fault_that_a_peer_may_cause(crash: Crash) -> Finding | None:
    """It counts since no peer has failed. Of broken links, only the end that they all share is to blame."""
    if not (faulted := crash.faulted("secondary")):
        return None
    links = {
        (log.process, crash.peers.addressed(log.fields, log.process)): None
        for log in faulted
        if "peer_ip" in log.fields
    }
    if first_fault(faulted).cause != "network" or not links:
        return fault_finding(crash, faulted, "inferred")
    ends = Counter(end for link in links for end in link if end is not None)
    shared = [end for end, count in ends.items() if count == len(links)]
    return fault_finding(crash, faulted, "inferred", (shared, [] if shared else list(ends)))


def late_fault_of_an_awaited_rank(crash: Crash) -> Finding | None:
    """Its fault came after the timeouts, but the others were waiting for it."""
    ends = [crash.logs[party] for party in crash.graph.blame().culprits if isinstance(party, ProcessLog)]
    faulted = [log for log in ends if log.fault]
    return fault_finding(crash, faulted, "inferred") if faulted else None


def odd_call_in_a_group(crash: Crash) -> Finding | None:
    """No rank with a log is late, but some wait in another call than the rest."""
    is_any_late = any(isinstance(party, ProcessLog) for party in crash.graph.blame().culprits)
    if is_any_late or not (odd := odd_call(crash.peers)):
        return None
    first = earliest(crash.peers.waiters)
    event = (odd.members or [first])[0].event
    assert event
    why = cited(event, Fact("logs.odd_ones", who=processes_of(odd.members) or None, how=odd.how))
    return _wait_finding(crash, odd.cause, first, [log.process for log in odd.members], why=why)


def end_of_the_waits(crash: Crash) -> Finding | None:
    """The ranks that are waited for, and wait for nobody."""
    if not crash.peers.waiters:
        return None
    first, blame = earliest(crash.peers.waiters), crash.graph.blame()
    assert first.wait
    present: list[Party] = [party for party in blame.culprits if isinstance(party, ProcessLog)]
    ends = present or blame.culprits or _waiting_for_itself(crash, blame.suspects)
    if ends and _are_credible(crash, ends, first.wait.cause):
        return _wait_finding(crash, first.wait.cause, first, ends)
    in_cycles = [party for cycle in blame.cycles for party in cycle]
    return _wait_finding(crash, first.wait.cause, first, [], ends or blame.suspects or in_cycles)


def _waiting_for_itself(crash: Crash, suspects: list[Party]) -> list[Party]:
    """A rank whose only wait is for another of its own streams, while the rest wait for it."""
    if len(suspects) != 1 or not isinstance(suspects[0], ProcessLog):
        return []
    attempt, groups = crash.attempt, filter(None, crash.peers.group_of.values())
    is_whole = all(len(attempt.groups[group]) == attempt.sizes[group] for group in groups)
    return suspects if is_whole and crash.logs[suspects[0]].fields.get("peer") == "local" else []


def _are_credible(crash: Crash, ends: list[Party], cause: str) -> bool:
    """Most ranks are silent if a launcher killed them early, and absent if only a few logs were given."""
    waiters = crash.peers.waiters
    if isinstance(ends[0], ProcessLog):
        return len(ends) <= len(waiters)
    if crash.has_unread_logs:
        return False
    if any("absentees" in log.fields or "arrived" in log.fields for log in waiters):
        return True  # HCCL lists those who did not come to the root.
    if cause == "hccl_connect" and len(ends) == 1 and crash.peers.names_peers:
        return True  # A link has one other end.
    given = sum(process.is_worker for process in crash.attempt.processes)
    size = crash.attempt.world_size or max(crash.attempt.sizes.values(), default=0)
    return size - given == len(ends) < min(len(waiters), given)


def unknown_error(crash: Crash) -> Finding | None:
    """An error that fits no signature is still no all-clear."""
    erring = {log: log.unexplained for log in crash.logs.values() if log.unexplained}
    if not erring:
        return None
    telling = [log for log, event in erring.items() if event.role not in ("aftermath", "exit")]
    first = earliest(telling or list(erring))
    finding = crash.finding("undecided", first, [first], [])
    finding.facts = [quoted(first), *meanings(first.process.events)[:3]]
    if not telling:
        finding.headline = Fact("logs.stopped")
    return finding


def _wait_finding(
    crash: Crash,
    cause: str,
    source: ErrorLog,
    culprits: Sequence[Party],
    suspects: Sequence[Party] = (),
    *,
    notice: LogEvent | None = None,
    why: Fact | None = None,
) -> Finding:
    finding, waiters = crash.finding(cause, source, [source], culprits, suspects), crash.waiters(but=culprits)
    if cause in WAITING and not culprits:
        finding.headline = Fact("logs.nobody_to_blame", claim=gave_up(cause, waiters, collective_of(source)))
    elif suspects:
        finding.headline = Fact(f"logs.{cause}", who=finding.suspects)
    if notice:
        finding.facts.append(cited(notice, Fact("logs.hccl_reports", text=notice.text)))
    if not waiters:
        finding.facts.append(quoted(source))
    if crash.peers.assumes_one_group and any(
        isinstance(item, Process) and item.rank is not None for item in culprits
    ):
        finding.facts.append(Fact("logs.group_ranks_used"))
    finding.facts += crash.timeouts(culprits, since=Moment())
    finding.facts += [why] if why else _about_the_awaited(source, culprits, suspects)
    return finding


def _about_the_awaited(
    source: ErrorLog, culprits: Sequence[Party], suspects: Sequence[Party]
) -> Iterator[Fact]:
    assert source.event
    file, line = source.event.file.path, source.event.line
    if suspects:
        yield Fact("logs.waits_lead_to", file=file, line=line, who=identities(suspects))
    if silent := [party.identity for party in culprits if isinstance(party, ProcessLog)]:
        yield Fact("logs.awaited_is_silent", file=file, line=line, who=silent)
    if absent := [party for party in culprits if isinstance(party, Process)]:
        yield Fact("logs.awaited_is_absent", file=file, line=line, who=absent)


RULES = (
    own_fault,
    lost_heartbeat,
    lost_each_other,
    fault_that_a_peer_may_cause,
    late_fault_of_an_awaited_rank,
    odd_call_in_a_group,
    end_of_the_waits,
    unknown_error,
)
