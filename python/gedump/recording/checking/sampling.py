"""Sorts calls into kinds, and chooses those that are checked."""

from __future__ import annotations

from dataclasses import dataclass
from random import Random
from typing import Any

import torch

from gedump.recording.checking.arguments import Arguments, count_values
from gedump.records.checks import Tally

_MAX_KINDS = 100_000
"""A server meets new shapes for ever. The tallies stay when the kinds are forgotten."""
_MAX_SETS_OF_FLOATS = 16
"""An optimizer has new scalars in each step."""


@dataclass(slots=True)
class CallKind:
    tally: Tally
    values: int
    calls: int = 0
    is_checked: bool = False

    def count(self) -> None:
        self.calls += 1
        self.tally.calls += 1
        self.tally.values += self.values
        self.tally.covered_values += self.values * self.is_checked

    def count_as_checked(self) -> None:
        self.tally.checked_calls += 1
        if not self.is_checked:
            self.is_checked = True
            self.tally.checked_kinds += 1
            self.tally.covered_values += self.values * self.calls


def _form_of(value: Any, floats: list[float]) -> Any:
    if isinstance(value, torch.Tensor):
        is_strided = value.layout == torch.strided and not value.is_nested
        return (value.shape, value.stride(), value.dtype) if is_strided else value.dtype
    if isinstance(value, list | tuple):
        return tuple([_form_of(item, floats) for item in value])
    if isinstance(value, float):
        floats.append(value)
        return None
    return value if isinstance(value, int | str | torch.dtype) else None


class Sampler:
    def __init__(self, *, wants_all: bool) -> None:
        self.choose = Random(0)
        """All ranks choose the same calls, so none waits for another that is checking."""
        self._wants_all = wants_all
        self._kinds: dict[int, dict[str, CallKind]] = {}

    def kind_of(self, op: Any, device: torch.device, given: Arguments, tally: Tally) -> CallKind:
        floats: list[float] = []
        form = hash((op, device, tuple(given), _form_of(list(given.values()), floats)))
        if len(self._kinds) >= _MAX_KINDS:
            self._kinds.clear()
        kinds, key = self._kinds.setdefault(form, {}), repr(floats)
        if key not in kinds and len(kinds) >= _MAX_SETS_OF_FLOATS:
            key = next(reversed(kinds))
        if key not in kinds:
            kinds[key] = CallKind(tally, count_values(given))
            tally.kinds += 1
        return kinds[key]

    def wants(self, kind: CallKind) -> bool:
        """The first call, and ever fewer of the later ones: about 3 of 1,000, and 7 of a million."""
        return self._wants_all or kind.calls == 1 or self.choose.random() < 0.5 / kind.calls
