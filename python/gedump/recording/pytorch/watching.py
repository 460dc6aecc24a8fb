"""`gedump.watch`, which imports torch only when it is called."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any
from weakref import WeakKeyDictionary

from gedump.errors import ArgumentError, GedumpError
from gedump.recording.config.steps import parse_steps
from gedump.recording.pytorch.options import Options
from gedump.storage.writing import AnyPath

if TYPE_CHECKING:
    from gedump.recording.pytorch.block import Block

_OLDEST_TORCH = [2, 5]


def require_torch(tool: str, model: Any) -> None:
    import torch

    if list(map(int, re.findall(r"\d+", torch.__version__)[:2])) < _OLDEST_TORCH:
        raise GedumpError(f"{tool} needs torch 2.5 or later, and this is torch {torch.__version__}")
    if model is not None and not isinstance(model, torch.nn.Module):
        raise ArgumentError(f"model must be a torch.nn.Module or None, and not a {type(model).__name__}")


def watch(
    model: Any,
    output: AnyPath,
    *,
    tensors: bool = False,
    operators: bool = False,
    steps: str | int | None = None,
    only: str | Sequence[str] | None = None,
    keep: int = 8,
    every: int = 1,
) -> Block:
    """A context manager that records the statistics of a PyTorch model's modules, forward and backward.

    With `model=None`, every model that runs is recorded. `steps` is like "0|5-9", and `only` has globs of
    module paths. Without `steps`, the first and the last `keep` steps stay on disk, and so does each step
    with a new kind of bad value, with as many steps before it.

    With `every`, modules are recorded only in every n-th step, and just after a spike or a NaN. The history,
    with the loss and checksums of the weights, has each step.
    """
    require_torch("watch", model)
    if keep < 1:
        raise ArgumentError("keep must be at least 1")
    if not isinstance(every, int) or every < 1:
        raise ArgumentError("every must be a whole number, and at least 1")
    from gedump.recording.pytorch.block import Block
    from gedump.recording.pytorch.recorder import Recorder

    options = Options(
        folder=os.path.abspath(output),
        has_model=model is not None,
        operators=operators,
        tensors=tensors,
        steps=parse_steps("" if steps is None else str(steps)),
        only=[only] if isinstance(only, str) else only or (),
        keep=keep,
        every=every,
    )
    return Block(model, Recorder(options, WeakKeyDictionary()))
