"""The tensors whose values could not be checked."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from gedump.diagnosis.dataflow import held_tensors
from gedump.diagnosis.finding import Finding, note, unchecked
from gedump.job.steps import Step
from gedump.records.dtypes import dtype_named
from gedump.records.facts import Fact


def unchecked_tensors(steps: Sequence[Step]) -> Iterator[Finding]:
    """Values that could hide a NaN are a problem, once for each step. Others get a note."""
    harmless: set[str] = set()
    for step in steps:
        if not step.is_checked:
            yield from map(unchecked, _problems(step, harmless))
    if harmless:
        yield note(Fact("nan.types_not_checked", dtypes=sorted(harmless)))


def _problems(step: Step, harmless: set[str]) -> list[Fact]:
    without_statistics = []
    blind_spots: dict[str, str] = {}
    for tensor in (tensor for item in step if not item.is_checked for tensor in held_tensors(item)):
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
    problems = [Fact("files.message", file=file, message=reason) for reason, file in blind_spots.items()]
    if without_statistics:
        problems.append(Fact("nan.no_statistics", file=without_statistics[0], count=len(without_statistics)))
    return problems
