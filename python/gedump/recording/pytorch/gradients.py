"""Records the gradients of modules and parameters.

Full backward hooks on modules would change gradients, so the hooks are those of tensors. They last until the
end of the next step, since with several optimizers a gradient may come after its own step has ended.
"""

from __future__ import annotations

import weakref
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch

from gedump.recording.pytorch.compiling import note_compiled_code
from gedump.recording.pytorch.device import is_capturing
from gedump.recording.pytorch.guard import Guard
from gedump.recording.pytorch.journal import Journal

_Handles = dict[object, torch.utils.hooks.RemovableHandle]


@dataclass(slots=True)
class _Backward:
    prefix: str
    step: int
    number: int
    inputs: int


def true_gradient(parameter: Any) -> torch.Tensor | None:
    """Megatron's fused layers add theirs to `main_grad`, and hand autograd unwritten memory or nothing."""
    is_fused = getattr(parameter, "grad_added_to_main_grad", True) or parameter.grad is None
    main = getattr(parameter, "main_grad", None)
    return main if is_fused and main is not None else parameter.grad


def _takes_gradients(parameter: torch.Tensor | None) -> bool:
    if parameter is None or torch.nn.parameter.is_lazy(parameter):
        return False
    return bool(parameter.requires_grad and parameter.is_leaf)


class Gradients:
    def __init__(self, journal: Journal, guard: Guard) -> None:
        self._journal, self._guard = journal, guard
        self._has_run = False
        self._handles: _Handles = {}
        self._handles_before: _Handles = {}
        self._names: dict[object, list[tuple[str, str]]] = {}
        self._open: dict[str, dict[str, Any]] = {}
        """The entries that may get further gradients."""
        self._awaited: dict[tuple[str, str], weakref.ref[torch.nn.Module]] = {}
        """The parameters with a `main_grad`. Older torch calls no hook if autograd is handed nothing."""

    def _hook(self, work: Callable[..., None], *args: object) -> Callable[[Any], None]:
        def hook(tensor: Any) -> None:
            if torch.compiler.is_compiling():
                note_compiled_code()
            else:
                self._guard.run(self._if_wanted, work, *args, tensor)

        return torch.utils.hooks.unserializable_hook(hook)  # type: ignore[no-any-return]

    def _if_wanted(self, work: Callable[..., None], *args: object) -> None:
        if self._journal.is_wanted and not is_capturing():
            self._has_run = True
            work(*args)

    def follow_call(self, prefix: str, number: int, inputs: list[Any], outputs: list[Any]) -> None:
        outputs = [tensor for tensor in outputs if tensor.requires_grad]
        inputs = [item for item in inputs if item.requires_grad and all(item is not own for own in outputs)]
        call = _Backward(prefix, self._journal.step, number, len(inputs))
        for tensors, work in (outputs, self._arrives), (inputs, self._leaves):
            for tensor in tensors:
                handle = tensor.register_hook(self._hook(work, call))
                self._handles[handle.id] = handle

    def follow_parameters(self, module: torch.nn.Module, prefix: str) -> None:
        for key, item in module._parameters.items():
            if _takes_gradients(item):
                self._names_of(item).append((prefix, key))
                if hasattr(item, "main_grad"):
                    self._awaited[prefix, key] = weakref.ref(module)

    def _names_of(self, parameter: torch.Tensor) -> list[tuple[str, str]]:
        """Hooks it once in a step. A tied weight has a name in each of its modules."""
        key = "parameter", id(parameter)
        if before := self._handles_before.pop(key, None):
            before.remove()
        if key not in self._handles or self._handles[key].id not in (
            parameter._post_accumulate_grad_hooks or ()
        ):
            self._names[key] = []
            hook = self._hook(self._accumulated, self._names[key])
            self._handles[key] = parameter.register_post_accumulate_grad_hook(hook)
        return self._names[key]

    def _name_of(self, call: _Backward) -> str:
        if call.step != self._journal.step:
            call.step, call.number = self._journal.step, self._journal.count(call.prefix)
        return f"{call.prefix}.backward.{call.number}"

    def _arrives(self, call: _Backward, gradient: torch.Tensor | None) -> None:
        name = self._name_of(call)
        arrived = self._open.setdefault(name, {"input": [], "output": []})["input"]
        arrived.append(self._journal.observer.values(gradient, name, f"input.{len(arrived)}"))

    def _leaves(self, call: _Backward, gradient: torch.Tensor | None) -> None:
        name = f"{call.prefix}.backward.{call.number}"
        if call.step == self._journal.step and (entry := self._open.get(name)):
            left = entry["output"]
            left.append(self._journal.observer.values(gradient, name, f"output.{len(left)}"))
            if len(left) == call.inputs:
                self._journal.add(name, self._open.pop(name), None)

    def _accumulated(self, names: list[tuple[str, str]], parameter: torch.Tensor) -> None:
        gradient = None
        for prefix, key in names:
            self._awaited.pop((prefix, key), None)
            name = f"{prefix}.parameters_grad.{self._journal.count(f'{prefix}.{key}.grad')}"
            gradient = gradient or self._journal.observer.values(true_gradient(parameter), name, key)
            self._open.setdefault(name, {})[key] = [gradient]

    def end_step(self) -> bool:
        """Returns whether there were gradients, and so may have been an update."""
        for handle in self._handles_before.values():
            handle.remove()
        self._handles_before, self._handles, self._names = self._handles, {}, {}
        awaited, self._awaited = self._awaited, {}
        for (prefix, key), reference in awaited.items() if self._has_run else ():
            if (module := reference()) is not None:
                self._accumulated([(prefix, key)], module._parameters[key])
        entries, had_run = self._open, self._has_run
        self._open, self._has_run = {}, False
        for name, entry in entries.items():
            self._journal.add(name, entry, None)
        return had_run

    def remove_hooks(self) -> None:
        for handles in self._handles, self._handles_before:
            while handles:
                handles.popitem()[1].remove()
