"""The child process of `shrink`. It runs saved calls on their device, which may end it."""

from __future__ import annotations

import importlib
import os
import sys
from collections.abc import Callable
from typing import Any, Literal

import msgspec
import torch

from gedump.errors import GedumpError
from gedump.recording.checking.arguments import bytes_of, count_values, mapped, with_floats
from gedump.recording.checking.call import Call
from gedump.recording.checking.inspection import Outcome, inspect, run_again
from gedump.recording.checking.limits import MAX_VALUES, NotChecked
from gedump.recording.checking.operators import Operator, operator_of
from gedump.recording.checking.reproducer import REPEATS, write_reproducer
from gedump.recording.checking.saved_call import Device, SavedCall, read_call
from gedump.recording.pytorch.guard import one_line

_NANS = 4096


class Answer(msgspec.Struct):
    state: Literal["wrong", "right", "invalid", "broken"]
    """"invalid": the operator takes no such call. "broken": the device raised, and may not work any more."""
    detail: str = ""
    """The kind of fault, or a message."""


def _operator(saved: SavedCall, modules: list[Any]) -> Operator:
    """The file names functions, but only the user chooses what is imported."""
    namespace, name, overload = saved.operator
    whole_name = f"{namespace}::{name}"
    op = getattr(getattr(getattr(torch.ops, namespace, None), name, None), overload, None)
    if not isinstance(op, torch._ops.OpOverload):
        raise GedumpError(f"torch has no operator {whole_name}; add --import with the module that defines it")
    references: dict[str, Callable[..., Any]] = {}
    for module in modules:
        function = vars(module).get(saved.reference)
        if callable(function) and saved.reference:
            references[whole_name] = function
        references |= vars(module).get("REFERENCES", {})
    operator = operator_of(op, references)
    if not operator or operator.gap or (saved.reference and not operator.reference):
        raise GedumpError(
            f"the reference of {whole_name} is missing; add --import with a module that has "
            f"the function {saved.reference or 'for it'}, or a dict REFERENCES"
        )
    return operator


def _device(name: str) -> torch.device:
    try:
        return torch.device(name)
    except RuntimeError:
        raise GedumpError(f"torch has no device {name}; add --import with the module that adds it") from None


def _load(folder: str, modules: list[Any]) -> Call:
    saved, arguments = read_call(folder)
    device = _device(saved.device)
    arguments = mapped(arguments, lambda item: _device(item.name) if isinstance(item, Device) else item)
    if count_values(arguments) > MAX_VALUES:
        raise GedumpError(f"the call has more than {MAX_VALUES:,} values")
    return Call(_operator(saved, modules), arguments, saved.homes, device)


def _between_nans(tensor: torch.Tensor) -> torch.Tensor:
    memory = tensor.new_full([tensor.numel() + 2 * _NANS], torch.nan)
    return memory[_NANS:-_NANS].view(tensor.shape).copy_(tensor)


def _require_valid(call: Call) -> None:
    """A device checks few arguments. The CPU raises for most wrong shapes, and reads too far for others."""
    arguments = call.widened()
    plain, fenced = call.expect(arguments), call.expect(with_floats(arguments, _between_nans))
    if any(fenced[slot].values.isnan().sum() > item.values.isnan().sum() for slot, item in plain.items()):
        raise GedumpError("the shapes of the call do not fit each other")


def _first_wrong_run(call: Call) -> Outcome | None:
    earlier: list[torch.Tensor] | None = None
    for _ in range(REPEATS):
        snapshot, result = run_again(call)
        outputs = list(map(bytes_of, snapshot.outputs(result).values()))
        is_known = earlier is not None and all(map(torch.equal, outputs, earlier))
        if (not is_known or snapshot.side_effect()) and (outcome := inspect(snapshot, result)).is_wrong:
            return outcome
        earlier = outputs
    return None


def answer(source: str, target: str, modules: list[Any]) -> Answer:
    """Writes a reproducer to `target` if the call is wrong."""
    try:
        call = _load(source, modules)
        _require_valid(call)
    except Exception as error:
        return Answer("invalid", str(error) if isinstance(error, GedumpError) else one_line(error))
    try:
        outcome = _first_wrong_run(call)
    except NotChecked as error:
        return Answer("invalid", str(error))
    except Exception as error:
        return Answer("broken", one_line(error))
    if not outcome:
        return Answer("right")
    write_reproducer(outcome, target)
    return Answer("wrong", outcome.fault.kind)


def serve(names: list[str]) -> None:
    """Each line of stdin names a source and a target, and gets one line as its answer."""
    with open(os.dup(sys.stdout.fileno()), "wb", buffering=0) as answers:
        os.dup2(sys.stderr.fileno(), sys.stdout.fileno())  # Kernels and imports may print.
        sys.path += [os.getcwd()] if names else []
        modules = list(map(importlib.import_module, names))
        for line in sys.stdin.buffer:
            source, target = msgspec.json.decode(line)
            answers.write(msgspec.json.encode(answer(source, target, modules)) + b"\n")
