"""A job that was making steps and makes none, with the stacks of its processes."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from itertools import islice, takewhile

from gedump.diagnosis.finding import Finding, Level
from gedump.formats.folders import OUR_FOLDER, is_library
from gedump.job.parts import grouped
from gedump.job.runs import Run
from gedump.records.facts import Fact
from gedump.records.standstills import Frame, Stack, Standstill
from gedump.records.where import Process

_MAX_FRAMES = 5
_MAX_LINES = 40
_MAX_PLACES = 3
_STANDARD_LIBRARY = re.compile(r"/lib(64)?/python3[\d.t]*/(?!\w+-packages/)")
_WAITING_PLACES = ("/torch/distributed/", "/torch/autograd/", "/torch/nn/parallel/", OUR_FOLDER)
"""A rank whose innermost frame is there may only wait for another rank."""
_WAITS = (Level.KERNEL_HANG, Level.HANG, Level.HANG_WITHOUT_CULPRIT, Level.TIMEOUT)


def _own_frames(stack: Stack) -> list[Frame]:
    """A forked process still has the frames of its parent."""
    return list(takewhile(lambda frame: not frame.path.endswith("/multiprocessing/process.py"), stack.frames))


def _is_users(frame: Frame) -> bool:
    return not _STANDARD_LIBRARY.search(frame.path) and not is_library(frame.path)


def _shown_frames(stack: Stack) -> tuple[Frame, ...]:
    """What the process does, and the job's own code that called it."""
    frames = [frame for frame in _own_frames(stack) if OUR_FOLDER not in frame.path]
    # A wait in the standard library is told by the package that waits, such as a loader.
    caller = [frame for frame in frames if not _STANDARD_LIBRARY.search(frame.path)][:1]
    return tuple(dict.fromkeys([*frames[:1], *caller, *islice(filter(_is_users, frames), _MAX_FRAMES)]))


def _place(frame: Frame) -> Fact:
    return Fact("stall.place", path=frame.path, number=frame.line, function=frame.function)


def _who(stacks: Sequence[Stack]) -> list[Process]:
    return [Process(rank=stack.rank, pid=stack.pid) for stack in stacks]


def _lines(alike: Sequence[Stack]) -> Iterator[Fact]:
    who: object = _who(alike)
    if alike[0].is_worker:
        who = Fact(
            "stall.workers", count=len(alike), who=[item for item in _who(alike) if item.rank is not None]
        )
    if not (frames := _shown_frames(alike[0])):
        yield Fact("stall.no_answer", who=who)
        return
    yield Fact("stall.of", who=who)
    yield from (Fact("stall.frame", place=_place(frame)) for frame in frames)


def _is_waiting(stack: Stack) -> bool:
    return any(place in frame.path for frame in stack.frames[:1] for place in _WAITING_PLACES)


def _where(alike: Sequence[Stack]) -> Fact:
    frames = list(filter(_is_users, _own_frames(alike[0]))) or alike[0].frames
    return Fact("stall.is_at", who=_who(alike), place=_place(frames[0]) if frames else None)


def standstill(run: Run) -> Iterator[Finding]:
    hosts = run.of(Standstill)
    stacks = [stack for host in hosts for stack in host.state.stacks]
    groups = grouped(stacks, lambda stack: (stack.is_worker, _shown_frames(stack)))
    groups.sort(key=lambda alike: (alike[0].is_worker, _is_waiting(alike[0]), len(alike)))
    of_ranks = [alike for alike in groups if not alike[0].is_worker] or groups
    steps, waited = min(stack.steps for stack in stacks), max(host.state.waited for host in hosts)
    lines = [line for alike in groups for line in _lines(alike)]
    if len(lines) > _MAX_LINES:
        lines[_MAX_LINES - 1] = Fact("stall.more", name=hosts[0].file.name)
    finding = Finding(
        cause="stalled",
        level=Level.TIMEOUT,
        headline=Fact("stall.stalled", steps=steps, waited=waited),
        facts=lines[:_MAX_LINES],
        file=hosts[0].file.path,
        # The calls of all ranks tell more than their stacks.
        is_part_of=lambda other: other.level in _WAITS and not other.details,
    )
    if len(of_ranks) == 1:
        finding.answer = _where(of_ranks[0])
    else:
        finding.suspects = _who(of_ranks[0])
    finding.facts[:0] = [Fact("stall.shows", claim=_where(alike)) for alike in of_ranks[:_MAX_PLACES]]
    yield finding
