"""What the user asked `check` for."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from gedump.recording.config.steps import Steps


@dataclass(frozen=True, kw_only=True)
class Options:
    folder: str
    has_model: bool
    wants_all_calls: bool
    steps: Steps
    only: Sequence[str]
    references: Mapping[str, Callable[..., Any]]
