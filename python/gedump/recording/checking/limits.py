"""What the check of one call may cost, and the exception that leaves a call out."""

from __future__ import annotations

import time
from typing import Any

from gedump.recording.pytorch.mode import Mode
from gedump.records.checks import Gap

MAX_VALUES = 1 << 26
"""In the inputs of a call, and again in its outputs. A wrong call needs some float64 copies of them."""
MAX_MULTIPLICATIONS = 1 << 36
"""A few seconds of one core."""
MAX_SECONDS = 30
"""For all runs of a reference that is written in Python, whose cost cannot be told in advance."""


class NotChecked(Exception):
    def __init__(self, gap: Gap, detail: str = "") -> None:
        super().__init__(detail or gap)
        self.gap, self.detail = gap, detail


def decline_unless(is_known: object, what: str) -> None:
    """For a reference that meets a mode which it does not know."""
    if not is_known:
        raise NotChecked("declined", what)


class Deadline(Mode):
    """Ends a reference between two of its operators."""

    def __init__(self) -> None:
        super().__init__()
        self._end = time.monotonic() + MAX_SECONDS

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if time.monotonic() > self._end:
            raise NotChecked("too_slow")
        return op(*args, **kwargs or {})
