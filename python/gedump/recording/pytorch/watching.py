"""`gedump.watch`, which imports torch only when it is called."""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from gedump.errors import ArgumentError
from gedump.storage.writing import AnyPath, naming

if TYPE_CHECKING:
    from gedump.recording.pytorch.watcher import Watch


def watch(
    model: Any,
    output: AnyPath,
    *,
    tensors: bool = False,
    operators: bool = False,
    steps: str | int | None = None,
    only: str | Sequence[str] | None = None,
    keep: int = 8,
) -> Watch:
    """A context manager that records the statistics of a PyTorch model's modules, forward and backward.

    With `model=None`, every model that runs is recorded. `steps` is like "0|5-9", and `only` has globs of
    module paths. The last `keep` steps stay on disk, and so do the first bad step and those before it.
    """
    from gedump.recording.pytorch.watcher import Watch

    if keep < 1:
        raise ArgumentError("keep must be at least 1")
    with naming(output):
        os.makedirs(output, exist_ok=True)
    globs = [only] if isinstance(only, str) else only or ()
    return Watch(
        model,
        os.path.abspath(output),
        operators=operators,
        tensors=tensors,
        steps="" if steps is None else str(steps),
        only=globs,
        keep=keep,
    )
