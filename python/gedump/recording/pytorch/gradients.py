"""Records the gradients of modules and parameters, with hooks that last for one step.

Full backward hooks on modules would change gradients, so the hooks are those of tensors.
"""

from __future__ import annotations

import weakref
from collections.abc import Callable
from typing import Any

import torch

from gedump.recording.pytorch.device import is_capturing
from gedump.recording.pytorch.guard import Guard
from gedump.recording.pytorch.journal import Journal


def _true_gradient(parameter: Any) -> torch.Tensor | None:
    """Megatron's fused layers add theirs to `main_grad`, and hand autograd unwritten memory or nothing."""
    is_fused = getattr(parameter, "grad_added_to_main_grad", True) or parameter.grad is None
    main = getattr(parameter, "main_grad", None)
    return main if is_fused and main is not None else parameter.grad


class Gradients:
    def __init__(self, journal: Journal, guard: Guard) -> None:
        self._journal, self._guard = journal, guard
        self._has_run = False
        self._handles: list[torch.utils.hooks.RemovableHandle] = []
        self._open: dict[str, dict[str, Any]] = {}
        """The entries that may get further gradients."""
        self._awaited: dict[tuple[str, str], weakref.ref[torch.nn.Module]] = {}
        """The parameters with a `main_grad`. Older torch calls no hook if autograd is handed nothing."""

    def _hook(self, work: Callable[..., None], *args: object) -> Callable[[Any], None]:
        def hook(tensor: Any) -> None:
            if not torch.compiler.is_compiling():
                self._guard.run(self._unless_capturing, work, *args, tensor)

        return torch.utils.hooks.unserializable_hook(hook)  # type: ignore[no-any-return]

    def _unless_capturing(self, work: Callable[..., None], *args: object) -> None:
        if not is_capturing():
            self._has_run = True
            work(*args)

    def follow_call(self, forward: str, inputs: list[torch.Tensor], outputs: list[torch.Tensor]) -> None:
        name = ".backward.".join(forward.rsplit(".forward.", 1))
        outputs = [tensor for tensor in outputs if tensor.requires_grad]
        inputs = [
            item for item in inputs if item.requires_grad and all(item is not other for other in outputs)
        ]
        self._handles += [tensor.register_hook(self._hook(self._arrives, name)) for tensor in outputs]
        self._handles += [
            tensor.register_hook(self._hook(self._leaves, name, len(inputs))) for tensor in inputs
        ]

    def follow_parameters(self, module: torch.nn.Module, prefix: str) -> None:
        for key, item in module._parameters.items():
            if (
                item is not None
                and not torch.nn.parameter.is_lazy(item)
                and item.requires_grad
                and item.is_leaf
            ):
                hook = self._hook(self._accumulated, prefix, key)
                self._handles.append(item.register_post_accumulate_grad_hook(hook))
                if hasattr(item, "main_grad"):
                    self._awaited[prefix, key] = weakref.ref(module)

    def _arrives(self, name: str, gradient: torch.Tensor | None) -> None:
        arrived = self._open.setdefault(name, {"input": [], "output": []})["input"]
        arrived.append(self._journal.observer.values(gradient, name, f"input.{len(arrived)}"))

    def _leaves(self, name: str, expected: int, gradient: torch.Tensor | None) -> None:
        if entry := self._open.get(name):
            left = entry["output"]
            left.append(self._journal.observer.values(gradient, name, f"output.{len(left)}"))
            if len(left) == expected:
                self._journal.add(name, self._open.pop(name), None)

    def _accumulated(self, prefix: str, key: str, parameter: torch.Tensor) -> None:
        self._awaited.pop((prefix, key), None)
        name = f"{prefix}.parameters_grad.{self._journal.count(f'{prefix}.{key}.grad')}"
        self._open.setdefault(name, {})[key] = [
            self._journal.observer.values(_true_gradient(parameter), name, key)
        ]

    def end_step(self) -> bool:
        """Returns whether there were gradients, and so may have been an update."""
        while self._handles:
            self._handles.pop().remove()
        awaited, self._awaited = self._awaited, {}
        for (prefix, key), reference in awaited.items() if self._has_run else ():
            if (module := reference()) is not None:
                self._accumulated(prefix, key, module._parameters[key])
        entries, had_run = self._open, self._has_run
        self._open, self._has_run = {}, False
        for name, entry in entries.items():
            self._journal.add(name, entry, None)
        return had_run
