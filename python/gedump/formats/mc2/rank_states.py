"""Turns MC2 files into the states of ranks."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from gedump.errors import FormatError
from gedump.formats.folders import where_of
from gedump.formats.mc2.packed import PackedDump
from gedump.formats.mc2.progress import has_unwritten_tail, read_progress, seen_ranks
from gedump.formats.mc2.window import (
    WindowDump,
    add_window,
    is_raw_megamoe,
    is_window,
    read_windows,
    size_problem,
)
from gedump.formats.names import Name, name_of
from gedump.formats.reader import Request, unread
from gedump.records.base import Record
from gedump.records.mc2 import NOT_STARTED, RankState
from gedump.storage.batch import ReadError
from gedump.storage.file import File
from gedump.translation import N_, tr

_UNWRITTEN_TAIL = N_("may be incomplete: it ends in zeros where the device must have written something")


def _name(file: File) -> Name:
    name = name_of(file)
    return name if name and name.kind == "mc2" else Name("mc2")


def open_files(files: Sequence[File], request: Request) -> list[PackedDump | WindowDump | ReadError]:
    opened: dict[File, PackedDump | WindowDump | ReadError] = {}
    windows = []
    for file in files:
        try:
            if is_window(file, _name(file)):
                windows.append((file, size_problem(file)))
            elif is_raw_megamoe(file, _name(file)):
                opened[file] = ReadError("unsupported", tr("the raw window of MegaMoe is not supported"))
            else:
                opened[file] = PackedDump(file, _name(file))
        except (OSError, FormatError) as error:
            opened[file] = ReadError.of(error)
    for (file, problem), window in zip(windows, read_windows([file for file, _ in windows]), strict=True):
        if isinstance(window, ReadError):
            opened[file] = ReadError("cut", problem) if problem else window
        else:
            opened[file] = WindowDump(file, _name(file), window)
    return [opened[file] for file in files]


def read_files(files: Sequence[File], request: Request) -> Iterator[Record]:
    for file, dump in zip(files, open_files(files, request), strict=True):
        try:
            yield from _records(file, dump)
        except (OSError, FormatError) as error:
            yield unread(file, ReadError.of(error), "ranks")


def _records(file: File, dump: PackedDump | WindowDump | ReadError) -> Iterator[Record]:
    if isinstance(dump, ReadError):
        yield unread(file, dump, "ranks")
        return
    if isinstance(dump, PackedDump) and len(dump.cores) < dump.header.num_blocks:
        # The cores that are left would pass for the whole rank.
        yield unread(file, dump.problem or tr("cut short"), "ranks")
        return
    if isinstance(dump, PackedDump) and has_unwritten_tail(dump):
        dump.distrust_regions(tr(_UNWRITTEN_TAIL))
    yield (
        _packed_state(file, dump) if isinstance(dump, PackedDump) else add_window(_state(file), dump.window)
    )
    if dump.problem:
        yield unread(file, dump.problem, "nothing")


def _state(file: File, family: str = "", soc: str = "") -> RankState:
    name, where = _name(file), where_of(file.folder, device_only=True)
    return RankState(
        file,
        where,
        name.at,
        operator=name.op_type,
        task_id=name.task_id,
        stream_id=name.stream_id,
        family=family,
        soc=soc,
    )


def _packed_state(file: File, dump: PackedDump) -> RankState:
    state = _state(file, f"{dump.kernel.family}, {dump.header.stage_num} stages", dump.kernel.soc)
    state.world_size, state.rank = dump.world_size, dump.rank
    state.fewest_ranks = dump.world_size or seen_ranks(dump)
    state.execution, state.progress = dump.execution, read_progress(dump)
    # Core 0 counts the launches, so its siblings can be one ahead of the header.
    if any(core.stage is not None for core in dump.cores) and dump.cores[0].stage_name == NOT_STARTED:
        state.execution += 1
    return state
