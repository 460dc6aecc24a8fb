"""The tensors whose values could not be checked."""

from __future__ import annotations

from collections.abc import Sequence

from gedump.diagnosis.nan.dataflow import held_tensors
from gedump.job.steps import Step
from gedump.records.base import Problem
from gedump.records.dtypes import dtype_named
from gedump.wording import counted


def unchecked_tensors(steps: Sequence[Step]) -> tuple[list[Problem], list[str]]:
    """Values that could hide a NaN are a problem, once for each step. Others get a note."""
    problems: list[Problem] = []
    harmless: set[str] = set()
    for step in steps:
        if not step.is_checked:
            problems += _problems(step, harmless)
    note = f"the values of these types were not checked: {', '.join(sorted(harmless))}"
    return problems, [note] if harmless else []


def _problems(step: Step, harmless: set[str]) -> list[Problem]:
    without_statistics = []
    blind_spots: dict[str, str] = {}
    for tensor in (tensor for run in step if not run.is_checked for tensor in held_tensors(run)):
        dtype = dtype_named(tensor.dtype)
        if tensor.blind_spot:
            blind_spots[tensor.blind_spot] = tensor.path
        elif tensor.stats or tensor.state in ("cut", "oversized"):
            continue
        # The device leaves out the statistics of BF16 and later types, and then their name too.
        elif tensor.state == "statistics" and (dtype.is_float or not dtype.bits):
            without_statistics.append(tensor.path)
        else:
            harmless.add(tensor.dtype)
    problems = [Problem(file, reason) for reason, file in blind_spots.items()]
    if without_statistics:
        count = counted(len(without_statistics), "tensor")
        message = f"no statistics for {count} in this folder; dump tensors to have them checked"
        problems.append(Problem(without_statistics[0], message))
    return problems
