"""The raw window that MoeDistributeDispatch and Combine leave, and the choice between the two MC2 forms."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

from gedump import _core
from gedump.formats.mc2.window_state import read_window_state
from gedump.formats.names import Name
from gedump.formats.recognition import MC2_MAGIC
from gedump.records.mc2 import RankState, Window
from gedump.storage.batch import ReadError, call_core
from gedump.storage.file import File, Span
from gedump.storage.writing import naming
from gedump.translation import tr

if TYPE_CHECKING:
    from numpy.typing import NDArray

_KIB = 1024
_A2_AREAS = {"dispatch_timeouts": 0, "combine_timeouts": 64}
_SLOT_AREAS = {"dispatch_slots0": 0, "combine_slots0": 64, "dispatch_slots1": 384, "combine_slots1": 448}


def is_window(file: File, name: Name) -> bool:
    """A window has no magic, so the operator's name decides, and for other names the size."""
    if name.op_type.startswith("MoeDistribute"):
        return True
    span = file.span
    return name.op_type != "MegaMoe" and span.length() == _core.WINDOW_SIZE and span.read(0, 4) != MC2_MAGIC


def is_raw_megamoe(file: File, name: Name) -> bool:
    """CANN 9.1.0 saves MegaMoe's window unpacked on Ascend 950, and the stages are not in it."""
    span = file.span
    return name.op_type == "MegaMoe" and span.length() == _core.WINDOW_SIZE and span.read(0, 4) != MC2_MAGIC


def read_windows(files: Sequence[File]) -> list[Window | ReadError]:
    return call_core(_core.read_windows, [file.span for file in files], Window)


def workspace_window(workspace: Span) -> Window | None:
    """On Ascend 910_93, the V2 operators' window is the end of a workspace in the exception file."""
    start = workspace.length() - _core.WINDOW_SIZE
    tails = [workspace.part(start, _core.WINDOW_SIZE)] if start >= 0 else []
    found = call_core(_core.read_workspace_windows, tails, Window)
    return next((window for window in found if isinstance(window, Window)), None)


def add_window(state: RankState, window: Window) -> RankState:
    operator = window.operator
    state.family = "A2 window" if operator.a2_form else "window"
    state.soc = "Ascend910B" if operator.a2_form else state.soc
    state.world_size, state.rank = operator.communicator_size or operator.world_size, operator.true_rank
    state.execution, state.window, state.window_state = window.launches[0], window, read_window_state(window)
    return state


def size_problem(file: File) -> str | None:
    size = file.span.length()
    if size == _core.WINDOW_SIZE:
        return None
    fault = tr("cut short") if size < _core.WINDOW_SIZE else tr("too long")
    return tr(
        "{fault}: a window has {window_size} bytes, found {size}",
        fault=fault,
        window_size=_core.WINDOW_SIZE,
        size=size,
    )


class WindowDump:
    """One rank's Dispatch and Combine state."""

    kind = "mc2_window"

    def __init__(self, file: File, name: Name, window: Window) -> None:
        self.problem = size_problem(file)
        self.path, self._file, self.window = file.path, file.span, window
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
            data = self._file.read(self.base + kib * _KIB, size)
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
