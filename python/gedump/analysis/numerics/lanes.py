"""Puts the summaries of each device's step in execution order."""

from __future__ import annotations

import os
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from operator import attrgetter

from msgspec.structs import replace

from gedump.analysis.numerics.summary import Run
from gedump.analysis.wording import counted
from gedump.formats.dtypes import dtype_named
from gedump.formats.names import Place, natural_key
from gedump.formats.slices import group_slices, missing_slices
from gedump.formats.tree import Problem


@dataclass
class Lane:
    """The operators of one folder: one device, model and step."""

    folder: str
    place: Place
    runs: list[Run]

    @property
    def host(self) -> str:
        return os.path.basename(self.place.root)


def make_lanes(runs: Sequence[Run], places: dict[str, Place], problems: list[Problem]) -> list[Lane]:
    by_folder = defaultdict(list)
    for run in runs:
        by_folder[run.folder].append(run)
    lanes = []
    for folder in sorted(by_folder, key=natural_key):
        ordered = sorted(by_folder[folder], key=lambda run: (run.time, run.name.task_id or 0, run.file))
        if any(run.slice for run in ordered):
            ordered = [_joined(files, problems) for files in group_slices(ordered, attrgetter("slice"))]
        lanes.append(Lane(folder, places[folder], ordered))
    return lanes


def _joined(files: list[Run], problems: list[Problem]) -> Run:
    first = files[0]
    if not first.slice:
        return first
    if missing := missing_slices([file.slice for file in files if file.slice]):
        problems.append(Problem(first.file, missing))
    tensors = [tensor for file in files for tensor in file.tensors]
    return replace(
        first, op_name=first.slice.operator, tensors=tensors, is_plain=all(file.is_plain for file in files)
    )


def unchecked_tensors(lanes: Sequence[Lane], problems: list[Problem]) -> list[str]:
    """Values that could hide a NaN are a problem, once per folder. Others get a note."""
    harmless = set()
    for lane in lanes:
        blind = []
        undecided: dict[str, str] = {}
        for run in (run for run in lane.runs if not run.is_plain and not run.problem):
            undecided |= {tensor.undecided: run.file for tensor in run.tensors if tensor.undecided}
            for tensor in (tensor for tensor in run.tensors if not tensor.stats):
                dtype = dtype_named(tensor.dtype)
                # The device leaves out the statistics of BF16 and later types, and then their name too.
                if run.name.kind == "statistics" and (dtype.is_float or not dtype.bits):
                    blind.append(run)
                else:
                    harmless.add(tensor.dtype)
        problems += [Problem(file, reason) for reason, file in undecided.items()]
        if blind:
            count = counted(len(blind), "tensor")
            message = f"no statistics for {count} in this folder; dump tensors to have them checked"
            problems.append(Problem(blind[0].file, message))
    return [f"the values of these types were not checked: {', '.join(sorted(harmless))}"] if harmless else []
