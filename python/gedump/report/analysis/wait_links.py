"""A finding's waits in words."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence

from gedump.diagnosis.waits import Wait
from gedump.records.where import Process
from gedump.report.results import WaitLink
from gedump.report.wording import name_of, names_of, say
from gedump.translation import tr


def link_of(wait: Wait[Process]) -> WaitLink:
    return WaitLink(names_of(wait.waiters), names_of(wait.awaited), say(wait.place) if wait.place else "")


def links_by_place(waits: Sequence[Wait[Process]]) -> list[WaitLink]:
    """Inside a collective, ranks wait for their neighbours. What matters is whom they all wait for."""
    together: dict[object, list[Wait[Process]]] = defaultdict(list)
    for wait in waits:
        together[wait.place if wait.place and say(wait.place) else wait].append(wait)
    return [link_of(same[0]) if len(same) == 1 else _shared_link(same) for same in together.values()]


def _shared_link(waits: Sequence[Wait[Process]]) -> WaitLink:
    waiters = [process for wait in waits for process in wait.waiters]
    inside = set(map(name_of, waiters))
    awaited = [process for wait in waits for process in wait.awaited]
    link = link_of(Wait(waiters, [item for item in awaited if name_of(item) not in inside], waits[0].place))
    if awaited and not link.awaited:
        link.awaited = tr("each other")
    return link
