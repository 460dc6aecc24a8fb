"""Reads the headers of one side of a comparison: operator dumps, or arrays named the vendor's way."""

from __future__ import annotations

import os
import re
from collections import Counter, defaultdict
from dataclasses import dataclass, field

import msgspec

from gedump.analysis.wording import counted
from gedump.errors import FormatError, cause
from gedump.formats.container import Role, Tensor
from gedump.formats.names import Name, Place, parse_name, parse_place
from gedump.formats.npy import read_npy
from gedump.formats.operator_dump import executions, read_operator_dumps, whole_tensors
from gedump.formats.slices import whole_name
from gedump.formats.tree import Dump, Found, Problem, batches, identify, walk

ARRAY_PATTERN = "{operator}.{output index}.{timestamp}.npy"

_FRAMEWORK_ARRAY = re.compile(r"(.+)\.(\d{1,9})\.(\d{1,19})\.npy", re.ASCII | re.DOTALL)
_CONVERTED_ARRAY = re.compile(r"(.+)\.(input|output)\.(\d{1,9})(?:\.[\dx]+)?\.npy", re.ASCII | re.DOTALL)


class Execution(msgspec.Struct, gc=False):
    op_name: str
    op_type: str
    file: str
    folder: str
    time: int
    tensors: list[Tensor]


@dataclass
class Side:
    root: str
    executions: list[Execution] = field(default_factory=list)
    """In order of time."""
    places: dict[str, Place] = field(default_factory=dict)
    """For each folder."""
    notes: list[str] = field(default_factory=list)


def read_side(root: str, problems: list[Problem]) -> Side:
    side, known_problems = Side(root), len(problems)
    dumps: list[Dump] = []
    arrays: list[Found[Name | None]] = []
    statistics = 0
    for path, folder, real_name, named in walk(root, problems):
        if real_name.endswith(".npy"):
            arrays.append(Found(path, folder, real_name, Name("data", op_name=real_name) if named else None))
        elif name := identify(path, folder, real_name, named):
            statistics += name.kind == "statistics" and not name.doubtful
            if name.kind == "data" or (named and name.kind == "exception"):
                dumps.append(Found(path, folder, real_name, name))
    _add_dumps(side, dumps, problems)
    # Arrays beside dumps are their converted copies, and would count as second executions.
    dumped = {execution.folder for execution in side.executions}
    _add_arrays(side, [array for array in arrays if array.folder not in dumped], problems)
    side.executions.sort(key=lambda execution: execution.time)
    side.places = {folder: parse_place(folder) for folder in {item.folder for item in side.executions}}
    if statistics:
        message = f"{counted(statistics, 'file')} with statistics in place of tensors cannot be compared"
        problems.append(Problem(root, message))
    if not side.executions and len(problems) == known_problems:
        problems.append(Problem(root, f"no operator dumps, and no arrays named {ARRAY_PATTERN}"))
    return side


def _add_dumps(side: Side, dumps: list[Dump], problems: list[Problem]) -> None:
    opened = [pair for batch in batches(dumps, None) for pair in read_operator_dumps(batch, problems)]
    for members in executions(opened):
        dump, first = members[0]
        tensors = whole_tensors([operator for _, operator in members], problems)
        name = whole_name(first.op_name) if first._slice else first.op_name
        side.executions.append(Execution(name, first.op_type, dump.path, dump.folder, first._time, tensors))


def _describe(array: Found[Name | None]) -> tuple[Name, Role, int] | None:
    converted = _CONVERTED_ARRAY.fullmatch(array.real_name)
    if converted and (name := parse_name(converted[1])):
        return name, "input" if converted[2] == "input" else "output", int(converted[3])
    if match := _FRAMEWORK_ARRAY.fullmatch(array.real_name):
        return Name("data", op_name=match[1], time=int(match[3])), "output", int(match[2])
    return (array.name, "output", 0) if array.name else None


def _is_slice(name: Name) -> bool:
    return name.thread_id is not None or whole_name(name.op_name) != name.op_name


def _add_arrays(side: Side, arrays: list[Found[Name | None]], problems: list[Problem]) -> None:
    described = [(array, description) for array in arrays if (description := _describe(array))]
    if described and (strangers := len(arrays) - len(described)):
        side.notes.append(f"{counted(strangers, 'array')} in {side.root} skipped: not named {ARRAY_PATTERN}")
    # `convert` writes a sliced operator's whole tensors beside their slices.
    whole = {(array.folder, name.op_name, *rest) for array, (name, *rest) in described if not _is_slice(name)}
    described = [
        (array, (name, role, index))
        for array, (name, role, index) in described
        if not _is_slice(name) or (array.folder, whole_name(name.op_name), role, index) not in whole
    ]
    # Each output has a time stamp of its own, so an operator's n-th files make its n-th execution.
    seen: Counter[tuple[object, ...]] = Counter()
    by_operator: dict[tuple[str, str], list[Execution]] = defaultdict(list)
    for array, (name, role, index) in sorted(described, key=lambda pair: pair[1][0].time):
        runs, key = by_operator[array.folder, name.op_name], (array.folder, name.op_name, role, index)
        if seen[key] == len(runs):
            runs.append(Execution(name.op_name, name.op_type, array.path, array.folder, name.time, []))
            side.executions.append(runs[-1])
        try:
            runs[seen[key]].tensors.append(read_npy(array.path, role, index))
        except (OSError, FormatError) as error:
            problems.append(Problem(array.path, cause(error)))
        seen[key] += 1
    for runs in by_operator.values():
        for run in runs:
            run.tensors.sort(key=lambda tensor: (tensor.role, tensor.index))


def host_of(side: Side, place: Place) -> str:
    """The folders between the side's root and the vendor's tree."""
    below = os.path.relpath(place.root or "/", side.root)
    return "" if below == "." or below.split(os.sep)[0] == ".." else below
