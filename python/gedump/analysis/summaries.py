"""The first step of an analysis: all the I/O, which turns files into small records."""

from __future__ import annotations

from collections.abc import Sequence

import msgspec

from gedump.analysis.exceptions import summarize_exceptions
from gedump.analysis.findings import ExceptionReport
from gedump.analysis.hang.summary import Snapshot, summarize_mc2, unlisted_snapshot
from gedump.analysis.numerics.summary import (
    Overflow,
    Run,
    summarize_overflows,
    summarize_statistics,
    summarize_tensors,
)
from gedump.formats.names import Kind, Place, parse_place
from gedump.formats.tree import Dump, Problem, Progress, batches


class Summaries(msgspec.Struct, kw_only=True):
    snapshots: list[Snapshot] = []
    runs: list[Run] = []
    overflows: list[Overflow] = []
    exceptions: list[tuple[Place, ExceptionReport]] = []
    unsupported: list[Problem] = []
    problems: list[Problem] = []
    notes: list[str] = []
    places: dict[str, Place] = {}
    """For each folder."""
    files: int = 0


def summarize(
    dumps: Sequence[Dump], progress: Progress | None = None, unlisted: Sequence[Problem] = ()
) -> Summaries:
    """`unlisted` are the problems of the walk that found the dumps."""
    summaries = Summaries(
        snapshots=list(filter(None, map(unlisted_snapshot, unlisted))),
        problems=list(unlisted),
        places={folder: parse_place(folder) for folder in {dump.folder for dump in dumps}},
    )
    problems = summaries.problems
    for batch in batches(list(dumps), progress):
        kinds: dict[Kind, list[Dump]] = {}
        for dump in batch:
            kinds.setdefault(dump.name.kind, []).append(dump)
        runs = summarize_tensors(kinds.get("data", []), problems)
        runs += summarize_statistics(kinds.get("statistics", []), problems)
        summaries.runs += runs
        summaries.snapshots += summarize_mc2(kinds.get("mc2", []), problems)
        summaries.overflows += summarize_overflows(kinds.get("overflow", []), problems)
        summaries.exceptions += summarize_exceptions(kinds.get("exception", []), problems)
        summaries.unsupported += [
            Problem(dump.path, f"{dump.name.op_type} files are not supported")
            for dump in kinds.get("unsupported", [])
        ]
        # A file with a doubtful name counts only if it turned out to be a dump.
        summaries.files += sum(not dump.name.doubtful or dump.name.kind == "mc2" for dump in batch)
        summaries.files += sum(run.name.doubtful for run in runs)
    return summaries
