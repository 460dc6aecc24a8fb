"""The `with` block of `watch` and `check`: puts the hooks in place, and gives each process its own follower.

The hooks are PyTorch's global ones, since a module's own hooks would switch off fused paths.
"""

from __future__ import annotations

import inspect
import multiprocessing.util
import os
import sys
import weakref
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack, suppress
from typing import Any, Protocol

import torch
from torch.nn.modules import module as modules
from torch.optim.optimizer import register_optimizer_step_post_hook

from gedump.recording.pytorch import compiling
from gedump.recording.pytorch.guard import Guard

_ENTERED: list[Block] = []


class Follower(Protocol):
    """Follows one process. All but `mode`, `note_compiled_code` and `for_child` run inside its guard."""

    guard: Guard

    def enter(self, model: torch.nn.Module | None) -> None: ...
    def mode(self, current: Callable[[], Any]) -> AbstractContextManager[Any]:
        """Its dispatch mode and further hooks. `current` gives the follower of the calling process."""

    def note_compiled_code(self) -> None: ...
    def before_module(self, module: torch.nn.Module, args: Any) -> None: ...
    def after_module(self, module: torch.nn.Module, args: Any, kwargs: Any, result: Any) -> None: ...
    def step(self) -> None: ...
    def after_optimizer(self, optimizer: Any) -> None: ...
    def close(self, error: BaseException | None) -> None: ...
    def for_child(self) -> Follower:
        """Whatever the parent has begun is the parent's to write, and so is its rank."""


class Block:
    """Records while it is entered."""

    def __init__(self, model: torch.nn.Module | None, follower: Follower) -> None:
        self._model = None if model is None else weakref.ref(model)
        self._follower = follower
        self._entered, self._module_hooks = ExitStack(), ExitStack()
        self._has_exit_handler = False

    def __enter__(self) -> Block:
        self._follower.guard.run(self._enter)
        return self

    def _enter(self) -> None:
        self._follower.enter(self._model and self._model())
        with ExitStack() as stack:
            _ENTERED.append(self)
            stack.callback(_ENTERED.remove, self)
            compiling.LISTENERS.append(self._note_compiled_code)
            stack.callback(compiling.LISTENERS.remove, self._note_compiled_code)
            stack.callback(self._module_hooks.close)
            self._add_module_hooks()
            stack.enter_context(register_optimizer_step_post_hook(self._after_optimizer))
            stack.enter_context(compiling.no_warning_of_hooks())
            stack.enter_context(
                compiling.exports_without_hooks(self._module_hooks.close, self._add_module_hooks)
            )
            stack.enter_context(self._follower.mode(self._current_follower))
            self._entered = stack.pop_all()

    def _current_follower(self) -> Follower:
        if not self._has_exit_handler:
            self._take_over_process()
        return self._follower

    def _add_module_hooks(self) -> None:
        if self not in _ENTERED:
            return
        hooks, register = self._module_hooks, modules.register_module_forward_hook
        hooks.enter_context(modules.register_module_forward_pre_hook(self._before_module))
        if "with_kwargs" in inspect.signature(register).parameters:
            handle = hooks.enter_context(register(self._after_module, with_kwargs=True, always_call=True))
            # torch's handle forgets this table.
            hooks.callback(modules._global_forward_hooks_with_kwargs.pop, handle.id, None)
        else:
            hooks.enter_context(register(self._after_module_before_torch_2_6, always_call=True))

    def _note_compiled_code(self) -> None:
        self._follower.note_compiled_code()

    def __exit__(self, _: object = None, error: BaseException | None = None, *__: object) -> None:
        if self in _ENTERED:
            with suppress(Exception):
                self._entered.close()
            self._follower.guard.run(self._follower.close, error)

    def step(self) -> None:
        """Ends a step, unless an optimizer has just ended it."""
        if not torch.compiler.is_compiling():
            self._follower.guard.run(self._follower.step)

    def _after_optimizer(self, optimizer: Any, *_: object) -> None:
        if not torch.compiler.is_compiling():
            self._follower.guard.run(self._follower.after_optimizer, optimizer)

    def _before_module(self, module: torch.nn.Module, args: Any) -> None:
        if torch.compiler.is_compiling():
            compiling.note_compiled_code()
        else:
            follower = self._current_follower()
            follower.guard.run(follower.before_module, module, args)

    def _take_over_process(self) -> None:
        self._has_exit_handler = True
        if not multiprocessing.parent_process():
            return
        if torch.utils.data.get_worker_info():
            # A loader's workers come and go with each epoch, and their modules only prepare data.
            self._follower.guard.is_off = True
        else:
            # A forked child ends without the handlers of atexit, and without leaving its parent's block.
            multiprocessing.util.Finalize(
                None, lambda: self.__exit__(None, sys.exc_info()[1]), exitpriority=0
            )

    def _after_module(self, module: torch.nn.Module, args: Any, *rest: Any) -> None:
        """`rest` is the keyword arguments and the result, or only `None` if the module raised."""
        if not torch.compiler.is_compiling():
            kwargs, result = rest if len(rest) == 2 else (None, None)
            self._follower.guard.run(self._follower.after_module, module, args, kwargs, result)

    def _after_module_before_torch_2_6(self, module: torch.nn.Module, args: Any, result: Any) -> None:
        """These hooks get no keyword arguments, but the frame that calls them has them."""
        if not torch.compiler.is_compiling():
            self._after_module(module, args, sys._getframe(1).f_locals.get("kwargs", {}), result)

    def _begin_in_child(self) -> None:
        parents = self._follower
        was_off, parents.guard.is_off = parents.guard.is_off, True
        self._follower = parents.for_child()
        self._follower.guard.is_off, self._has_exit_handler = was_off, False


def _after_fork() -> None:
    for block in _ENTERED:
        block._begin_in_child()


os.register_at_fork(after_in_child=_after_fork)
