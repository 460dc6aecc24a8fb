"""The details of findings that have a list of their own in the JSON. Importing them loads no diagnosis."""

from __future__ import annotations

from typing import TYPE_CHECKING, Literal, TypeAlias

import msgspec

from gedump.records.where import Process

if TYPE_CHECKING:
    from gedump.diagnosis.mc2_hang.groups import ExpertGroup
    from gedump.diagnosis.nan.occurrences import Occurrence

NumericKind: TypeAlias = Literal["nan", "inf", "saturation", "overflow_record"]


class HangDetails(msgspec.Struct):
    """Its ranks are those of the group."""

    group: ExpertGroup
    waits: dict[int, set[int]]
    culprits: list[int]
    cores: dict[int, list[int]]
    stage: str | None
    suspects: list[int]
    processes: dict[int, Process]
    """Where each rank ran, with its global rank if that is known."""


class Repeats(msgspec.Struct):
    """One fault in several steps or on several devices, the earliest first."""

    occurrences: list[Occurrence]

    @property
    def first_ranks(self) -> list[int]:
        """Those that have it in its first step."""
        wheres = [item.record.where for item in self.occurrences]
        return sorted(
            {where.rank for where in wheres if where.rank is not None and where.step == wheres[0].step}
        )
