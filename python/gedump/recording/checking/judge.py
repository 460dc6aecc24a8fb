"""Decides whether a call's outputs follow from its inputs."""

from __future__ import annotations

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import chain

import torch

from gedump.recording.checking.arguments import Slot
from gedump.recording.checking.axes import tiles_of
from gedump.recording.checking.call import Call, Outputs
from gedump.recording.checking.limits import NotChecked
from gedump.recording.checking.scoring import Scoring, Standard
from gedump.recording.checking.standards import Float64Standards, Standards, as_far_off_as, shortcut
from gedump.records.checks import Remark


@dataclass
class Wrong:
    slot: Slot
    output: torch.Tensor
    scorings: list[Scoring]
    """By each standard that would have done, the exact one first. Empty if the shape is wrong."""
    shape: tuple[int, ...] = ()
    """The right one."""


@dataclass
class Verdict:
    wrong: Wrong | None = None
    """The first wrong output."""
    remarks: set[Remark] = field(default_factory=set)


def judge(call: Call, outputs: Outputs) -> Verdict:
    _require_safe_indices(call)
    with suppress(RuntimeError):  # The CPU lacks some kernels in narrow dtypes.
        if all(_all_pass(own, shortcut(tile, own)) for tile, own in tiles_of(call, outputs)):
            return Verdict()
    float64 = Float64Standards(call, outputs)
    quick = float64.quick()
    if wrong := _wrong_shape(call, outputs, quick):
        return Verdict(wrong)
    comparable = [slot for slot in outputs if slot in quick and _fits(outputs[slot], quick[slot])]
    if not comparable:
        raise NotChecked("failed", "the reference gave no tensor to compare")
    open_slots = {
        slot: outputs[slot] for slot in comparable if not Scoring(outputs[slot], quick[slot]).passes
    }
    return _by_all_standards(call, open_slots, float64.in_order()) if open_slots else Verdict()


def _require_safe_indices(call: Call) -> None:
    """The CPU's kernel trusts them, and a device may keep something else in that tensor."""
    if "max_pool" in call.operator.base and (indices := call.arguments.get("indices")) is not None:
        places = call.arguments["self"].shape[-3 if "3d" in call.operator.base else -2 :].numel()
        if indices.dtype != torch.int64 or not ((indices >= 0) & (indices < places)).all():
            raise NotChecked("declined", "indices")


def _fits(output: torch.Tensor, standard: Standard) -> bool:
    """An output that only serves the backward pass has another form on each backend."""
    expected = standard.expected.values
    return bool(output.numel() == expected.numel() and output.is_complex() == expected.is_complex())


def _all_pass(outputs: Outputs, standards: Standards) -> bool:
    pairs = [(outputs[slot], standard) for slot, standard in standards.items()]
    return bool(pairs) and all(_fits(*pair) and Scoring(*pair).passes for pair in pairs)


def _wrong_shape(call: Call, outputs: Outputs, standards: Standards) -> Wrong | None:
    slot = next(iter(outputs), None)
    if slot is None or slot not in standards or _fits(outputs[slot], standards[slot]):
        return None
    shape = tuple(standards[slot].expected.values.shape)
    if call.operator.reference:
        raise NotChecked(
            "failed", f"the reference gave the shape {list(shape)} for {list(outputs[slot].shape)}"
        )
    return Wrong(slot, outputs[slot], [], shape)


def _by_all_standards(call: Call, outputs: Outputs, in_order: Iterable[Standards]) -> Verdict:
    verdict = Verdict()
    failed: dict[Slot, list[Scoring]] = {slot: [] for slot in outputs}
    for standards in chain(in_order, _second_opinion(call, failed)):
        for slot in failed.keys() & standards.keys():
            scoring = Scoring(outputs[slot], standards[slot])
            failed[slot].append(scoring)
            if scoring.passes:
                del failed[slot]
                verdict.remarks.update(filter(None, [scoring.standard.remark]))
        if not failed:
            return verdict
    slot, scorings = next(iter(failed.items()))
    return Verdict(Wrong(slot, outputs[slot], scorings), verdict.remarks)


def _second_opinion(call: Call, failed: dict[Slot, list[Scoring]]) -> Iterable[Standards]:
    """PyTorch's own kernels add some gradients in 16 bits. A device that is as far off is only imprecise."""
    if not call.operator.has_trusted_kernel:
        return
    try:
        on_cpu = call.expect(call.widened(None))
    except RuntimeError:
        return
    standards = {}
    for slot in failed.keys() & on_cpu.keys():
        values, tried = on_cpu[slot].values, [scoring.standard for scoring in failed[slot]]
        if values.shape == tried[0].expected.values.shape and not any(
            Scoring(values, item).passes for item in tried
        ):
            standards[slot] = as_far_off_as(values, tried[0])
    yield standards
