"""What a comparison returns. These structs are the JSON output, key for key."""

from __future__ import annotations

from typing import Literal

import msgspec

from gedump.comparison.comparer import Comparer
from gedump.comparison.setups import setup_differences
from gedump.comparison.tensors import ComparedTensor, Unmatched
from gedump.records.base import Problem
from gedump.report.results import Spots
from gedump.report.tensors import spots_of
from gedump.report.wording import problems_of, say


class Divergence(ComparedTensor, kw_only=True):
    """The worst output of the first operator that diverges, or its worst input if the outputs agree."""

    inputs_agreed: bool | None
    """Null unless every input was compared, or one diverges."""
    evidence: list[str]
    cause: Literal["jump", "drift", "limit", "random", "tie"] = "limit"
    """With "drift", errors only add up, and the operator is the first past the limits and no culprit. With
    "tie", the runs chose differently between scores that agree, and there is no culprit either."""
    pattern: str | None = None
    """The kind of error, where that is plain."""
    spots: Spots | None = None
    parameter: str | None = None
    """The module's parameter, if that is what differs first."""
    site: str | None = None
    """The user's line of code."""
    arguments: list[str] = msgspec.field(default_factory=list)
    """The names of the operator's arguments, or of the module's settings, that differ."""
    writer: str | None = None
    """The last operator that changed the input that differs, or an input that was not recorded."""

    def __repr__(self) -> str:
        return f"<Divergence in {self.op_name}, {self.role} {self.index}>"


class Comparison(msgspec.Struct, kw_only=True):
    """The output of `gedump compare --json`."""

    schema: Literal[1] = 1
    first_divergence: Divergence | None = None
    worst_after: list[ComparedTensor] = []
    """Of the operators that follow the first divergence in its step."""
    tensors: list[ComparedTensor] = []
    unmatched: list[Unmatched] = []
    problems: list[Problem] = []
    notes: list[str] = []
    setup_differences: list[str] = []
    """Such as "lr 0.011 against 0.01". They do not change the exit status."""
    min_cosine: float
    max_distance: float
    top1_agreement: float | None = None
    """If the last output may be logits, the share of its rows with the same largest value on both sides."""

    @property
    def exit_status(self) -> int:
        """0 if the runs agree, 1 if they diverge, 2 if the files cannot tell."""
        return 1 if self.first_divergence else 2 if self.problems or not self.tensors else 0

    @property
    def measured(self) -> list[ComparedTensor]:
        """Without the scalars too small for float16, which agree however large their distance."""
        return [
            tensor
            for tensor in self.tensors
            if tensor.diverges or not (tensor.is_negligible and tensor.severity > self.max_distance)
        ]

    def __repr__(self) -> str:
        first = self.first_divergence
        verdict = f"first divergence in {first.op_name}" if first else "no divergence"
        counts = f"{len(self.unmatched)} unmatched, {len(self.problems)} problems"
        return f"<Comparison of {len(self.tensors)} tensors: {verdict}, {counts}>"


def comparison_of(found: Comparer) -> Comparison:
    comparison = Comparison(
        tensors=found.tensors,
        unmatched=[msgspec.structs.replace(item, reason=say(reason)) for item, reason in found.skipped],
        problems=problems_of(found.problems),
        notes=list(map(say, found.notes)),
        setup_differences=list(map(say, setup_differences(found.mine.store, found.golden.store))),
        min_cosine=found.limits.min_cosine,
        max_distance=found.limits.max_distance,
        top1_agreement=min(found.top1_shares, default=None),
    )
    if first := found.difference:
        comparison.worst_after = first.worst_after
        comparison.first_divergence = Divergence(
            **msgspec.structs.asdict(msgspec.structs.replace(first.tensor, device=first.device)),
            inputs_agreed=first.inputs.agree,
            evidence=list(map(say, first.facts)),
            cause=first.cause,
            pattern=say(first.pattern) if first.pattern else None,
            spots=spots_of(first.places),
            parameter=first.inputs.parameter,
            arguments=first.inputs.arguments,
            writer=first.inputs.writer,
            site=first.site,
        )
    return comparison
