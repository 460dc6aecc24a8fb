"""Records every operator that goes through PyTorch's dispatcher."""

from __future__ import annotations

from functools import cache
from typing import Any, NamedTuple, Protocol

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from gedump.recording.pytorch.observer import Observer, is_cache
from gedump.values.operators import Kind, kind_of


class Recorder(Protocol):
    observer: Observer

    def wants_operators(self) -> bool: ...
    def count(self, name: str) -> int: ...
    def innermost(self) -> str | None: ...
    def forget_weight(self, tensor: object) -> None: ...
    def add(self, name: str, entry: dict[str, Any], parent: str | None) -> None: ...


class _Plan(NamedTuple):
    name: str
    caches: frozenset[int]
    written: tuple[int, ...]
    is_collective: bool


@cache
def _plan(op: Any) -> _Plan | None:
    """`None` for an operator that computes nothing."""
    namespace, _, name = op._schema.name.partition("::")
    # Under inference_mode a cast arrives as `to`, which counts as a view since it may return its input.
    is_view = (op.is_view and name != "to") or name in ("_unsafe_view", "resize_", "set_")
    if is_view or namespace in ("profiler", "prim") or kind_of(name) in (Kind.ALLOCATING, Kind.BLIND):
        return None
    arguments = list(enumerate(op._schema.arguments))
    caches = frozenset(at for at, item in arguments if is_cache(item.name))
    written = tuple(
        at for at, item in arguments if item.alias_info and item.alias_info.is_write and at not in caches
    )
    prefix = (
        "Distributed" if "c10d" in namespace else {"aten": "Aten", "npu": "NPU"}.get(namespace, namespace)
    )
    return _Plan(f"{prefix}.{name}", caches, written, prefix == "Distributed")


class OperatorMode(TorchDispatchMode):
    def __init__(self, watch: Recorder) -> None:
        super().__init__()
        self.watch = watch

    @classmethod
    def ignore_compile_internals(cls) -> bool:
        """Otherwise torch.compile does not compile, and raises if it has to."""
        return True

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        watch, observer, kwargs = self.watch, self.watch.observer, kwargs or {}
        plan = None if observer.is_busy else _plan(op)
        if plan is None or not watch.wants_operators():
            return op(*args, **kwargs)
        in_backward = torch._C._current_autograd_node()
        name = f"{plan.name}.{watch.count(plan.name)}.{'backward' if in_backward else 'forward'}"
        given = [None if at in plan.caches else item for at, item in enumerate(args)]
        entry = {"input" if in_backward else "input_args": observer.values(given, f"{name}.input")}
        result = op(*args, **kwargs)
        # A collective's result is valid only after the job has waited for it. Its next reader shows it.
        if not plan.is_collective:
            outputs = [args[at] for at in plan.written if at < len(args)] if result is None else result
            for at in plan.written:
                watch.forget_weight(args[at] if at < len(args) else None)
            entry["output"] = observer.values(
                outputs if isinstance(outputs, tuple | list) else [outputs], f"{name}.output"
            )
        if in_backward:
            entry["node"] = in_backward.name()
        watch.add(name, entry, watch.innermost())
        return result
