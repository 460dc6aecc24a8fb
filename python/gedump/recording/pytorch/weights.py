"""Remembers what was read of each weight, until it changes.

Nothing here refers to a tensor: a strong reference keeps it alive, and a weak one makes `swap_tensors` fail.
"""

from __future__ import annotations

import weakref
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field

import torch

from gedump.recording.pytorch.described import Described


@dataclass(slots=True)
class Weight:
    name: str
    state: tuple[int, int]
    """Its address and its version."""
    shard: Described | None
    views: dict[Hashable, Described] = field(default_factory=dict)
    """An operator may get it transposed, or a part of it."""


def version_of(tensor: torch.Tensor) -> int:
    return 0 if tensor.is_inference() else tensor._version


class Weights:
    def __init__(self) -> None:
        self._known: weakref.WeakKeyDictionary[torch.nn.Module, dict[str, Weight]] = (
            weakref.WeakKeyDictionary()
        )
        self._owners: dict[int, tuple[weakref.ref[torch.nn.Module], str]] = {}
        """By address."""
        self.shards: dict[tuple[int, str], tuple[int, Described | None]] = {}
        """By module and name, the id and the description of each sharded weight."""

    def forget(self, module: torch.nn.Module | None = None) -> None:
        """An update through `.data` leaves a weight's version as it was."""
        if module is None:
            self._known.clear()
        else:
            for weight in self._known.get(module, {}).values():
                weight.views.clear()

    def end_step(self) -> None:
        self._owners.clear()
        self.shards.clear()

    def note(self, module: torch.nn.Module) -> None:
        for name, item in module._parameters.items():
            if type(item) is torch.nn.Parameter and torch._C._has_storage(item) and not self._owner_of(item):
                self._owners[item.data_ptr()] = weakref.ref(module), name

    def _owner_of(self, tensor: torch.Tensor) -> tuple[torch.nn.Module, str] | None:
        """A tied weight belongs to the first of its modules that has run in this step."""
        if not (owner := self._owners.get(tensor.data_ptr())) or (module := owner[0]()) is None:
            return None
        return (module, owner[1]) if module._parameters.get(owner[1]) is tensor else None

    def named(self, module: torch.nn.Module, name: str, tensor: torch.Tensor) -> Weight:
        module, name = self._owner_of(tensor) or (module, name)
        state = tensor.data_ptr(), version_of(tensor)
        if (known := self._known.get(module)) is None:
            known = self._known[module] = {}
        if (weight := known.get(name)) is None or weight.state != state:
            weight = known[name] = Weight(name, state, self.shards.get((id(module), name), (0, None))[1])
        return weight

    def at(self, address: int) -> Weight | None:
        if not (owner := self._owners.get(address)) or (module := owner[0]()) is None:
            return None
        parameter = module._parameters.get(owner[1])
        # A sharded model frees its weights, and their memory is then used for others.
        if type(parameter) is not torch.nn.Parameter or parameter.data_ptr() != address:
            return None
        return self.named(module, owner[1], parameter)

    def descriptions(self) -> Iterator[Described]:
        weights = (weight for known in self._known.values() for weight in known.values())
        return (described for weight in weights for described in weight.views.values())
