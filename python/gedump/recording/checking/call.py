"""One call of an operator, with its inputs on the host. It can be run on the CPU, or again on its device."""

from __future__ import annotations

import re
import sys
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import torch

from gedump.recording.checking.arguments import (
    Arguments,
    Slot,
    is_inexact,
    slots_in,
    tensors_in,
    widened,
    with_tensors,
)
from gedump.recording.checking.expected import Expected, with_freedoms
from gedump.recording.checking.limits import Deadline
from gedump.recording.checking.operators import SCRATCH, Operator

Outputs = dict[Slot, torch.Tensor]
Expectations = dict[Slot, Expected]
_RESULT = Slot("")
_WITH_FLOAT32_SCALARS = re.compile(r"_amp_|_fused_(ada|sgd)")
"""Their tensors outside lists belong to loss scaling, and may have no other dtype."""


class Home(NamedTuple):
    """Where an argument was."""

    device: str
    private_format: int | None = None


def whole_storage(tensor: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
    return torch.empty(0, dtype=dtype).set_(tensor.untyped_storage())


def outputs_of(operator: Operator, result: Any, arguments: Arguments) -> dict[Slot, Any]:
    """The results, and then the written arguments that are not among them."""
    outputs = {} if result is None else dict(slots_in(result, _RESULT))
    returned = set(map(id, outputs.values()))
    for name in operator.written:
        written = slots_in(arguments.get(name), Slot(name))
        outputs |= {slot: item for slot, item in written if item is not None and id(item) not in returned}
    return {slot: item for slot, item in outputs.items() if slot.argument != SCRATCH}


@dataclass
class Call:
    operator: Operator
    arguments: Arguments
    """As they were before the call. Tensors keep their strides, and the memory around them."""
    homes: dict[str, Home]
    device: torch.device
    slots: list[Slot] = field(default_factory=list)
    """Those of `outputs_of`, once it has run."""

    @cached_property
    def float_dtypes(self) -> list[torch.dtype]:
        """Of its inputs, the narrowest first."""
        dtypes = {tensor.dtype for tensor in tensors_in(self.arguments) if is_inexact(tensor)}
        return sorted(dtypes, key=lambda dtype: (dtype.itemsize, str(dtype)))

    @cached_property
    def _deadline(self) -> Deadline:
        return Deadline()

    def value(self, name: str) -> Any:
        return self.operator.value(self.arguments, name)

    def widened(self, dtype: torch.dtype | None = torch.float64) -> Arguments:
        arguments = widened(self.arguments | self._defaults_of_its_dtype(), dtype)
        if _WITH_FLOAT32_SCALARS.match(self.operator.base):
            return arguments | {name: item for name, item in self.arguments.items() if is_inexact(item)}
        return arguments

    def _defaults_of_its_dtype(self) -> Arguments:
        base, defaults = self.operator.base, {}
        if base == "nan_to_num" and self.float_dtypes:
            highest = torch.finfo(self.float_dtypes[0]).max
            defaults = {"posinf": highest, "neginf": -highest}
        elif base in ("rms_norm", "_fused_rms_norm"):
            defaults = {"eps": torch.finfo(torch.promote_types(self.float_dtypes[0], torch.float32)).eps}
        return {name: value for name, value in defaults.items() if self.value(name) is None}

    def expect(self, arguments: Arguments) -> Expectations:
        """Runs the reference. An output that it says nothing of is left out."""
        operator = self.operator
        changeable = arguments if operator.reference else operator.written
        own = {name: with_tensors(arguments[name], torch.clone) for name in changeable if name in arguments}
        if operator.reference:
            with self._deadline:
                result = operator.reference(arguments | own)
        else:
            result = operator.op(**arguments | own)
        values = [] if result is None else [item for _, item in slots_in(result, _RESULT)]
        if values and not operator.reference:
            given = {name: operator.value(arguments, name) for name in operator.parameters}
            values = with_freedoms(operator.base, given, values)
        return self._by_slot(values, own)

    def _by_slot(self, values: list[Any], own: Arguments) -> Expectations:
        """A reference may write to its arguments, as the operator does, or return their new values."""
        written = {slot: item for name in own for slot, item in slots_in(own[name], Slot(name))}
        if self.slots and self.slots[0].argument:
            values = [item for item in values if not any(item is other for other in written.values())]
        found = {slot: written.get(slot) for slot in self.slots} | dict(zip(self.slots, values, strict=False))
        return {
            slot: Expected(item) if isinstance(item, torch.Tensor) else item
            for slot, item in found.items()
            if isinstance(item, torch.Tensor | Expected)
        }

    def on_device(self) -> Arguments:
        """New tensors that lie in their memory as the first ones did."""
        memories: dict[int, torch.Tensor] = {}

        def moved(tensor: torch.Tensor, home: Home) -> torch.Tensor:
            key = tensor.untyped_storage()._cdata
            if key not in memories:
                memories[key] = whole_storage(tensor, tensor.dtype).to(home.device, copy=True)
            memory = (
                memories[key] if memories[key].dtype == tensor.dtype else memories[key].view(tensor.dtype)
            )
            view = memory.as_strided(tensor.shape, tensor.stride(), tensor.storage_offset())
            if home.private_format is None:
                return view
            return sys.modules["torch_npu"].npu_format_cast(view, home.private_format)

        return {
            name: with_tensors(value, lambda tensor, name=name: moved(tensor, self.homes[name]))  # type: ignore[misc]
            for name, value in self.arguments.items()
        }
