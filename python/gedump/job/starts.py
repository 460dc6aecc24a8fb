"""Groups the records of `watch`, `check` and `run` by the start of their job. The latest comes first."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Iterator, Sequence

import msgspec
from msgspec.structs import replace

from gedump.job.steps import Step
from gedump.records.history import History
from gedump.records.recordings import Recording, RecordState

_RANKS_APART_SECONDS = 60
"""On one host, a rank may end a short block this long before another rank enters it."""
_HOSTS_APART_SECONDS = 300
"""The times are in UTC, but a host's clock may be wrong."""


class Start(msgspec.Struct, eq=False):
    recordings: list[Recording] = []
    steps: list[Step] = []
    histories: list[History] = []
    _began_on: dict[str, float] = {}
    _owners: dict[Hashable, RecordState] = {}
    _world_size: int | None = None

    def admits(self, state: RecordState) -> bool:
        """Its rank is free, and it was alive when the others began."""
        owners = filter(None, map(self._owners.get, _claims(state)))
        if any((owner.pid, owner.began) != (state.pid, state.began) for owner in owners):
            return False
        if state.world_size and self._world_size:
            if state.world_size != self._world_size:
                return False
            return state.updated + _RANKS_APART_SECONDS >= self._began_on.get(state.host, 0)
        if state.host in self._began_on:
            return state.updated >= self._began_on[state.host]
        return state.updated + _HOSTS_APART_SECONDS >= min(self._began_on.values())

    def add(self, recording: Recording) -> None:
        state = recording.state
        self.recordings.append(recording)
        self._owners.update(dict.fromkeys(_claims(state), state))
        self._began_on[state.host] = min(state.began, self._began_on.get(state.host, state.began))
        self._world_size = self._world_size or state.world_size


def _claims(state: RecordState) -> Iterator[Hashable]:
    yield state.host, state.pid
    if state.rank is not None:
        yield state.rank


def starts_of(recordings: Iterable[Recording], tool: str) -> list[Start]:
    starts: list[Start] = []
    own = (item for item in recordings if item.state.tool == tool)
    for recording in sorted(own, key=lambda item: -item.state.updated):
        if not (start := next((start for start in starts if start.admits(recording.state)), None)):
            starts.append(start := Start())
        start.add(recording)
    return starts


def process_folder(record: Recording | History) -> tuple[str, str]:
    """The folder that holds a process's steps, and the name of its own folder in each step."""
    return record.file.folder.location.rpartition("/")[0], record.file.name.partition(".")[0]


def watched_starts(
    recordings: Sequence[Recording], steps: Iterable[Step], histories: Iterable[History]
) -> list[Start]:
    """Gives each start its steps and histories. With several starts, their number is the run of these."""
    starts = starts_of(recordings, "watch")
    owners = {process_folder(item): (start, item) for start in starts for item in start.recordings}
    in_the_way = {
        (item.where.root, name) for (_, name), (_, item) in owners.items() if item.state.attempt > 1
    }
    without_record = Start()
    for step in steps if starts else ():
        step_folder, _, name = step.folder.location.rpartition("/")
        key = step_folder.rpartition("/")[0], name
        if key in owners:
            start, recording = owners[key]
            step.where = replace(step.where, root=recording.where.root)
            start.steps.append(step)
        elif key in in_the_way:
            without_record.steps.append(step)  # Format version 2 has no records.
    if without_record.steps:
        starts.append(without_record)
    for history in histories:
        if owner := owners.get(process_folder(history)):
            start, recording = owner
            start.histories.append(history)
            if recording.state.ending is None:  # It is not saved in a step whose modules are left out.
                recording.state.steps = max(recording.state.steps, history.steps)
    for number, start in enumerate(reversed(starts) if len(starts) > 1 else (), 1):
        parts: list[Step | History] = [*start.steps, *start.histories]
        for part in parts:
            part.where = replace(part.where, run=str(number))
    return starts
