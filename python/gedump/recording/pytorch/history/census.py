"""The weights of the watched models, with their names and the ranks that hold copies. None is kept alive."""

from __future__ import annotations

import weakref
from collections import Counter
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import torch

from gedump.recording.pytorch.history import copies
from gedump.recording.pytorch.history.copies import Ranks
from gedump.recording.pytorch.observer import is_distributed
from gedump.records.history import ListedWeight, WeightList

_MAX_COUNTS = 16
"""A job may make a new model or optimizer in each step, and a count visits every object of the process."""
_WRAPPINGS = ("module", "_orig_mod")


class Entry(NamedTuple):
    name: str
    find: Callable[[], Any]
    is_distributed: bool
    size: int
    holders: Ranks

    def weight(self) -> Any:
        """`None` if it is gone, or if FSDP2 has put the gathered weight in the place of its shard."""
        weight = self.find()
        return weight if is_distributed(weight) == self.is_distributed else None


def _in_module(module: weakref.ref[Any], key: str) -> Any:
    return None if (own := module()) is None else own._parameters.get(key)


def _in_optimizer(optimizer: weakref.ref[Any], group: int, at: int) -> Any:
    groups = getattr(optimizer(), "param_groups", ())
    return groups[group]["params"][at] if group < len(groups) and at < len(groups[group]["params"]) else None


def _of_model(model: torch.nn.Module) -> Iterator[tuple[str, Callable[[], Any]]]:
    """The names are those of the bare model, whichever of its wrappers a rank has called first."""
    while len(model._modules) == 1 and not model._parameters and next(iter(model._modules)) in _WRAPPINGS:
        (model,) = model._modules.values()
    for path, module in model.named_modules():
        for key in module._parameters:
            yield f"{path}.{key}".lstrip("."), partial(_in_module, weakref.ref(module), key)


class Census:
    def __init__(self, *, has_model: bool) -> None:
        self.entries: list[Entry] = []
        self.checked: list[Entry] = []
        """Those that get checksums: the ones with copies, or else all."""
        self.lists: list[WeightList] = []
        self.first_number = 0
        """That of the first of `checked`, among the weights of all lists."""
        self._has_model = has_model
        # Sets that keep their order.
        self._models: weakref.WeakKeyDictionary[Any, None] = weakref.WeakKeyDictionary()
        self._optimizers: weakref.WeakKeyDictionary[Any, None] = weakref.WeakKeyDictionary()
        self.wrappers: weakref.WeakKeyDictionary[Any, None] = weakref.WeakKeyDictionary()
        self._copies: set[int] = set()
        """The ids of the weights that have copies."""
        self._has_a_trainer = False
        self._is_stale, self._counts = True, 0

    def add_model(self, model: torch.nn.Module) -> None:
        if model in self._models or self._counts == _MAX_COUNTS:
            return
        if next(model.parameters(), None) is not None:
            self._models[model], self._is_stale = None, True

    def inherit(self, parents: Census) -> None:
        """A forked child runs the models that its parent has adopted."""
        self._models = parents._models

    def add_optimizer(self, optimizer: Any) -> bool:
        """Returns whether it is new."""
        if optimizer in self._optimizers or self._counts == _MAX_COUNTS:
            return False
        self._optimizers[optimizer], self._is_stale = None, True
        return True

    def is_on_the_side(self, optimizer: Any) -> bool:
        """Whether it trains a model without copies, while another optimizer trains those."""
        weights = (weight for group in optimizer.param_groups for weight in group["params"])
        updates_copies = bool(self._copies) and any(id(weight) in self._copies for weight in weights)
        self._has_a_trainer |= updates_copies
        return self._has_a_trainer and not updates_copies

    def find_wrappers(self) -> None:
        """Before a backward pass. At its end the shards of FSDP2 are in place, and `update` can be called."""
        if self._is_stale and self._counts < _MAX_COUNTS:
            inside = (module for model in self._models for module in model.modules())
            # Objects that the job has frozen are hidden from the collector.
            found = [item for item in inside if isinstance(item, torch.nn.parallel.DistributedDataParallel)]
            self.wrappers = weakref.WeakKeyDictionary(dict.fromkeys(found + copies.all_wrappers()))

    def update(self) -> None:
        if not self._is_stale or self._counts == _MAX_COUNTS:
            return
        self._is_stale, self._counts = False, self._counts + 1
        self.entries = list(self._count())
        checked = [entry for entry in self.entries if entry.holders] or self.entries
        listed = _list_of(checked)
        if not self.lists or listed != self.lists[-1]:
            self.first_number += len(self.checked)
            self.lists.append(listed)
        self.checked = checked
        self._copies = {id(entry.find()) for entry in checked if entry.holders}

    def _places(self) -> Iterator[tuple[str, Callable[[], Any]]]:
        """A model that was compiled as a whole calls no hook. Only its wrapper or its optimizer shows it."""
        models = list(self._models) if self._has_model else [*self._models, *self.wrappers]
        for model in models:
            yield from _of_model(model)
        for optimizer in self._optimizers if not models else ():
            for number, group in enumerate(optimizer.param_groups):
                for at in range(len(group["params"])):
                    yield (
                        f"weight {at} of group {number}",
                        partial(_in_optimizer, weakref.ref(optimizer), number, at),
                    )

    def _count(self) -> Iterator[Entry]:
        wrapped = {
            key: ranks for item in self.wrappers for key, ranks in copies.holders_by_wrapper(item).items()
        }
        seen, names = set(), Counter[str]()
        for name, find in self._places():
            if (weight := find()) is None or id(weight) in seen or torch.nn.parameter.is_lazy(weight):
                continue
            seen.add(id(weight))
            holders = wrapped.get(id(weight)) or self._holders_of(weight)
            holders = holders if len(holders) > 1 else ()
            # A model that only some ranks have must not change the names of those that all have.
            key = f"{bool(holders)}{name}"
            names[key] += 1
            name += f" of model {names[key]}" if names[key] > 1 else ""
            size = (weight._local_tensor if is_distributed(weight) else weight).numel()
            yield Entry(name, find, is_distributed(weight), size, holders)

    def _holders_of(self, weight: Any) -> Ranks:
        if is_distributed(weight):
            return copies.holders_on_mesh(weight)
        # The weights of Megatron's optimizer have its marks too, but they are shards.
        return copies.holders_in_megatron(weight) if self._models else ()


def _list_of(entries: list[Entry]) -> WeightList:
    numbers = {
        ranks: at for at, ranks in enumerate(dict.fromkeys(item.holders for item in entries if item.holders))
    }
    weights = [
        ListedWeight(entry.name.encode(errors="replace").decode(), entry.size, numbers.get(entry.holders))
        for entry in entries
    ]
    return WeightList(weights, list(numbers))
