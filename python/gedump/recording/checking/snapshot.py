"""Reads a call's tensors from their device, before the call and after it."""

from __future__ import annotations

from random import Random
from typing import Any

import torch

from gedump.recording.checking.arguments import Arguments, count_values, tensors_in
from gedump.recording.checking.call import Call, Home, Outputs, outputs_of
from gedump.recording.checking.limits import MAX_VALUES, NotChecked
from gedump.recording.checking.operators import Operator
from gedump.recording.checking.parts import part_of
from gedump.recording.checking.regions import Regions
from gedump.recording.pytorch.device import private_format
from gedump.recording.pytorch.observer import has_values
from gedump.records.checks import Fault

_CPU = torch.device("cpu")


def device_of(given: Arguments) -> torch.device:
    devices = [tensor.device for tensor in tensors_in(given)] + [given.get("device") or _CPU]
    return next((device for device in devices if device.type != "cpu"), _CPU)


def _require_readable(value: Any) -> None:
    for tensor in tensors_in(value):
        is_plain = tensor.layout == torch.strided and not tensor.is_conj() and not tensor.is_neg()
        is_wrapper = torch._C._dispatch_keys(tensor).has(torch._C.DispatchKey.Python)
        if not is_plain or is_wrapper or tensor.is_quantized or not has_values(tensor):
            raise NotChecked("unreadable")


class Snapshot:
    def __init__(self, operator: Operator, given: Arguments, choose: Random | None = None) -> None:
        _require_readable(given)
        self._given, self._read_part = given, part_of(operator, given, choose)
        self.forms = [(tensor.dtype, list(tensor.shape)) for tensor in tensors_in(given)]
        """Of the whole call."""
        self._regions = None
        if self._read_part:
            arguments = {name: self._read_part(name, value) for name, value in given.items()}
        else:
            self._regions = Regions(given)
            arguments = self._regions.arguments
        firsts = {name: tensors[0] for name, value in given.items() if (tensors := tensors_in(value))}
        homes = {name: Home(str(first.device), private_format(first)) for name, first in firsts.items()}
        self.call = Call(operator, arguments, homes, device_of(given))

    @property
    def is_part(self) -> bool:
        return self._regions is None

    def side_effect(self) -> Fault | None:
        return self._regions.side_effect(self.call.operator.written) if self._regions else None

    def outputs(self, result: Any) -> Outputs:
        _require_readable(result)
        operator, given = self.call.operator, self._given
        if read := self._read_part:
            returned = set(map(id, tensors_in(result)))
            names = [
                name for name in operator.written if returned.isdisjoint(map(id, tensors_in(given.get(name))))
            ]
            result, given = read("", result), {name: read(name, given.get(name)) for name in names}
        elif count_values(result) > MAX_VALUES:
            raise NotChecked("too_large")
        outputs = outputs_of(operator, result, given)
        self.call.slots = list(outputs)
        return {slot: item.cpu() for slot, item in outputs.items() if isinstance(item, torch.Tensor)}
