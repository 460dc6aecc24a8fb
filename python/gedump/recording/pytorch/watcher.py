"""`gedump.watch`: puts the hooks in place, and gives each process its own recorder.

The hooks are PyTorch's global ones, since a module's own hooks would switch off fused paths.
"""

from __future__ import annotations

import inspect
import multiprocessing.util
import os
import sys
import weakref
from contextlib import ExitStack, suppress
from typing import Any

import torch
from torch.nn.modules import module as modules
from torch.optim.optimizer import register_optimizer_step_post_hook

from gedump.recording.pytorch.journal import is_in_a_group
from gedump.recording.pytorch.operators import OperatorMode
from gedump.recording.pytorch.options import Options
from gedump.recording.pytorch.recorder import Known, Recorder

_ENTERED: list[Watch] = []


class Watch:
    """Records while it is entered."""

    def __init__(self, model: torch.nn.Module | None, options: Options) -> None:
        self._model = None if model is None else weakref.ref(model)
        self._recorder = Recorder(options, Known())
        self._hooks = ExitStack()
        self._has_exit_handler = False

    def __enter__(self) -> Watch:
        self._recorder.guard.run(self._enter)
        return self

    def _enter(self) -> None:
        recorder = self._recorder
        os.makedirs(recorder.options.folder, exist_ok=True)
        if self._model and (model := self._model()) is not None:
            recorder.adopt(model)
        recorder.journal.mark(None)
        with ExitStack() as hooks:
            _ENTERED.append(self)
            hooks.callback(_ENTERED.remove, self)
            hooks.enter_context(modules.register_module_forward_pre_hook(self._before_module))
            hooks.enter_context(self._register_after_module())
            hooks.enter_context(register_optimizer_step_post_hook(self._after_optimizer))
            _silence_the_warning_about_our_hooks(hooks)
            if recorder.options.operators:
                hooks.enter_context(OperatorMode(lambda: self._recorder))
            self._hooks = hooks.pop_all()

    def _register_after_module(self) -> Any:
        register = modules.register_module_forward_hook
        if "with_kwargs" in inspect.signature(register).parameters:
            return register(self._after_module, with_kwargs=True, always_call=True)
        return register(self._after_module_before_torch_2_6, always_call=True)

    def __exit__(self, _: object = None, error: BaseException | None = None, *__: object) -> None:
        if self in _ENTERED:
            with suppress(Exception):
                self._hooks.close()
            self._recorder.guard.run(self._recorder.close, error)

    def step(self) -> None:
        """Ends a step, unless an optimizer has just ended it."""
        if not torch.compiler.is_compiling():
            self._recorder.guard.run(self._recorder.step)

    def _after_optimizer(self, *_: object) -> None:
        if not torch.compiler.is_compiling():
            self._recorder.guard.run(self._recorder.after_optimizer)

    def _before_module(self, module: torch.nn.Module, args: Any) -> None:
        if torch.compiler.is_compiling():
            _note_compiled_code(type(module).__name__)
        else:
            self._recorder.guard.run(self._begin_call, module, args)

    def _begin_call(self, module: torch.nn.Module, args: Any) -> None:
        if not self._has_exit_handler:
            self._take_over_process()
        if not self._recorder.guard.is_off:
            self._recorder.before_module(module, args)

    def _take_over_process(self) -> None:
        self._has_exit_handler = True
        if not multiprocessing.parent_process():
            return
        if torch.utils.data.get_worker_info():
            # A loader's workers come and go with each epoch, and their modules only prepare data.
            self._recorder.guard.is_off = True
        else:
            # A forked child ends without the handlers of atexit, and without leaving its parent's block.
            multiprocessing.util.Finalize(
                None, lambda: self.__exit__(None, sys.exc_info()[1]), exitpriority=0
            )

    def _after_module(self, module: torch.nn.Module, args: Any, *rest: Any) -> None:
        """`rest` is the keyword arguments and the result, or only `None` if the module raised."""
        if not torch.compiler.is_compiling():
            kwargs, result = rest if len(rest) == 2 else (None, None)
            self._recorder.guard.run(self._recorder.after_module, module, args, kwargs, result)

    def _after_module_before_torch_2_6(self, module: torch.nn.Module, args: Any, result: Any) -> None:
        """These hooks get no keyword arguments, but the frame that calls them has them."""
        if not torch.compiler.is_compiling():
            self._after_module(module, args, sys._getframe(1).f_locals.get("kwargs", {}), result)

    def _begin_in_child(self) -> None:
        """Whatever the parent has begun is the parent's to write, and so is its rank."""
        parents = self._recorder
        was_off, parents.guard.is_off = parents.guard.is_off, True
        self._recorder = Recorder(parents.options, parents.known, may_be_a_rank=not is_in_a_group())
        self._recorder.guard.is_off, self._has_exit_handler = was_off, False
        for watched in parents.known.values():
            watched.called_in = -1


def _note_compiled_code(class_name: str) -> bool:
    """The compiler calls this while it traces, and keeps only the result. So the graph has no side effect."""
    for watch in _ENTERED:
        recorder = watch._recorder
        if not recorder.options.has_model or any(
            type(item).__name__ == class_name for item in recorder.known
        ):
            recorder.journal.has_unrecorded_code = True
    return True


# What `torch.compiler.assume_constant_result` does, without its import of the whole compiler.
vars(_note_compiled_code)["_dynamo_marked_constant"] = True


def _silence_the_warning_about_our_hooks(hooks: ExitStack) -> None:
    """A compiled module warns of global hooks at each call, and a job may turn warnings into errors."""
    if original := vars(modules).get("_has_any_global_hook"):
        vars(modules)["_has_any_global_hook"] = lambda: False
        hooks.callback(vars(modules).update, _has_any_global_hook=original)


def _after_fork() -> None:
    for watch in _ENTERED:
        watch._begin_in_child()


os.register_at_fork(after_in_child=_after_fork)
