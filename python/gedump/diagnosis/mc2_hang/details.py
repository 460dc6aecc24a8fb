"""What the finding of a hang holds for its own list in the JSON. A report imports it without the rules."""

from __future__ import annotations

from typing import TYPE_CHECKING

import msgspec

from gedump.records.where import Process

if TYPE_CHECKING:
    from gedump.diagnosis.mc2_hang.groups import ExpertGroup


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
