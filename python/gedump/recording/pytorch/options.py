"""What the user asked `watch` for."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from gedump.recording.config.steps import Steps


@dataclass(frozen=True, kw_only=True)
class Options:
    folder: str
    has_model: bool
    """Without one, every model that runs is recorded."""
    operators: bool
    tensors: bool
    steps: Steps
    only: Sequence[str]
    keep: int
    every: int

    @property
    def head(self) -> dict[str, Any]:
        """What a `dump.json` begins with."""
        return {
            "task": "tensor" if self.tensors else "statistics",
            "level": "mix" if self.operators else "L0",
            "framework": "pytorch",
            "dump_data_dir": None,
        }
