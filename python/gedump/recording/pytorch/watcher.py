"""`gedump.watch`.

The hooks are PyTorch's global ones and those of tensors. A module's own hooks would switch off fused
paths, and full backward hooks change gradients.
"""

from __future__ import annotations

import threading
import warnings
from collections import Counter
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import partial
from typing import Any

import torch
from torch.nn.modules.module import register_module_forward_hook, register_module_forward_pre_hook
from torch.optim.optimizer import register_optimizer_step_post_hook

from gedump.recording.config.steps import has_step, parse_steps
from gedump.recording.pytorch.journal import Journal
from gedump.recording.pytorch.observer import Observer, tensors_in
from gedump.recording.pytorch.operators import OperatorMode
from gedump.recording.pytorch.reducing import has_non_finite


@dataclass
class _Call:
    module: torch.nn.Module
    name: str | None
    """`None` if it is not recorded."""
    inputs: Any = None


class _Stack(threading.local):
    def __init__(self) -> None:
        self.calls: list[_Call] = []


class Watch:
    """Records while it is entered."""

    def __init__(
        self,
        model: Any,
        folder: str,
        *,
        operators: bool,
        tensors: bool,
        steps: str,
        only: Sequence[str],
        keep: int,
    ) -> None:
        head = {"task": "tensor" if tensors else "statistics", "level": "mix" if operators else "L0"}
        self._journal = Journal(folder, head | {"framework": "pytorch", "dump_data_dir": None}, keep)
        self.observer = Observer(self._journal, saves_tensors=tensors)
        self._model, self._has_operators, self._only, self._steps = model, operators, only, parse_steps(steps)
        self._prefixes: dict[torch.nn.Module, str | None] = {}
        self._counts: Counter[str] = Counter()
        self._stack, self._hooks, self._step_hooks = _Stack(), ExitStack(), ExitStack()
        self._unfinished: dict[str, dict[str, Any]] = {}
        """Backward entries whose gradient has arrived, and not left."""
        self._has_work = self._optimizer_stepped = self._has_failed = False
        self._is_on = self._is_wanted()
        self._notices: set[str] = set()

    def __enter__(self) -> Watch:
        if self._model is not None:
            self._adopt(self._model)
        enter = self._hooks.enter_context
        enter(register_module_forward_pre_hook(self._before_module))
        enter(register_module_forward_hook(self._after_module, with_kwargs=True, always_call=True))
        enter(register_optimizer_step_post_hook(self._after_optimizer))
        if self._has_operators:
            enter(OperatorMode(self))
        return self

    def __exit__(self, *_: object) -> None:
        self._hooks.close()
        if self._is_on and self._optimizer_stepped and not self._has_work:
            self._check_last_update()
        self._end_step()

    def _check_last_update(self) -> None:
        """No call reads these weights any more. Only a module with NaN or Inf gets an entry."""
        for module, prefix in self._prefixes.items():
            if prefix and any(map(has_non_finite, module.parameters(recurse=False))):
                name = f"{prefix}.forward.0"
                weights = self.observer.values(module._parameters, f"{name}.parameters")
                self.add(name, {"parameters": weights}, None)

    def step(self) -> None:
        """Ends a step, unless an optimizer has just ended it."""
        if self._has_work or not self._optimizer_stepped:
            self._end_step()
        self._optimizer_stepped = False

    def _after_optimizer(self, *_: object) -> None:
        # An update through `.data` leaves a weight's version as it was.
        self.observer.weights.clear()
        if self._has_work:
            self._end_step()
        self._optimizer_stepped = True

    def _is_wanted(self) -> bool:
        return not self._has_failed and (not self._steps or has_step(self._steps, self._journal.step))

    def _end_step(self) -> None:
        self._step_hooks.close()
        for name in list(self._unfinished):
            self.add(name, self._unfinished.pop(name), None)
        self._journal.has_unrecorded_code &= self._is_on
        if self._journal.has_unrecorded_code:
            self._notice(
                "compiled code and captured graphs are not recorded; use eager mode (--enforce-eager)"
            )
        self.observer.is_busy = True
        try:
            self._journal.end_step()
        except OSError as error:
            self._give_up(error)
        self.observer.is_busy = self._has_work = False
        self._counts.clear()
        self._is_on = self._is_wanted()

    def _give_up(self, error: OSError) -> None:
        self._has_failed, self._is_on = True, False
        self._notice(f"stopped recording: {error}")

    def _notice(self, text: str) -> None:
        if text not in self._notices:
            self._notices.add(text)
            warnings.warn(f"gedump: {text}", stacklevel=1)

    def add(self, name: str, entry: dict[str, Any], parent: str | None) -> None:
        try:
            self._journal.add(name, entry, parent)
        except OSError as error:
            self._give_up(error)

    def count(self, name: str) -> int:
        self._counts[name] += 1
        return self._counts[name] - 1

    def _adopt(self, model: torch.nn.Module) -> None:
        for path, module in model.named_modules():
            is_chosen = not self._only or any(fnmatchcase(path, glob) for glob in self._only)
            prefix = ".".join(filter(None, ["Module", path, type(module).__name__])) if is_chosen else None
            if self._prefixes.setdefault(module, prefix) is not prefix or prefix is None:
                continue
            for key, parameter in module.named_parameters(recurse=False):
                if (
                    parameter.requires_grad
                    and parameter.is_leaf
                    and not torch.nn.parameter.is_lazy(parameter)
                ):
                    hook = partial(self._after_accumulation, prefix, key)
                    self._hooks.enter_context(parameter.register_post_accumulate_grad_hook(hook))

    def _is_capturing(self) -> bool:
        for backend in (getattr(torch, name, None) for name in ("npu", "cuda")):
            if backend and backend.is_initialized() and backend.is_current_stream_capturing():
                self._journal.has_unrecorded_code = True
                return True
        return False

    def innermost(self) -> str | None:
        return self._stack.calls[-1].name if self._stack.calls else None

    def wants_operators(self) -> bool:
        is_chosen = self.innermost() is not None if self._stack.calls else not self._only and self._has_work
        return self._is_on and is_chosen and not self._is_capturing()

    def forget_weight(self, tensor: object) -> None:
        if isinstance(tensor, torch.nn.Parameter):
            self.observer.weights.clear()

    def _before_module(self, module: torch.nn.Module, args: Any) -> None:
        if torch.compiler.is_compiling():
            # The compiler repeats these assignments on every call, and needs no guard for them.
            self._journal.has_unrecorded_code = self._has_work = True
            return
        if module not in self._prefixes:
            if self._model is not None or self._stack.calls:
                return
            self._adopt(module)
        self._has_work = True
        call, prefix = _Call(module, None), self._prefixes[module]
        if self._is_on and prefix and not self._is_capturing():
            call.name = f"{prefix}.forward.{self.count(prefix)}"
            self.observer.note_weights(module)
            # Read now, since the module may work in place.
            call.inputs = self.observer.values(args, f"{call.name}.input")
        self._stack.calls.append(call)

    def _after_module(self, module: torch.nn.Module, args: Any, *rest: Any) -> None:
        """`rest` is the keyword arguments and the result, or only `None` if the module raised."""
        if (
            torch.compiler.is_compiling()
            or not self._stack.calls
            or self._stack.calls[-1].module is not module
        ):
            return
        call, values = self._stack.calls.pop(), self.observer.values
        if (name := call.name) is None:
            return
        entry = {"input_args": call.inputs}
        if len(rest) == 2:
            kwargs, result = rest
            entry["input_kwargs"] = values(kwargs, f"{name}.kwargs")
            entry["output"] = values(result if isinstance(result, tuple) else [result], f"{name}.output")
            if torch.is_grad_enabled():
                self._follow_gradients(name, tensors_in([args, kwargs]), tensors_in(result))
        if module._parameters:
            entry["parameters"] = values(module._parameters, f"{name}.parameters")
        self.add(name, entry, self.innermost())

    def _follow_gradients(
        self, forward: str, inputs: list[torch.Tensor], outputs: list[torch.Tensor]
    ) -> None:
        name = ".backward.".join(forward.rsplit(".forward.", 1))
        outputs = [tensor for tensor in outputs if tensor.requires_grad]
        inputs = [
            item for item in inputs if item.requires_grad and all(item is not other for other in outputs)
        ]
        for tensor in outputs:
            self._step_hooks.enter_context(tensor.register_hook(partial(self._gradient_arrives, name)))
        for tensor in inputs:
            self._step_hooks.enter_context(
                tensor.register_hook(partial(self._gradient_leaves, name, len(inputs)))
            )

    def _gradient_arrives(self, name: str, gradient: torch.Tensor | None) -> None:
        entry = self._unfinished.setdefault(name, {"input": [], "output": []})
        entry["input"].append(self.observer.values(gradient, f"{name}.input.{len(entry['input'])}"))

    def _gradient_leaves(self, name: str, expected: int, gradient: torch.Tensor | None) -> None:
        if entry := self._unfinished.get(name):
            entry["output"].append(self.observer.values(gradient, f"{name}.output.{len(entry['output'])}"))
            if len(entry["output"]) == expected:
                self.add(name, self._unfinished.pop(name), None)

    def _after_accumulation(self, prefix: str, key: str, parameter: torch.Tensor) -> None:
        if self._is_on and not self._is_capturing():
            name = f"{prefix}.parameters_grad.{self.count(f'{prefix}.{key}.grad')}"
            self._unfinished.setdefault(name, {})[key] = [
                self.observer.values(parameter.grad, f"{name}.{key}")
            ]
