"""The modules that are watched, their names, and where the job's code is. No module is kept alive."""

from __future__ import annotations

import sys
from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase
from functools import cache
from types import CodeType, FrameType
from typing import TypeAlias
from weakref import WeakKeyDictionary

import torch

from gedump.formats.folders import is_library

Prefixes: TypeAlias = "WeakKeyDictionary[torch.nn.Module, str]"
"""What the names of each module's entries begin with. It is empty if the module is not recorded."""


def adopt(prefixes: Prefixes, model: torch.nn.Module, only: Sequence[str]) -> None:
    for path, module in model.named_modules():
        is_chosen = not only or any(fnmatchcase(path, glob) for glob in only)
        prefix = ".".join(filter(None, ["Module", path, type(module).__name__]))
        prefixes.setdefault(module, prefix if is_chosen else "")


def _callers() -> Iterator[CodeType]:
    frame: FrameType | None = sys._getframe()
    while frame:
        yield frame.f_code
        frame = frame.f_back


@cache
def _is_users(path: str) -> bool:
    return not is_library(path)


def users_line() -> tuple[str, int, str] | None:
    """The file, line and function from which the job has called us."""
    frame: FrameType | None = sys._getframe(1)
    while frame and not _is_users(frame.f_code.co_filename):
        frame = frame.f_back
    return (frame.f_code.co_filename, frame.f_lineno, frame.f_code.co_name) if frame else None


def is_in_backward() -> bool:
    """Checkpointing runs modules again there, and some optimizers step there."""
    return bool(torch._C._current_graph_task_id() != -1)


def is_probing_shapes() -> bool:
    """torch's pipelines first run each stage on unwritten memory, to learn its shapes."""
    if "torch.distributed.pipelining" not in sys.modules:
        return False
    return any(
        code.co_name.endswith("_inference") and "/pipelining/" in code.co_filename for code in _callers()
    )


def is_moving_shards() -> bool:
    """FSDP2 copies weights and gradients through flat buffers, which belong to no module."""
    return any("/_fsdp_" in code.co_filename for code in _callers())
