"""The state of one rank of an MC2 operator."""

from __future__ import annotations

from typing import Literal

import msgspec

from gedump.records.base import Record
from gedump.records.facts import Fact

NOT_STARTED = "NOT_STARTED"


class StageState(msgspec.Struct, kw_only=True):
    """Where a rank is in a kernel that stamps its stages."""

    stage_names: tuple[str, ...]
    has_table: bool
    cycles_per_us: int | None
    core_stages: list[int]
    """-1 for a core that has not started."""
    core_cycles: list[dict[int, int]]
    activity: Literal["unknown", "working", "waiting", "working or waiting", "finished"] = "unknown"
    stage: int = -1
    """The stage that holds the rank back."""
    cores: list[int] = []
    """The cores that are stuck there, if the file singles them out."""
    reason: Fact | None = None
    waits_for: list[int] | None = None
    """`None` if the file does not show it."""
    serial_cores: int = 0
    """If not 0, each of that many cores signals one peer and waits for it before it signals the next."""
    waits_for_tokens: bool = False
    """Whether `waits_for` comes from token counts, where a rank without tokens looks absent too."""

    @property
    def stage_name(self) -> str:
        return self.stage_names[self.stage] if self.stage >= 0 else NOT_STARTED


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
    communicator_rank: int = 0
    """It means something only beside a `communicator_size`."""
    is_full_mesh: bool = False
    slots_per_core: int = 0

    @property
    def true_rank(self) -> int:
        """`rank` is what the operator was given."""
        return self.communicator_rank if self.communicator_size else self.rank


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


class WindowState(msgspec.Struct, kw_only=True):
    """What a rank is doing in the operator that it launched last."""

    activity: Literal["working", "waiting", "past its wait"]
    """"waiting" if the window allows it. Most windows cannot prove it."""
    cores: list[int] = []
    """Those that fell behind their siblings outside a wait."""
    missing: list[int] = []
    """The peers that it certainly waits for."""
    slots_per_core: int = 0
    """With 2 or more, a peer that has not arrived is in `missing`, unless its neighbour has not either."""


class RankState(Record, kw_only=True):
    """One rank at the moment of collection. It has `progress` or `window`."""

    operator: str
    task_id: int | None
    stream_id: int | None
    family: str
    soc: str
    world_size: int | None = None
    fewest_ranks: int = 0
    """A lower bound of the world size, for files that do not state it."""
    rank: int | None = None
    execution: int = 0
    progress: StageState | None = None
    window: Window | None = None
    window_state: WindowState | None = None
    is_from_workspace: bool = False

    def summary(self) -> Fact:
        stage = self.progress.stage_name if self.progress else self.window and self.window.stage
        place = Fact("mc2.in_stage", stage=stage, execution=self.execution)
        return Fact("files.rank_state", operator=self.operator or "MC2", rank=self.rank, place=place)
