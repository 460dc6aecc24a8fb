"""The raw window that MoeDistributeDispatch and Combine leave, and the choice between the two MC2 forms."""

from __future__ import annotations

import os
from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

import msgspec

from gedump import _core
from gedump.errors import FormatError
from gedump.formats.files import naming, read_range
from gedump.formats.names import Name

if TYPE_CHECKING:
    from numpy.typing import NDArray

_KIB = 1024
_A2_AREAS = {"dispatch_timeouts": 0, "combine_timeouts": 64}
_SLOT_AREAS = {"dispatch_slots0": 0, "combine_slots0": 64, "dispatch_slots1": 384, "combine_slots1": 448}


class Operator(msgspec.Struct, frozen=True):
    """One operator's records. A single value is the majority over the cores."""

    buffer: int
    rank: int
    experts: int
    world_size: int
    global_batch: int
    launches: int
    communicator_size: int
    a2_form: bool
    layered: bool
    positions: list[int]
    late_cores: list[int]
    arrived: list[int]
    missing: list[int]


class Window(msgspec.Struct, frozen=True):
    base: int
    dispatch: Operator | None
    combine: Operator | None

    @property
    def launches(self) -> tuple[int, int]:
        return (self.dispatch.launches if self.dispatch else 0, self.combine.launches if self.combine else 0)

    @property
    def operator(self) -> Operator:
        """The one that was launched last."""
        dispatches, combines = self.launches
        operator = self.dispatch if dispatches > combines else self.combine or self.dispatch
        assert operator is not None  # The core refuses a window with neither.
        return operator

    @property
    def stage(self) -> str | None:
        """`None` unless the two operators alternate."""
        dispatches, combines = self.launches
        return {1: "DISPATCH", 0: "COMBINE"}.get(dispatches - combines)


_DECODER = msgspec.msgpack.Decoder(list[Window | str])


def is_window(path: str, name: Name) -> bool:
    """A window has no magic, so the operator's name decides, and for other names the size."""
    if name.op_type.startswith("MoeDistribute"):
        return True
    return (
        name.op_type != "MegaMoe"
        and os.path.getsize(path) == _core.WINDOW_SIZE
        and read_range(path, 0, 4) != b"ZZZZ"
    )


def read_windows(paths: Sequence[str]) -> list[Window | str]:
    """For each file its window, or why it has none."""
    return _DECODER.decode(_core.read_windows(paths))


def size_problem(path: str) -> str | None:
    size = os.path.getsize(path)
    if size == _core.WINDOW_SIZE:
        return None
    return (
        f"{'cut short' if size < _core.WINDOW_SIZE else 'too long'}: a window has 1048576 bytes, found {size}"
    )


class WindowDump:
    """One rank's Dispatch and Combine state."""

    def __init__(self, path: str, name: Name) -> None:
        self.problem = size_problem(path)
        (window,) = read_windows([path])
        if isinstance(window, str):
            raise FormatError(self.problem or window)
        self.path = path
        self.op = name.op_type or "MoeDistribute"
        self.base = window.base
        self.dispatch = window.dispatch
        self.combine = window.combine
        self.stage = window.stage
        self.rank = window.operator.rank
        self.world_size = window.operator.world_size
        self._a2_form = window.operator.a2_form

    @cached_property
    def regions(self) -> dict[str, NDArray[Any]]:
        """The window's areas as uint32 words: a row per slot or per core, and timeout tables flat."""
        import numpy as np

        def words(kib: int, size: int, row: int) -> NDArray[Any]:
            data = read_range(self.path, self.base + kib * _KIB, size)
            array = np.frombuffer(data, "<u4", len(data) // (4 * row) * row)
            return array.reshape(-1, row) if row > 1 else array

        areas, row = (_A2_AREAS, 1) if self._a2_form else (_SLOT_AREAS, 8)
        with naming(self.path):
            regions = {name: words(kib, 64 * _KIB, row) for name, kib in areas.items()}
            for name, kib, operator in ("dispatch", 768, self.dispatch), ("combine", 818, self.combine):
                regions[f"{name}_records"] = words(kib, 512 * len(operator.positions) if operator else 0, 128)
        return regions

    def __repr__(self) -> str:
        return f"<WindowDump {self.op}: rank {self.rank} of {self.world_size} in {self.stage}>"
