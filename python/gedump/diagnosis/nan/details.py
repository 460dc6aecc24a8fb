"""What a numeric finding holds for its own list in the JSON. A report imports it without the rules."""

from __future__ import annotations

from typing import TYPE_CHECKING

import msgspec

if TYPE_CHECKING:
    from gedump.diagnosis.nan.occurrences import Occurrence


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
