"""Turns each call of a module into an entry."""

from __future__ import annotations

import dataclasses
from dataclasses import dataclass
from typing import Any

import torch

from gedump.recording.pytorch.compiling import hides_its_children
from gedump.recording.pytorch.described import Described, describe_other
from gedump.recording.pytorch.gradients import Gradients
from gedump.recording.pytorch.journal import Journal
from gedump.recording.pytorch.models import Prefixes
from gedump.recording.pytorch.observer import Observer, is_distributed, tensors_in


@dataclass(slots=True)
class Call:
    module: torch.nn.Module
    name: str = ""
    """Empty if it is not recorded."""
    step: int = 0
    number: int = 0
    inputs: Any = None
    is_probe: bool = False


def _outputs(result: Any) -> tuple[Any, ...]:
    if isinstance(result, tuple):
        return result
    if hasattr(type(result), "__dataclass_fields__") and not isinstance(result, dict):
        return ({field.name: getattr(result, field.name, None) for field in dataclasses.fields(result)},)
    return (result,)


class Calls:
    def __init__(self, journal: Journal, gradients: Gradients, prefixes: Prefixes) -> None:
        self._journal, self._observer = journal, journal.observer
        self._gradients, self._prefixes = gradients, prefixes
        self._surveyed: set[int] = set()
        self._followed: set[int] = set()
        """The modules whose parameters have their hooks for this step."""

    def end_step(self) -> None:
        self._surveyed.clear()
        self._followed.clear()

    def survey(self, model: torch.nn.Module) -> None:
        """Before a model's first call in a step. FSDP2 is about to replace its shards by gathered weights."""
        if id(model) in self._surveyed:
            return
        self._surveyed.add(id(model))
        for module in model.modules():
            self._journal.has_unrecorded_code |= hides_its_children(module)
            for key, weight in module._parameters.items():
                if is_distributed(weight) and (prefix := self._prefixes.get(module)):
                    owner = module, f"{key}.shard"
                    shard = self._observer.tensor(weight, f"{prefix}.forward.0", f"shards.{key}", owner)
                    self._observer.weights.shards[id(module), key] = id(weight), shard

    def _name(self, call: Call, prefix: str) -> None:
        call.step, call.number = self._journal.step, self._journal.count(prefix)
        call.name = f"{prefix}.forward.{call.number}"

    def begin(self, call: Call, prefix: str, args: Any) -> None:
        self._name(call, prefix)
        self._observer.weights.note(call.module)
        # Read now, since the module may work in place.
        call.inputs = self._observer.values(args, call.name, "input")

    def end(self, call: Call, args: Any, kwargs: Any, result: Any, parent: str | None) -> None:
        """`kwargs` is `None` if the module raised."""
        module, observer, prefix = call.module, self._observer, self._prefixes[call.module]
        if call.step != self._journal.step:  # Another thread has ended its step.
            self._name(call, prefix)
        name, entry = call.name, {"input_args": call.inputs}
        if kwargs is not None:
            entry["input_kwargs"] = observer.values(kwargs, name, "kwargs") if kwargs else {}
            bad_before, outputs = observer.bad_tensors, _outputs(result)
            entry["output"] = observer.values(outputs, name, "output")
            if observer.bad_tensors > bad_before:
                observer.weights.forget(module)  # They may have changed without a new version.
            if torch.is_grad_enabled():
                self._gradients.follow_call(
                    prefix, call.number, tensors_in([args, kwargs]), tensors_in(outputs)
                )
                self._follow_parameters(module)
        if module._parameters:
            entry["parameters"] = self._weights(module, name)
        if settings := self._settings_of(module):
            entry["settings"] = settings
        self._journal.add(name, entry, parent)

    def _settings_of(self, module: torch.nn.Module) -> dict[str, Any]:
        """Its numbers, such as an epsilon, and the names of its buffers."""
        numbers = {
            ascii(key).strip("'"): describe_other(value)
            for key, value in vars(module).items()
            if type(value) in (float, int, bool) and not key.startswith("_")
        }
        buffers = {key: item for key, item in module._buffers.items() if item is not None}
        return numbers | {key: self._observer.unrecorded(item) for key, item in buffers.items()}

    def _follow_parameters(self, module: torch.nn.Module) -> None:
        """A module may use the parameters of a child that it never calls."""
        if id(module) in self._followed:
            return
        self._followed.add(id(module))
        if prefix := self._prefixes.get(module):
            self._gradients.follow_parameters(module, prefix)
        for child in (child for child in module._modules.values() if child is not None):
            self._follow_parameters(child)

    def _weights(self, module: torch.nn.Module, name: str) -> dict[str, Described | None]:
        weights = {}
        for key, weight in module._parameters.items():
            shard_id, shard = self._observer.weights.shards.get((id(module), key), (0, None))
            if weight is None or shard_id == id(weight):
                weights[key] = shard
            else:
                weights[key] = self._observer.tensor(weight, name, f"parameters.{key}", (module, key))
        return weights

    def check_weights(self) -> None:
        """For the last update, which no call reads. Only a module with bad values gets an entry."""
        spoiled: set[str] = set()
        looking = Observer(None, lambda place, _: spoiled.add(place.entry))
        names = {module: f"{prefix}.forward.0" for module, prefix in self._prefixes.items() if prefix}
        for module, name in names.items():
            looking.values(module._parameters, name, "parameters")
        looking.fetch()
        for module, name in names.items():
            if name in spoiled:
                self._journal.add(name, {"parameters": self._weights(module, name)}, None)
