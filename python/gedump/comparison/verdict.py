"""Which tensors diverge, and which operator is the first."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from msgspec.structs import asdict

from gedump.comparison.jumps import find_jump, is_negligible
from gedump.comparison.patterns import describe_error, top1
from gedump.comparison.results import ComparedTensor, Comparison, Divergence, Located, Unmatched
from gedump.comparison.tensor_pairs import Pairing
from gedump.values.operators import Kind, kind_of
from gedump.wording import counted

_WORST = 5
_FEWEST_AGREEING = 0.5
_MAX_CENTRED_DISTANCE = 0.3


@dataclass
class Suspect:
    """The first tensor that diverges in one step of one device."""

    tensor: ComparedTensor
    cause: Literal["jump", "drift", "limit", "random"]
    reason: str
    pairing: Pairing


def reasons(tensor: ComparedTensor, min_cosine: float, max_distance: float) -> list[str]:
    """Empty if the tensor is within the limits."""
    cosine, distance = (
        1 if tensor.from_statistics else tensor.cosine_similarity,
        tensor.relative_euclidean_distance,
    )
    found = (
        [f"NaN or Inf on one side only, in {counted(tensor.one_sided, 'place')}"] if tensor.one_sided else []
    )
    if is_negligible(tensor):
        return found
    if cosine is None or distance is None:
        return [*found, "one side is all zeros, or its values are too large to compare"]
    if cosine < min_cosine:
        found.append(f"cosine similarity {cosine:.6g}, below {min_cosine:g}")
    if distance > max_distance:
        found.append(f"relative Euclidean distance {distance:.4g}, above {max_distance:g}")
    return found


def judge_by_limits(
    tensors: Sequence[ComparedTensor], comparison: Comparison, pairing: Pairing
) -> Suspect | None:
    for tensor in tensors:
        tensor.diverges = bool(reasons(tensor, comparison.min_cosine, comparison.max_distance))
    first = next((tensor for tensor in tensors if tensor.diverges), None)
    return Suspect(first, "limit", "", pairing) if first else None


def judge(tensors: Sequence[ComparedTensor], comparison: Comparison, pairing: Pairing) -> Suspect | None:
    """Sets `diverges` in the tensors of one step."""
    past_limits = judge_by_limits(tensors, comparison, pairing)
    found = find_jump(tensors, comparison.max_distance, is_ordered=pairing.is_ordered)
    for tensor in found.excused + found.noise:
        tensor.diverges = False
    if found.excused:
        comparison.notes.append(
            f"the Inf of {found.excused[0].op_name} is on one side only, and does no harm"
        )
    if jump := found.jump:
        for tensor in tensors:
            is_later = tensor.position >= jump.tensor.position and not is_negligible(tensor)
            tensor.diverges = tensor is jump.tensor or (
                is_later and (tensor.diverges or tensor.severity > jump.limit)
            )
        is_random = kind_of(jump.tensor.op_type or "") is Kind.RANDOM
        return Suspect(jump.tensor, "random" if is_random else "jump", jump.reason, pairing)
    if past_limits and not pairing.is_ordered:
        return past_limits
    return _wrong_choices(tensors[-1], comparison, pairing) or _drift(tensors, comparison, pairing)


def _wrong_choices(last: ComparedTensor, comparison: Comparison, pairing: Pairing) -> Suspect | None:
    """A common offset, as logits have, makes a large error look small."""
    figures = top1(pairing.pair_at(last)) if last.max_absolute_error and not last.from_statistics else None
    if figures is None:
        return None
    share, centred = figures
    comparison.top1_agreement = min(
        share, 1 if comparison.top1_agreement is None else comparison.top1_agreement
    )
    if share >= _FEWEST_AGREEING or not centred > _MAX_CENTRED_DISTANCE or last.diverges:
        return None
    last.diverges = True
    return Suspect(
        last, "limit", f"only {share:.0%} of its rows have their largest value in the same place", pairing
    )


def _drift(tensors: Sequence[ComparedTensor], comparison: Comparison, pairing: Pairing) -> Suspect | None:
    first = next((tensor for tensor in tensors if tensor.diverges), None)
    if first is None:
        return None
    if any(tensor.diverges for tensor in tensors if tensor.position == tensors[-1].position):
        return Suspect(first, "drift" if first.position > tensors[0].position else "limit", "", pairing)
    comparison.notes.append(
        f"errors add up and exceed the limits in {first.op_name}, but not in the last output"
    )
    for tensor in tensors:
        tensor.diverges = False
    return None


def _step_of(item: Located) -> tuple[object, ...]:
    return item.host, item.device, item.step


def add_verdict(comparison: Comparison, suspect: Suspect) -> None:
    first = suspect.tensor
    in_step = [tensor for tensor in comparison.tensors if _step_of(tensor) == _step_of(first)]
    skipped = [item for item in comparison.unmatched if item.mine and _step_of(item) == _step_of(first)]
    own = [tensor for tensor in in_step if tensor.position == first.position]
    worst = max(own, key=lambda tensor: (tensor.diverges, tensor.role == "output", tensor.severity))
    inputs_agreed, about_inputs = _inputs(own, [item for item in skipped if item.position == first.position])
    why = reasons(worst, comparison.min_cosine, comparison.max_distance)
    named = first if suspect.reason else worst
    evidence = [f"{named.role} {named.index}: {suspect.reason or '; '.join(why)}", about_inputs]
    if suspect.cause == "drift":
        evidence[1] = "no operator makes the error jump: it adds up, and reaches the last output"
    evidence += _about_the_past(first, in_step, skipped, is_drift=suspect.cause == "drift")
    pair = suspect.pairing.pair_at(worst)
    divergence = Divergence(
        **asdict(worst), inputs_agreed=inputs_agreed, evidence=evidence, cause=suspect.cause
    )
    for item in suspect.pairing.pairs_of(pair.own.execution):
        if item.mine.parameter and (item.mine.role, item.mine.index) == (first.role, first.index):
            divergence.parameter, evidence[1] = item.mine.parameter, "its other inputs still agree"
    divergence.site = pair.own.run.site or None
    if suspect.cause != "drift":
        divergence.pattern, divergence.spots = describe_error(pair)
    comparison.first_divergence = divergence

    later: dict[int, ComparedTensor] = {}
    for tensor in sorted(in_step, key=lambda tensor: (tensor.role != "output", -tensor.severity)):
        if tensor.diverges and tensor.position > first.position:
            later.setdefault(tensor.position, tensor)
    comparison.worst_after = list(later.values())[:_WORST]


def _about_the_past(
    first: ComparedTensor, in_step: Sequence[ComparedTensor], skipped: Sequence[Unmatched], *, is_drift: bool
) -> list[str]:
    lines = []
    earlier = [tensor for tensor in in_step if tensor.position < first.position]
    if earlier and not is_drift:
        lines.append(
            f"the runs agree in the {counted(len({item.position for item in earlier}), 'operator')} "
            "compared before it"
        )
    if blind := [item for item in skipped if item.position < first.position and item.role != "input"]:
        last = max(blind, key=lambda item: item.position)
        count = counted(len({item.position for item in blind}), "earlier operator")
        lines.append(f"{count} could not be compared, the last being {last.op_name}")
    kind = kind_of(first.op_type or "")
    if kind is Kind.RANDOM or "dropout" in (first.op_type or "").lower():
        lines.append("it draws random numbers; two devices draw different ones, even from one seed")
    elif kind is Kind.DECIDING and any(tensor.max_absolute_error for tensor in earlier):
        lines.append("its inputs are rounded differently, so nearly equal values may change order")
    return lines


def _inputs(tensors: Sequence[ComparedTensor], skipped: Sequence[Unmatched]) -> tuple[bool | None, str]:
    inputs = [tensor for tensor in tensors if tensor.role == "input"]
    if differing := next((tensor for tensor in inputs if tensor.diverges), None):
        return False, f"input {differing.index} already differs, so the cause lies before this operator"
    if not inputs:
        return None, "its inputs were not compared, so the cause may lie just before it"
    if any(item.role == "input" for item in skipped):
        return None, "the inputs that could be compared still agree, but not all could"
    return True, "its inputs still agree"
