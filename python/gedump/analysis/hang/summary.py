"""One MC2 file as a small record."""

from __future__ import annotations

import os
from collections.abc import Sequence

import msgspec

from gedump.analysis.hang.progress import Progress, read_progress, seen_ranks
from gedump.errors import FormatError, cause
from gedump.formats.mapping import MAPPING_FILE
from gedump.formats.mc2_packed import PackedDump
from gedump.formats.mc2_window import Window, is_window, read_windows, size_problem
from gedump.formats.names import Name, parse_name, parse_place, stamp_seconds
from gedump.formats.tree import NOT_REGULAR, Dump, Found, Problem


class Snapshot(msgspec.Struct, kw_only=True):
    """One rank at the moment of collection. With neither `progress` nor `window`, the file was unreadable."""

    file: str
    name: Name
    host: str
    """The folder above the device's."""
    device: int | None
    seconds: float | None
    aliases: tuple[str, ...] = ()
    """The names of the machine that holds the file, where a cluster tells them."""
    family: str = ""
    soc: str = ""
    world_size: int | None = None
    fewest_ranks: int = 0
    """A lower bound of the world size, for files that do not state it."""
    rank: int | None = None
    execution: int = 0
    progress: Progress | None = None
    window: Window | None = None

    @property
    def is_readable(self) -> bool:
        return self.progress is not None or self.window is not None


def unread_snapshot(dump: Dump) -> Snapshot:
    """What a file's path alone tells."""
    place = parse_place(dump.folder, device_only=True)
    seconds = stamp_seconds(dump.name.time)
    return Snapshot(file=dump.path, name=dump.name, host=place.root, device=place.device, seconds=seconds)


def unlisted_snapshot(problem: Problem) -> Snapshot | None:
    """For a path that a walk could not enter. A rank whose file may lie there is not missing."""
    folder, file = os.path.split(problem.file)
    if name := parse_name(file):
        return unread_snapshot(Found(problem.file, folder, file, name)) if name.kind == "mc2" else None
    if file == MAPPING_FILE or problem.message == NOT_REGULAR:
        return None
    return unread_snapshot(Found(os.path.join(problem.file, ""), problem.file, "", Name("mc2")))


def summarize_mc2(dumps: Sequence[Dump], problems: list[Problem]) -> list[Snapshot]:
    snapshots, windows = [], []
    for dump in dumps:
        snapshot = unread_snapshot(dump)
        snapshots.append(snapshot)
        try:
            if is_window(dump.path, dump.name):
                windows.append((snapshot, size_problem(dump.path)))
            elif problem := _add_packed(snapshot):
                problems.append(Problem(dump.path, problem))
        except (OSError, FormatError) as error:
            problems.append(Problem(dump.path, cause(error)))

    parsed = read_windows([snapshot.file for snapshot, _ in windows])
    for (snapshot, problem), window in zip(windows, parsed, strict=True):
        if isinstance(window, str):
            problem = problem or window
        else:
            _add_window(snapshot, window)
        if problem:
            problems.append(Problem(snapshot.file, problem))
    return snapshots


def _add_packed(snapshot: Snapshot) -> str | None:
    dump = PackedDump(snapshot.file, snapshot.name)
    if len(dump.cores) < dump.header.num_blocks:
        return dump.problem  # The cores that are left would pass for the whole rank.
    snapshot.family = f"{dump._kernel.family}, {dump.header.stage_num} stages"
    snapshot.soc = dump._kernel.soc
    snapshot.world_size = dump.world_size
    snapshot.fewest_ranks = dump.world_size or seen_ranks(dump)
    snapshot.rank = dump.rank
    # Core 0 counts the launches, so its siblings can be one ahead of the header.
    started = [core.stage is not None for core in dump.cores]
    snapshot.execution = dump.execution + (any(started) and dump.cores[0].stage_name == "NOT_STARTED")
    snapshot.progress = read_progress(dump)
    return dump.problem


def _add_window(snapshot: Snapshot, window: Window) -> None:
    operator = window.operator
    snapshot.family = "A2 window" if operator.a2_form else "window"
    snapshot.soc = "Ascend910B" if operator.a2_form else ""
    snapshot.world_size = operator.communicator_size or operator.world_size
    snapshot.rank = operator.rank
    snapshot.execution = window.launches[0]
    snapshot.window = window
