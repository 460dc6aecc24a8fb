"""Records every operator that goes through PyTorch's dispatcher."""

from __future__ import annotations

import re
from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple, Protocol

import torch

from gedump.recording.pytorch.described import Described
from gedump.recording.pytorch.guard import Guard
from gedump.recording.pytorch.journal import Journal
from gedump.recording.pytorch.mode import Mode
from gedump.recording.pytorch.observer import Observer, is_cache
from gedump.values.operators import Kind, kind_of

_MAX_UNWRITTEN = 256
_RESULT = re.compile(r"(\w+_)?(out|output|result)")
"""The usual names of an argument that only takes a result."""
_ONLY_PLUMBING = ("profiler", "prim", "fsdp")


class Recorder(Protocol):
    guard: Guard
    journal: Journal
    observer: Observer

    def wants_operators(self) -> bool: ...
    def innermost(self) -> str | None: ...


class _Plan(NamedTuple):
    name: str
    arguments: tuple[str, ...]
    """The names of all, the positional ones first."""
    written: tuple[str, ...]
    is_collective: bool
    allocates: bool


class _Begun(NamedTuple):
    plan: _Plan
    name: str
    entry: dict[str, Any]
    written: dict[str, Any]


@cache
def _plan(op: Any) -> _Plan | None:
    """`None` for an operator that computes nothing, or that only runs other operators."""
    if not isinstance(op, torch._ops.OpOverload):
        return None
    namespace, _, name = op._schema.name.partition("::")
    # Under inference_mode a cast arrives as `to`, which counts as a view since it may return its input.
    is_view = (op.is_view and name != "to") or name in ("_unsafe_view", "resize_", "set_")
    if is_view or namespace in _ONLY_PLUMBING or kind_of(name) is Kind.BLIND:
        return None
    arguments = op._schema.arguments
    names = tuple(item.name for item in arguments)
    written = tuple(item.name for item in arguments if item.alias_info and item.alias_info.is_write)
    prefix = (
        "Distributed" if "c10d" in namespace else {"aten": "Aten", "npu": "NPU"}.get(namespace, namespace)
    )
    return _Plan(
        f"{prefix}.{name}", names, written, prefix == "Distributed", kind_of(name) is Kind.ALLOCATING
    )


class OperatorMode(Mode):
    def __init__(self, recorder: Callable[[], Recorder]) -> None:
        super().__init__()
        self._recorder = recorder
        self._unwritten: dict[int, None] = {}
        """The addresses of the latest allocations that no operator has written to."""

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        recorder = self._recorder()
        begun = recorder.guard.run(self._begin, recorder, op, args, kwargs or {})
        result = op(*args, **kwargs) if kwargs else op(*args)
        if begun:
            recorder.guard.run(self._end, recorder, begun, result)
        return result

    def _begin(self, recorder: Recorder, op: Any, args: Any, kwargs: dict[str, Any]) -> _Begun | None:
        if (plan := _plan(op)) is None or not recorder.wants_operators():
            return None
        if plan.allocates:
            return _Begun(plan, "", {}, {})
        node, observer = torch._C._current_autograd_node(), recorder.observer
        name = f"{plan.name}.{recorder.journal.count(plan.name)}.{'backward' if node else 'forward'}"
        positional = dict(zip(plan.arguments, args, strict=False))
        inputs = {
            key: observer.values(item, name, f"input.{at}", 1, in_cache=is_cache(key))
            for at, (key, item) in enumerate(positional.items())
        }
        # PyTorch's rule is that an operator only writes to a mutable keyword argument, such as `out`.
        keywords = {key: item for key, item in kwargs.items() if key not in plan.written}
        entry: dict[str, Any] = {"input" if node else "input_args": list(inputs.values())}
        entry |= {"input_names": list(inputs), "input_kwargs": observer.values(keywords, name, "kwargs")}
        if node:
            entry["node"] = node.name()
        self._mark_unwritten(plan, inputs)
        given = positional | kwargs
        return _Begun(plan, name, entry, {key: given[key] for key in plan.written if key in given})

    def _mark_unwritten(self, plan: _Plan, inputs: dict[str, Any]) -> None:
        # PyTorch's own operators are trusted to read only what they are meant to read.
        for key in plan.written if not plan.name.startswith("Aten.") else ():
            described = inputs.get(key)
            if isinstance(described, Described) and (
                described.address in self._unwritten or _RESULT.fullmatch(key)
            ):
                described.is_unwritten = True

    def _end(self, recorder: Recorder, begun: _Begun, result: Any) -> None:
        plan, name, entry, written = begun
        if plan.allocates:
            self._note_allocation(result)
            return
        # A collective's result is valid only after the job has waited for it. Its next reader shows it.
        if not plan.is_collective:
            if any(isinstance(item, torch.nn.Parameter) for item in written.values()):
                recorder.observer.weights.forget()
            outputs = (
                [item for key, item in written.items() if not is_cache(key)] if result is None else result
            )
            outputs = outputs if isinstance(outputs, (tuple, list)) else [outputs]
            entry["output"] = recorder.observer.values(outputs, name, "output")
            for described in (item for item in entry["output"] if isinstance(item, Described)):
                self._unwritten.pop(described.address, None)
        recorder.observer.note_writer(list(written.values()), name)
        recorder.journal.add(name, entry, recorder.innermost())

    def _note_allocation(self, result: Any) -> None:
        if type(result) is torch.Tensor and torch._C._has_storage(result):
            self._unwritten[result.data_ptr()] = None
            if len(self._unwritten) > _MAX_UNWRITTEN:
                del self._unwritten[next(iter(self._unwritten))]
