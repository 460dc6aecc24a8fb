"""What one entry's call was given, and what it returned."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple

from gedump.formats.msprobe.entries import EntryName
from gedump.formats.msprobe.tensors import is_tensor, leaves
from gedump.records.base import A_TENSOR, KEYWORDS
from gedump.records.tensor import Role

_MAX_VALUE = 80
_SHOWN_BY_TENSORS = ("torch.dtype", "torch.device")
"""Two sound runs differ in them."""


class Found(NamedTuple):
    role: Role
    argument: str
    parameter: str
    described: dict[str, Any]


def _given(entry: dict[str, Any]) -> Iterator[tuple[str, Any]]:
    for key in "input_args", "input_kwargs", "input":
        given = entry.get(key)
        if isinstance(given, list) and (names := entry.get("input_names")):
            given = dict(zip(names, given, strict=True))
        yield from leaves(given) if given else ()


def tensors_in(entry: dict[str, Any], name: EntryName) -> Iterator[Found]:
    if name.direction in ("parameters_grad", "debug"):
        yield from (Found("output", label, "", item) for label, item in leaves(entry) if is_tensor(item))
        return
    yield from (Found("input", label, "", item) for label, item in _given(entry) if is_tensor(item))
    for parameter, value in dict(entry.get("parameters") or {}).items():
        yield from (
            Found("input", parameter, parameter, item) for _, item in leaves(value) if is_tensor(item)
        )
    outputs = leaves(entry.get("output"))
    yield from (Found("output", label, "", item) for label, item in outputs if is_tensor(item))


class Arguments(NamedTuple):
    values: tuple[tuple[str, str], ...] = ()
    unrecorded: tuple[tuple[str, str], ...] = ()


def arguments_in(entry: dict[str, Any]) -> Arguments:
    values, unrecorded = {}, {}
    own = (leaves(entry.get(key) or {}) for key in ("settings", "parameters"))
    for label, item in (pair for part in (*own, _given(entry)) for pair in part if isinstance(pair[1], dict)):
        if is_tensor(item):
            values[label] = A_TENSOR
            if item.get("Max") is None and not item.get("data_name") and all(item["shape"]):
                unrecorded[label] = ""
        elif item.get("is_unrecorded"):
            unrecorded[label] = str(item.get("writer") or "")
        elif item["type"] not in _SHOWN_BY_TENSORS:
            values[label] = str(item.get("value"))[:_MAX_VALUE]
    # Format version 2 has none for operators.
    if "input_kwargs" not in entry and ("input_args" in entry or "node" in entry):
        unrecorded[KEYWORDS] = ""
    return Arguments(tuple(values.items()), tuple(unrecorded.items()))
