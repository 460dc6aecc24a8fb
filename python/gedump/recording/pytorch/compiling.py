"""Keeps our global hooks from changing what torch.compile and torch.export do."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch.nn.modules import module as modules

LISTENERS: list[Callable[[], None]] = []
"""Each is told when code that it would record is compiled."""


def note_compiled_code() -> bool:
    """The compiler calls this while it traces, and keeps only the result. So the graph has no side effect.

    It takes no module, since the compiler would then compile the hook again for each class.
    """
    for listener in LISTENERS:
        listener()
    return True


# What `torch.compiler.assume_constant_result` does, without its import of the whole compiler.
vars(note_compiled_code)["_dynamo_marked_constant"] = True


def hides_its_children(module: torch.nn.Module) -> bool:
    """Whether they run as compiled code, in which no hook is called."""
    is_compiled = module._compiled_call_impl is not None or isinstance(module, torch.jit.ScriptModule)
    forward = vars(module).get("forward") or getattr(type(module), "forward", None)
    return bool(module._modules) and (is_compiled or hasattr(forward, "_torchdynamo_orig_callable"))


@contextmanager
def _replaced(owner: object, name: str, make: Callable[[Any], Any]) -> Iterator[None]:
    if original := vars(owner).get(name):
        setattr(owner, name, make(original))
    try:
        yield
    finally:
        if original:
            setattr(owner, name, original)


def no_warning_of_hooks() -> Any:
    """A compiled module warns of global hooks at each call, and a job may turn warnings into errors."""
    return _replaced(modules, "_has_any_global_hook", lambda _: lambda: False)


def exports_without_hooks(remove: Callable[[], None], restore: Callable[[], None]) -> Any:
    """A strict export fails if there is any global hook."""

    def wrap(export: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(export)
        def export_without_hooks(*args: Any, **kwargs: Any) -> Any:
            remove()
            try:
                return export(*args, **kwargs)
            finally:
                restore()

        return export_without_hooks

    return _replaced(torch.export, "export", wrap)
