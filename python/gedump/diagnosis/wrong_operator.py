"""What `check` has found: the operators that are wrong, and how much of the job it has cleared."""

from __future__ import annotations

import math
import os
import shlex
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from gedump.diagnosis.finding import Finding, Level, all_clear, note, unchecked
from gedump.formats.record_file import SCRIPT_FILE
from gedump.job.parts import grouped
from gedump.job.runs import Run
from gedump.records.checks import CheckState, Fault, Gap, Remark, Tally, WrongCall
from gedump.records.facts import Fact
from gedump.records.recordings import Recording
from gedump.records.spots import Pattern
from gedump.records.where import Process

_ENOUGH_CHECKED = 0.75
"""Of the kinds of call, and of the values in their inputs: a few kinds may do most of the work."""
_WITHOUT_A_RIGHT_ANSWER: set[Gap] = {"random", "collective"}


class _Found(NamedTuple):
    call: WrongCall
    recording: Recording


def wrong_operators(run: Run) -> Iterator[Finding]:
    selection = run.store.selection
    states = [
        (item, item.state.check) for item in run.of(Recording) if isinstance(item.state.check, CheckState)
    ]
    if not states:
        return
    tallies = [
        [item for item in state.tallies if selection.has_operator(item.operator)] for _, state in states
    ]
    found = [
        _Found(call, recording)
        for recording, state in states
        for call in state.wrong
        if selection.has_operator(call.operator) and selection.has_step(call.step)
    ]
    coverage = _Coverage(tallies)
    found.sort(key=lambda item: (item.call.step, item.call.number, item.recording.state.rank or 0))
    for same in grouped(found, lambda item: item.call.operator):
        yield _wrong_operator(same, coverage)
    yield from map(note, coverage.remarks())
    if not found:
        has_gap = any(state.has_unrecorded_code for _, state in states)
        yield from _without_a_fault(coverage, states[0][0].file.path, has_unrecorded_code=has_gap)


class _Coverage:
    """Of the devices' calls. Those on the CPU count only if the job used no device."""

    def __init__(self, by_process: Sequence[Sequence[Tally]]) -> None:
        self.all = [tally for tallies in by_process for tally in tallies]
        self.is_on_a_device = any(tally.device_type != "cpu" for tally in self.all)
        self._by_process = [
            [tally for tally in tallies if tally.device_type != "cpu" or not self.is_on_a_device]
            for tallies in by_process
        ]
        self._tallies = [tally for tallies in self._by_process for tally in tallies]
        self.processes = sum(map(bool, self._by_process))

    def is_enough(self) -> bool:
        """In each process, since one rank's kernels say nothing of another's card."""
        return bool(self.processes) and all(map(_is_enough, filter(None, self._by_process)))

    def fact(self) -> Fact:
        counted = list(filter(_has_a_right_answer, self._tallies))
        return Fact(
            "check.coverage",
            checked=sum(tally.checked_kinds for tally in counted),
            kinds=sum(tally.kinds for tally in counted),
            checked_calls=sum(tally.checked_calls for tally in counted),
            calls=sum(tally.calls for tally in counted),
            processes=self.processes if self.processes > 1 else None,
            gaps=list(self._gaps()),
        )

    def _gaps(self) -> Iterator[Fact]:
        names: dict[Gap, dict[str, Fact]] = {}
        for tally in sorted(self._tallies, key=lambda tally: tally.covered_values - tally.values):
            for gap, detail in tally.gaps.items():
                own = Fact("check.operator", operator=tally.operator, detail=detail)
                names.setdefault(gap, {}).setdefault(tally.operator, own)
        for gap, operators in names.items():
            yield _gap(gap, list(operators.values()))

    def remarks(self) -> Iterator[Fact]:
        for remark in sorted({remark for tally in self.all for remark in tally.remarks}):
            yield _remark(remark, sorted({tally.operator for tally in self.all if remark in tally.remarks}))


def _has_a_right_answer(tally: Tally) -> bool:
    return bool(tally.checked_kinds) or not tally.gaps or not tally.gaps.keys() <= _WITHOUT_A_RIGHT_ANSWER


def _is_enough(tallies: Sequence[Tally]) -> bool:
    counted = list(filter(_has_a_right_answer, tallies))
    kinds, checked = sum(item.kinds for item in counted), sum(item.checked_kinds for item in counted)
    values, covered = sum(item.values for item in counted), sum(item.covered_values for item in counted)
    return checked > 0 and checked >= _ENOUGH_CHECKED * kinds and covered >= _ENOUGH_CHECKED * values


def _without_a_fault(coverage: _Coverage, file: str, *, has_unrecorded_code: bool) -> Iterator[Finding]:
    if has_unrecorded_code:
        yield unchecked(Fact("check.unrecorded_code", file=file))
    if not coverage.all:
        yield unchecked(Fact("check.nothing", file=file))
    elif not coverage.is_enough():
        yield unchecked(Fact("check.too_little", file=file, share=_ENOUGH_CHECKED, coverage=coverage.fact()))
    else:
        yield all_clear(Fact("check.checked", coverage=coverage.fact()), Fact("check.all_clear"))
        yield note(Fact("check.unseen") if coverage.is_on_a_device else Fact("check.only_cpu"))


def _wrong_operator(same: Sequence[_Found], coverage: _Coverage) -> Finding:
    call, recording = same[0]
    processes = [Process(rank=item.state.rank, host=item.state.host, device=own.device) for own, item in same]
    # A kernel that is wrong on every rank is not the fault of any of them.
    is_everywhere = len(same) == coverage.processes > 1
    own_tallies = [tally for tally in coverage.all if tally.operator == call.operator]
    counts = Fact(
        "check.wrong_calls",
        wrong=max(1, sum(tally.wrong_calls for tally in own_tallies)),
        checked=max(1, sum(tally.checked_calls for tally in own_tallies)),
        step=call.step,
    )
    ranked = [process for process in processes if process.rank is not None]
    return Finding(
        cause="wrong_operator",
        level=Level.BAD_VALUE,
        certainty="shown",
        headline=Fact(
            "check.headline",
            operator=call.operator,
            deed=_deed(call.fault),
            module=call.module,
            direction=Fact("check.backward") if call.is_backward else None,
        ),
        answer=Fact(
            "check.answer",
            operator=call.operator,
            inputs=_inputs(call),
            device=Fact("check.cpu")
            if call.device_type == "cpu"
            else Fact("check.device", number=call.device or 0),
            ranks=Fact("check.all_ranks", count=len(same)) if is_everywhere else ranked,
            site=call.site,
        ),
        facts=[_why(call.fault), counts, coverage.fact(), *_next_steps(call, recording)],
        culprits=[] if is_everywhere else processes,
        operator=call.operator,
        file=recording.file.path,
        places=call.fault.places,
    )


def _inputs(call: WrongCall) -> str:
    """A dtype is named where it changes."""
    dtypes = ["", *(dtype for dtype, _ in call.inputs)]
    return " x ".join(
        str(shape) if dtype == earlier else f"{dtype} {shape}"
        for (dtype, shape), earlier in zip(call.inputs, dtypes, strict=False)
    )


def _deed(fault: Fault) -> Fact:
    if fault.kind == "changed_input":
        return Fact("check.changes_an_input")
    return Fact("check.writes_outside") if fault.kind == "stray_write" else Fact("check.gives_a_wrong_result")


def _why(fault: Fault) -> Fact:
    index = "".join(f"[{at}]" for at in fault.index)
    if fault.argument:
        tensor = Fact("check.argument", name=fault.argument + index)
    else:
        tensor = Fact("check.numbered_output", index=index) if index else Fact("check.output")
    if fault.kind == "changed_input":
        return Fact("check.changed_input", tensor=tensor, count=fault.count)
    if fault.kind == "stray_write":
        return Fact("check.stray_write", tensor=tensor, count=fault.count)
    if fault.kind == "shape":
        return Fact("check.wrong_size", tensor=tensor, count=fault.count, size=fault.size)
    if fault.pattern:
        return _pattern(fault.pattern, tensor, fault)
    largest = None if fault.largest is None else Fact("check.largest", units=fault.largest)
    return Fact("check.differs", tensor=tensor, count=fault.count, size=fault.size, largest=largest)


def _rounded(factor: float) -> float:
    """It is measured through rounding errors. The digits that matter are those of its distance from 1."""
    if not 0.9 < factor < 1.1:
        return float(f"{factor:.4g}")
    short, long = (float(f"{factor - 1:.{digits}g}") for digits in (1, 2))
    return 1 + (short if math.isclose(short, long, rel_tol=0.05) else long)


def _pattern(pattern: Pattern, tensor: Fact, fault: Fault) -> Fact:
    return {
        "zeros": Fact("check.zeros", tensor=tensor, count=fault.count, size=fault.size),
        "factor": Fact("check.factor", tensor=tensor, factor=_rounded(pattern.number)),
        "offset": Fact("check.offset", tensor=tensor, offset=pattern.number),
        "transposed": Fact("check.transposed", tensor=tensor),
        "permuted": Fact("check.permuted", tensor=tensor),
    }[pattern.kind]


def _next_steps(call: WrongCall, recording: Recording) -> Iterator[Fact]:
    if call.is_part:
        yield Fact("check.only_a_part")
    if not call.reproducer:
        yield Fact("check.no_reproducer", reason=call.failure)
        return
    root = os.path.join(
        os.path.dirname(recording.file.path), "..", ".." if recording.state.attempt > 1 else ""
    )
    folder = os.path.normpath(os.path.join(root, call.reproducer))
    yield Fact("check.run", script=shlex.quote(os.path.join(folder, SCRIPT_FILE)))
    yield Fact("check.shrink", folder=shlex.quote(folder))


def _gap(gap: Gap, operators: list[Fact]) -> Fact:
    return {
        "no_reference": Fact("check.no_reference", operators=operators),
        "declined": Fact("check.declined", operators=operators),
        "failed": Fact("check.failed", operators=operators),
        "too_large": Fact("check.too_large", operators=operators),
        "too_slow": Fact("check.too_slow", operators=operators),
        "unreadable": Fact("check.unreadable", operators=operators),
        "random": Fact("check.random", operators=operators),
        "collective": Fact("check.collective", operators=operators),
    }[gap]


def _remark(remark: Remark, operators: list[str]) -> Fact:
    return {
        "imprecise": Fact("check.imprecise", operators=operators),
        "short_inputs": Fact("check.short_inputs", operators=operators),
        "short_sums": Fact("check.short_sums", operators=operators),
        "tanh_gelu": Fact("check.tanh_gelu", operators=operators),
        "saved_variance": Fact("check.saved_variance", operators=operators),
        "busy_memory": Fact("check.busy_memory", operators=operators),
        "in_part": Fact("check.in_part", operators=operators),
    }[remark]
