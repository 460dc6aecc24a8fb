"""Lets a list name functions whose modules are imported only when needed, which keeps start-up short."""

from __future__ import annotations

from importlib import import_module
from typing import Any


class OnDemand:
    def __init__(self, path: str) -> None:
        """`path` is the module below `gedump`, a dot, and the function."""
        self._module, _, self.__name__ = path.rpartition(".")

    def resolve(self) -> Any:
        return getattr(import_module(f"gedump.{self._module}"), self.__name__)

    def __call__(self, *arguments: Any) -> Any:
        return self.resolve()(*arguments)
