"""Brings small tensors from a device to the host, with two launches and no wait."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch

_WITH_PINNED_MEMORY = ("npu", "cuda")


class Parcel:
    def __init__(self, tensors: Sequence[torch.Tensor]) -> None:
        self._contents: list[Any] = list(tensors)
        """For a tensor of a device, its bytes on the host and its dtype."""
        self._events: list[Any] = []
        for device in {tensor.device for tensor in tensors if not tensor.is_cpu}:
            self._send({at: tensor for at, tensor in enumerate(tensors) if tensor.device == device}, device)

    def _send(self, tensors: dict[int, torch.Tensor], device: torch.device) -> None:
        packed = torch.cat([tensor.view(-1).view(torch.uint8) for tensor in tensors.values()])
        backend: Any = vars(torch).get(device.type)
        can_pin = device.type in _WITH_PINNED_MEMORY and hasattr(backend, "Event")
        copy = torch.empty(len(packed), dtype=torch.uint8, device="cpu", pin_memory=can_pin)
        copy.copy_(packed, non_blocking=True)
        if can_pin:
            (event := backend.Event()).record(backend.current_stream(device))
        else:
            (event := torch.Event(device)).record()
        self._events.append(event)
        parts = copy.split([tensor.nbytes for tensor in tensors.values()])
        for (at, tensor), part in zip(tensors.items(), parts, strict=True):
            self._contents[at] = part, tensor.dtype

    @property
    def has_arrived(self) -> bool:
        return all(event.query() for event in self._events)

    def open(self) -> list[torch.Tensor]:
        """Waits if it has not yet arrived."""
        for event in self._events:
            if not event.query():
                event.synchronize()
        return [item[0].clone().view(item[1]) if type(item) is tuple else item for item in self._contents]
