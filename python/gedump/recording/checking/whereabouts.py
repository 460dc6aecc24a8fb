"""The module and the line of code that an operator runs in. Backward, those of its forward call."""

from __future__ import annotations

import os
import threading
from collections import OrderedDict
from typing import NamedTuple
from weakref import WeakKeyDictionary

import torch

from gedump.recording.pytorch.models import users_line

_MAX_NODES = 200_000


class Place(NamedTuple):
    module: str = ""
    site: str = ""


class _Stack(threading.local):
    def __init__(self) -> None:
        self.modules: list[torch.nn.Module] = []


class Whereabouts:
    def __init__(self) -> None:
        self.paths: WeakKeyDictionary[torch.nn.Module, str] = WeakKeyDictionary()
        self._stack = _Stack()
        self._nodes: OrderedDict[int, Place] = OrderedDict()

    def adopt(self, model: torch.nn.Module) -> None:
        for path, module in model.named_modules():
            self.paths.setdefault(module, path)

    @property
    def depth(self) -> int:
        return len(self._stack.modules)

    def enter(self, module: torch.nn.Module) -> None:
        self._stack.modules.append(module)

    def leave(self, module: torch.nn.Module) -> None:
        modules = self._stack.modules
        if any(item is module for item in reversed(modules)):
            while modules.pop() is not module:
                pass  # Its end was not seen, as after a KeyboardInterrupt.

    def note_node(self) -> None:
        """Autograd makes an operator's node just before the operator reaches a mode."""
        number = torch._C._autograd._get_sequence_nr() - 1
        if torch.is_grad_enabled() and number not in self._nodes:
            self._nodes[number] = self.place()
            if len(self._nodes) > _MAX_NODES:
                self._nodes.popitem(last=False)

    def module(self) -> str:
        if forward := self._of_node():
            return forward.module
        return self.paths[self._stack.modules[-1]] if self._stack.modules else ""

    def place(self) -> Place:
        if forward := self._of_node():
            return forward
        line = users_line()
        return Place(self.module(), f"{os.path.basename(line[0])}:{line[1]}" if line else "")

    def _of_node(self) -> Place | None:
        """Checkpointing runs modules again in the backward pass, and those know their place."""
        node = None if self._stack.modules else torch._C._current_autograd_node()
        return self._nodes.get(node._sequence_nr()) if node else None
