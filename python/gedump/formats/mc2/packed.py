"""The packed `mc2_exception_info_*` file of MegaMoe and its relatives."""

from __future__ import annotations

from functools import cached_property
from typing import TYPE_CHECKING, Any

import msgspec

from gedump import _core
from gedump._core import BlockStage, DumpParams, Header
from gedump.errors import FormatError
from gedump.formats.mc2.kernels import Kernel, identify_kernel, read_tiling
from gedump.formats.names import Name
from gedump.records.mc2 import NOT_STARTED
from gedump.storage.file import File
from gedump.storage.writing import naming
from gedump.translation import tr

if TYPE_CHECKING:
    from numpy.typing import NDArray

_CHUNK = 1 << 16


class _Record(msgspec.Struct, gc=False):
    current_stage: int
    stage_cycle: list[int]


class _Packed(msgspec.Struct):
    header: dict[str, Any]
    tiling: bytes
    records: list[_Record]
    entries: list[dict[str, int]]
    payload_offset: int | None
    expected_size: int


class Core(msgspec.Struct, frozen=True, gc=False):
    """A vector core in the current execution."""

    index: int
    stage: int | None
    """`None` if the core has not started, or its record is garbage."""
    stage_name: str
    cycles: dict[int, int]
    """The counter on entry to each stage, in order. Stamps of earlier executions are left out."""


class PackedDump:
    """One rank's state. Regions are read when asked for."""

    kind = "mc2_packed"

    def __init__(self, file: File, name: Name) -> None:
        self._file = file.span
        size = self._file.length()
        parsed = _core.parse_packed(self._file.read(0, _core.REGION_SIZE), size)
        packed = msgspec.msgpack.decode(parsed, type=_Packed)
        self.path = file.path
        self.header = Header(**packed.header)
        self.entries = [DumpParams(**entry) for entry in packed.entries]
        self.tiling_bytes = packed.tiling
        self._records = packed.records
        self.kernel, self._regions = identify_kernel(name.op_type, self.header, self.entries)
        self.op = name.op_type or self.kernel.family.split(" ")[0] or "MC2"
        self.tiling = read_tiling(self.kernel, packed.tiling, self.header.num_blocks)
        self.cores = _cores(self.kernel, packed.records)
        self.problem = None
        if size < packed.expected_size:
            self.problem = tr(
                "cut short: the header describes {expected_size} bytes, found {size}",
                expected_size=packed.expected_size,
                size=size,
            )
        self._spans = self._locate(packed.payload_offset, size)

    def _locate(self, offset: int | None, file_size: int) -> dict[str, tuple[int, int]]:
        """The offset and size of each region that the file holds whole."""
        spans = {}
        for region, entry in zip(self._regions, self.entries, strict=True):
            if offset is not None and entry.dump_addr:
                size = entry.block_count * entry.block_len
                if offset + size <= file_size:
                    spans[region.name] = offset, size
                offset += size
        return spans

    @property
    def execution(self) -> int:
        """The launches that core 0 began on this window, the last one included."""
        return self.header.exec_times[self.header.op_type]

    @property
    def records(self) -> list[BlockStage]:
        """The cores' records as stored, stale stamps and all."""
        return [BlockStage(record.current_stage, record.stage_cycle) for record in self._records]

    @cached_property
    def rank(self) -> int | None:
        """Only Ascend 950 kernels record it."""
        data = self.read("epRankId")
        rank = int.from_bytes(data, "little") if data else None
        return rank if rank is not None and rank < (self.world_size or _core.MAX_WORLD_SIZE) else None

    @cached_property
    def world_size(self) -> int | None:
        counts = {
            region.name: entry.block_count for region, entry in zip(self._regions, self.entries, strict=True)
        }
        from_tiling = self.tiling.get("worldSize") or self.tiling.get("epWorldSize")
        size = int(counts.get("sync_counter") or counts.get("rank_slots") or from_tiling or 0)
        return size if 0 < size <= _core.MAX_WORLD_SIZE else None

    @cached_property
    def regions(self) -> dict[str, NDArray[Any]]:
        """The regions that the file holds whole. A block of several values is a row."""
        import numpy as np

        arrays = {}
        with naming(self.path):
            for region, entry in zip(self._regions, self.entries, strict=True):
                if (data := self.read(region.name)) is not None:
                    dtype = np.dtype("<" + region.dtype)
                    array = np.frombuffer(data, dtype, len(data) // dtype.itemsize)
                    has_rows = array.size > entry.block_count > 1
                    arrays[region.name] = array.reshape(entry.block_count, -1) if has_rows else array
        return arrays

    def read(self, region: str, start: int = 0, limit: int | None = None) -> bytes | None:
        """Part of a region; `None` if the file does not hold the region."""
        if region not in self._spans:
            return None
        offset, size = self._spans[region]
        size = max(0, size - start if limit is None else min(limit, size - start))
        data = self._file.read(offset + start, size)
        if len(data) < size:
            raise FormatError(tr("the file shrank while it was being read"))
        return data

    def distrust_regions(self, problem: str) -> None:
        self._spans, self.problem = {}, self.problem or problem

    def offset_of(self, region: str, start: int = 0) -> int | None:
        return self._spans[region][0] + start if region in self._spans else None

    def is_zero_from(self, offset: int | None) -> bool:
        if offset is None or offset >= self._file.length():
            return False
        chunks = (self._file.read(at, _CHUNK) for at in range(offset, self._file.length(), _CHUNK))
        return all(chunk.count(0) == len(chunk) for chunk in chunks)

    def __repr__(self) -> str:
        stages = ", ".join(dict.fromkeys(core.stage_name for core in self.cores))
        return f"<PackedDump {self.op} execution {self.execution}: {len(self.cores)} cores in {stages}>"


def _first_stamped_stage(records: list[_Record], count: int) -> int:
    return next((stage for stage in range(count) if any(record.stage_cycle[stage] for record in records)), 0)


def _cores(kernel: Kernel, records: list[_Record]) -> list[Core]:
    """Records are never cleared, so each may hold stamps, or everything, from an earlier execution."""
    count = len(kernel.stages)
    if count == 0:
        return [Core(index, None, NOT_STARTED, {}) for index in range(len(records))]
    first_stage = kernel.first_stage if kernel.known else _first_stamped_stage(records, count)
    valid = [record for record in records if record.current_stage < count]
    latest_start = max((record.stage_cycle[first_stage] for record in valid), default=0)
    # No core gets this far before all have started.
    past_barrier = count - 1 if kernel.first_barrier is None else kernel.first_barrier + 1

    cores = []
    for index, record in enumerate(records):
        stage, stamps = record.current_stage, record.stage_cycle
        if stage >= count:
            cores.append(Core(index, None, "INVALID", {}))
        elif not any(stamps) or (stage >= past_barrier and max(stamps) < latest_start):
            cores.append(Core(index, None, NOT_STARTED, {}))
        else:
            start = stamps[first_stage] or 1
            live = sorted((cycle, number) for number, cycle in enumerate(stamps) if cycle >= start)
            cores.append(Core(index, stage, kernel.stages[stage], {number: cycle for cycle, number in live}))
    return cores
