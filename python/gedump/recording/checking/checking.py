"""`gedump.check`, which imports torch only when it is called."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal

from gedump.errors import ArgumentError
from gedump.recording.checking.options import Options
from gedump.recording.config.steps import parse_steps
from gedump.recording.pytorch.watching import require_torch
from gedump.storage.writing import AnyPath

if TYPE_CHECKING:
    from gedump.recording.pytorch.block import Block


def check(
    model: Any,
    output: AnyPath,
    *,
    calls: Literal["new", "all"] = "new",
    steps: str | int | None = None,
    only: str | Sequence[str] | None = None,
    references: Mapping[str, Callable[..., Any]] | None = None,
) -> Block:
    """A context manager that holds each operator to the float64 result of the same inputs.

    With `calls="new"`, it checks the first call of each kind and a few of the later ones. `steps` is like
    "0|5-9", and `only` has globs of module paths or operators. `references` maps a name such as
    "mylib::rope" to a function with that operator's arguments. `model` gives the modules their names, and
    may be `None`.
    """
    require_torch("check", model)
    if calls not in ("new", "all"):
        raise ArgumentError(f'calls must be "new" or "all", and not {calls!r}')
    for name, function in (references or {}).items():
        if not isinstance(name, str) or not re.fullmatch(r"\w+::\w+(\.\w+)?", name) or not callable(function):
            raise ArgumentError(f'references must map a name such as "mylib::rope" to a function: {name!r}')
    from gedump.recording.checking.checker import Checker
    from gedump.recording.pytorch.block import Block

    options = Options(
        folder=os.path.abspath(output),
        has_model=model is not None,
        wants_all_calls=calls == "all",
        steps=parse_steps("" if steps is None else str(steps)),
        only=[only] if isinstance(only, str) else only or (),
        references=dict(references or {}),
    )
    return Block(model, Checker(options))
