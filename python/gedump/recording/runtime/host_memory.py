"""An address space over host buffers. Every access is checked, and no address is used twice."""

from __future__ import annotations

import threading
from bisect import bisect_right
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gedump._core import gather
from gedump.errors import DeviceError
from gedump.recording.tensor_data import Placement, TensorData

_FIRST_ADDRESS = 0x1240_0000_0000
_ALIGNMENT = 512


class HostMemory:
    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._next_address = _FIRST_ADDRESS
        self._starts: list[int] = []
        self._blocks: dict[int, NDArray[Any]] = {}

    def __len__(self) -> int:
        return len(self._blocks)

    def allocate(self, size: int) -> int:
        if size <= 0:
            raise DeviceError(f"cannot allocate {size} bytes", 100000)
        try:
            buffer = TensorData.allocate(size, Placement.ON_DEVICE_HBM)
        except (MemoryError, OverflowError):
            raise DeviceError(f"out of memory for {size} bytes", 207001) from None
        return self._map(buffer.numpy())  # The view keeps the buffer alive.

    def share(self, data: NDArray[Any]) -> int:
        """Maps a uint8 array that stays its owner's."""
        return self._map(data)

    def _map(self, data: NDArray[Any]) -> int:
        with self._lock:
            addr = self._next_address
            # The gap makes an overrun an error rather than a read of the neighbour.
            self._next_address += (data.size // _ALIGNMENT + 2) * _ALIGNMENT
            self._blocks[addr] = data
            self._starts.append(addr)
        return addr

    def free(self, addr: int) -> None:
        """Views that are still in use keep the bytes alive."""
        with self._lock:
            if addr not in self._blocks:
                raise DeviceError(f"{addr:#x} is not the start of a live allocation", 100000)
            del self._blocks[addr]
            # Freed starts are swept in bulk, which keeps a free cheap in any order.
            if len(self._starts) > 2 * len(self._blocks) + 64:
                self._starts = list(self._blocks.copy())

    def view(self, addr: int, size: int) -> NDArray[Any]:
        starts = self._starts
        start = addr if addr in self._blocks or not starts else starts[bisect_right(starts, addr) - 1]
        if (
            block := self._blocks.get(start)
        ) is not None and start <= addr <= addr + size <= start + block.size:
            return block[addr - start : addr - start + size]
        if size == 0:
            return np.empty(0, np.uint8)
        raise DeviceError(f"the {size} bytes at {addr:#x} are not mapped")

    def read_u64(self, addr: int) -> int:
        return int.from_bytes(self.view(addr, 8).tobytes(), "little")

    def read_strided(self, addr: int, count: int, length: int, stride: int) -> NDArray[Any]:
        span = (count - 1) * stride + length if count and length else 0
        return gather(self.view(addr, span), count, length, stride)
