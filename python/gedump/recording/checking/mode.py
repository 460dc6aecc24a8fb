"""Hands each dispatched operator to the checker, before and after it runs."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Protocol

from gedump.recording.pytorch.guard import Guard
from gedump.recording.pytorch.mode import Mode

_WRAPPERS = ("DTensor", "AsyncCollectiveTensor")


class Checker(Protocol):
    guard: Guard

    def before_operator(self, op: Any, args: Any, kwargs: Any) -> Any: ...
    def after_operator(self, begun: Any, result: Any) -> None: ...


class CheckMode(Mode):
    def __init__(self, checker: Callable[[], Checker]) -> None:
        super().__init__()
        self._checker = checker

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if any(kind.__name__ in _WRAPPERS for kind in types):
            return NotImplemented  # The wrapper then calls the kernel on its local tensors, which we see.
        checker = self._checker()
        begun = checker.guard.run(checker.before_operator, op, args, kwargs)
        result = op(*args, **kwargs) if kwargs else op(*args)
        if begun:
            checker.guard.run(checker.after_operator, begun, result)
        return result
