"""Tells when a backward pass begins and ends.

torch has no hook for that. Its engine is the one place that all callers pass, Megatron's pipelines too.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import torch
from torch.autograd import Variable

Listener = Callable[[Sequence[Any], Sequence[Any]], Callable[[], None] | None]
"""Gets the tensors that a pass starts from, and their gradients. What it returns is called after the pass."""
_LISTENERS: list[Listener] = []
_TORCHS_ENGINE = Variable._execution_engine


def _run_backward(*args: Any, **kwargs: Any) -> Any:
    given = dict(zip(("tensors", "grad_tensors"), args, strict=False)) | kwargs
    # `torch.autograd.grad` trains nothing.
    listeners = _LISTENERS if given.get("accumulate_grad") and given.get("tensors") else []
    endings = [listener(given["tensors"], given.get("grad_tensors") or ()) for listener in listeners]
    try:
        result = _TORCHS_ENGINE.run_backward(*args, **kwargs)
    except BaseException as error:
        error.__traceback__ = error.__traceback__ and error.__traceback__.tb_next  # Without our frame.
        raise
    for ending in filter(None, endings):
        ending()
    return result


_run_backward_uncompiled = torch._disable_dynamo(_run_backward)


class _Engine(torch._C._ImperativeEngine):  # type: ignore[misc]
    @property
    def run_backward(self) -> Callable[..., Any]:
        """Inside a compiled function, the compiler would trace our frames."""
        return _run_backward_uncompiled if torch.compiler.is_compiling() else _run_backward


@contextmanager
def listening(listener: Listener) -> Iterator[None]:
    _LISTENERS.append(listener)
    if Variable._execution_engine is _TORCHS_ENGINE:
        Variable._execution_engine = _Engine()
    try:
        yield
    finally:
        _LISTENERS.remove(listener)
        if not _LISTENERS and isinstance(Variable._execution_engine, _Engine):
            Variable._execution_engine = _TORCHS_ENGINE


def before_averaging(root: Any, work: Callable[[], None]) -> Any:
    """Has `work` called when all gradients are there, and before DDP replaces them by their averages.

    DDP does that in a callback of the engine, and these run in the order in which they were queued.
    """

    def queue(_: object) -> None:
        if not torch.compiler.is_compiling():
            _TORCHS_ENGINE.queue_callback(work)

    return root.grad_fn.register_prehook(queue)


def last_factor(loss: torch.Tensor) -> torch.Tensor | None:
    """The constant that it was last multiplied by. That is how every loss scaler works."""
    node: Any = loss.grad_fn
    if type(node).__name__ != "MulBackward0":
        return None
    for name, (source, _) in zip(("self", "other"), node.next_functions, strict=True):
        # To unpack a checkpointed tensor would run the job's code again.
        with suppress(RuntimeError):
            if source is None and not getattr(getattr(node, f"_raw_saved_{name}"), "unpack_hook", None):
                factor: torch.Tensor | None = getattr(node, f"_saved_{name}")
                return factor
    return None
