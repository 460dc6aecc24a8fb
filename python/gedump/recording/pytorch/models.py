"""The modules that are watched, and their names. None of them is kept alive."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from weakref import WeakKeyDictionary

import torch


@dataclass(slots=True)
class Watched:
    prefix: str | None
    """What the names of its entries begin with. `None` if it is not recorded."""
    called_in: int = -1
    """The latest step in which it ran."""


def adopt(
    known: WeakKeyDictionary[torch.nn.Module, Watched], model: torch.nn.Module, only: Sequence[str]
) -> None:
    for path, module in model.named_modules():
        is_chosen = not only or any(fnmatchcase(path, glob) for glob in only)
        prefix = ".".join(filter(None, ["Module", path, type(module).__name__]))
        known.setdefault(module, Watched(prefix if is_chosen else None))


def hides_its_children(module: torch.nn.Module) -> bool:
    """Whether they run as compiled code, in which no hook is called."""
    is_compiled = module._compiled_call_impl is not None or isinstance(module, torch.jit.ScriptModule)
    forward = vars(module).get("forward") or getattr(type(module), "forward", None)
    return bool(module._modules) and (is_compiled or hasattr(forward, "_torchdynamo_orig_callable"))
