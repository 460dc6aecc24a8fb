"""What one rank of a staged kernel is doing, judged from its own file alone."""

from __future__ import annotations

from array import array
from collections import Counter
from statistics import median_high

from gedump._core import MAX_WORLD_SIZE
from gedump.formats.mc2.kernels import A2, ARCH35, Kernel
from gedump.formats.mc2.packed import PackedDump
from gedump.records.facts import Fact
from gedump.records.mc2 import StageState

_FLAG = 0x3F800000
_SLOT_WORDS = 16
_CORE_COUNTS_OFFSET = 49152
_ARCH22_COUNT_EXCHANGE = 3
_ARCH35_INPUT_SYNC = 3
_ARCH35_PIPELINE = 4


def read_progress(dump: PackedDump) -> StageState:
    kernel = dump.kernel
    progress = StageState(
        stage_names=kernel.stages,
        has_table=kernel.known,
        cycles_per_us=kernel.cycles_per_us,
        core_stages=[-1 if core.stage is None else core.stage for core in dump.cores],
        core_cycles=[core.cycles for core in dump.cores],
    )
    stages = {
        core.index: progress.core_stages[core.index] for core in dump.cores if core.stage_name != "INVALID"
    }
    is_masked_out = dump.header.dump_count == 0 and kernel.odd_cores_finish and _is_finished(kernel, stages)
    if max(stages.values(), default=-1) < 0 or 2 * len(stages) <= len(dump.cores) or is_masked_out:
        return progress
    front = max(stages.values())
    progress.stage = front
    if kernel.family == ARCH35.family and front in kernel.syncs and min(stages.values()) < front:
        # Records share cache lines, so one may lag behind its core.
        stages.update(dict.fromkeys(_cores_past_sync(dump), front))
    if _is_finished(kernel, stages):
        progress.activity = "finished"
    elif front == kernel.core0_stage:
        progress.activity, progress.cores = "working", [0]
        progress.reason = Fact("mc2.core_0_works_alone")
    elif min(stages.values()) < front:
        _add_laggards(progress, kernel, stages)
    elif front in kernel.syncs:
        progress.activity = "waiting"
        _add_wait(progress, dump)
    else:
        _add_work(progress, dump)
    return progress


def _resting_stages(kernel: Kernel, stages: dict[int, int]) -> dict[int, int]:
    """Where each core ends."""
    last = len(kernel.stages) - 1
    evens_stop_early = kernel.odd_cores_finish and all(
        stage < last for core, stage in stages.items() if core % 2 == 0
    )
    return {core: last - 1 if evens_stop_early and core % 2 == 0 else last for core in stages}


def _is_finished(kernel: Kernel, stages: dict[int, int]) -> bool:
    return (
        kernel.known
        and len(kernel.stages) - 1 in stages.values()
        and stages == _resting_stages(kernel, stages)
    )


def _add_laggards(progress: StageState, kernel: Kernel, stages: dict[int, int]) -> None:
    front, resting = progress.stage, _resting_stages(kernel, stages)
    progress.cores = [core for core, stage in stages.items() if stage < min(front, resting[core])]
    progress.stage = min(stages[core] for core in progress.cores)
    # Where every wait ends in a barrier, a core behind its siblings cannot be waiting for a peer.
    may_wait = kernel.first_barrier is None and (not kernel.known or progress.stage in kernel.syncs)
    progress.activity = "working or waiting" if may_wait else "working"
    cores, front_name = progress.cores, kernel.stages[front]
    if progress.stage < 0:
        progress.reason = Fact("mc2.cores_not_started", cores=cores, front=front_name)
    else:
        progress.reason = Fact("mc2.cores_behind", cores=cores, stage=progress.stage_name, front=front_name)


def _add_work(progress: StageState, dump: PackedDump) -> None:
    kernel = dump.kernel
    may_wait = not kernel.known or progress.stage in kernel.possible_syncs
    if kernel.family == ARCH35.family and progress.stage == _ARCH35_PIPELINE:
        _add_wave_laggards(progress, dump)
        # Kernels that skip the input sync wait for their peers inside the pipeline instead.
        may_wait = not progress.cores and not any(_ARCH35_INPUT_SYNC in core.cycles for core in dump.cores)
    progress.activity = "working or waiting" if may_wait else "working"


def _words(dump: PackedDump, region: str, code: str, count: int, start: int = 0) -> list[int]:
    """Up to `count` integers of a region; none if the file lacks it."""
    words = array(code)
    data = dump.read(region, start * words.itemsize, count * words.itemsize) or b""
    words.frombytes(data[: len(data) - len(data) % words.itemsize])
    return words.tolist()


def _add_wave_laggards(progress: StageState, dump: PackedDump) -> None:
    words = _words(dump, "wave_counters", "Q", 2 * len(dump.cores))
    waves = list(zip(words[::2], words[1::2], strict=False))
    if len(waves) < 2:
        return
    # Even and odd cores have different jobs, and so different totals.
    usual = [median_high(waves[0::2]), median_high(waves[1::2])]
    progress.cores = [core for core, done in enumerate(waves) if done < usual[core % 2]]
    if progress.cores:
        first = progress.cores[0]
        counter = int(waves[first][0] == usual[first % 2][0])
        done, expected = waves[first][counter], usual[first % 2][counter]
        others = Fact("mc2.cores_behind_too", cores=progress.cores[1:]) if progress.cores[1:] else None
        progress.reason = Fact("mc2.fewer_waves", core=first, done=done, usual=expected, others=others)


def has_unwritten_tail(dump: PackedDump) -> bool:
    """Whether the file is all zeros from a place that its own stages show to have been written.

    A download that reserves the size and then stops leaves such a file.
    """
    kernel, stages = dump.kernel, {core.stage for core in dump.cores if core.stage is not None}
    if kernel.family == ARCH35.family:
        has_synced = dump.execution > 1 or any(
            _ARCH35_INPUT_SYNC in core.cycles and _ARCH35_PIPELINE in core.cycles for core in dump.cores
        )
        counts = dump.offset_of("core_counts") or dump.offset_of("sync_area", _CORE_COUNTS_OFFSET)
        return has_synced and not dump.tiling.get("topoType") and dump.is_zero_from(counts)
    is_in_barrier = bool(kernel.syncs) and stages == {max(kernel.syncs)}
    return is_in_barrier and dump.execution > 1 and dump.is_zero_from(dump.offset_of("sync_counter"))


def _rank_slots(dump: PackedDump, count: int) -> list[int]:
    count = min(count, _CORE_COUNTS_OFFSET // (4 * _SLOT_WORDS))
    return (
        _words(dump, "rank_slots", "i", count)
        or _words(dump, "sync_area", "i", count * _SLOT_WORDS)[::_SLOT_WORDS]
    )


def seen_ranks(dump: PackedDump) -> int:
    """One more than the highest rank that this rank has heard of."""
    heard = [rank for rank, slot in enumerate(_rank_slots(dump, MAX_WORLD_SIZE)) if slot]
    return max([*heard, dump.rank or 0]) + 1


def _add_wait(progress: StageState, dump: PackedDump) -> None:
    if dump.kernel.family == ARCH35.family:
        _add_slot_wait(progress, dump)
    elif dump.world_size and progress.stage == _ARCH22_COUNT_EXCHANGE:
        progress.waits_for = _empty_token_rows(dump, dump.world_size)
        progress.waits_for_tokens = True
    elif dump.world_size:
        _add_barrier_wait(progress, dump, dump.world_size)
    # A rank past the number of cores gets no signal, not even its own, while a lower one is awaited.
    is_signalled_late = 0 < progress.serial_cores < (dump.world_size or MAX_WORLD_SIZE)
    if progress.waits_for == [] and is_signalled_late and (dump.rank is None or dump.rank >= len(dump.cores)):
        progress.waits_for = None


def _sync_state(dump: PackedDump) -> tuple[int, list[int], list[int]]:
    """The number of the current sync (0 if unknown), each rank's slot and each core's count."""
    cores = len(dump.cores)
    slots = _rank_slots(dump, dump.world_size or seen_ranks(dump))
    counts = _words(dump, "core_counts", "i", cores)
    counts = (
        counts or _words(dump, "sync_area", "i", cores * _SLOT_WORDS, _CORE_COUNTS_OFFSET // 4)[::_SLOT_WORDS]
    )
    if not slots or not counts or dump.tiling.get("topoType"):
        return 0, [], []
    own_slot = slots[dump.rank] if dump.rank is not None and dump.rank < len(slots) else 0
    return max(*counts, own_slot, int(any(slots))), slots, counts


def _cores_past_sync(dump: PackedDump) -> list[int]:
    """The cores that have done their part of a sync that others are still in."""
    number, _, counts = _sync_state(dump)
    done = [core for core, count in enumerate(counts) if count == number]
    return done if len(done) < len(counts) else []


def _add_slot_wait(progress: StageState, dump: PackedDump) -> None:
    """Core c signals and awaits ranks c, c + cores, ..., then stores the sync's number as its count."""
    cores = len(dump.cores)
    number, slots, counts = _sync_state(dump)
    if number == 0:
        return
    progress.serial_cores = cores
    progress.waits_for = [rank for rank, slot in enumerate(slots) if slot < number]
    excused = {rank % cores for rank in progress.waits_for if rank != dump.rank}
    stuck = [core for core, count in enumerate(counts) if count < number and core not in excused]
    # Many such cores would rather mean that the counts were not flushed.
    if stuck and 4 * len(stuck) <= cores:
        progress.activity, progress.cores = "working", stuck
        progress.reason = Fact("mc2.cores_in_sync", cores=stuck)


def _empty_token_rows(dump: PackedDump, ranks: int) -> list[int] | None:
    experts = int(dump.tiling.get("expertPerRank", 0)) * ranks
    pitch = (experts // 128 + 1) * 128
    matrix = dump.read("tokenPerExpert", limit=4 * pitch * ranks)
    if not experts or not matrix:
        return None
    rows = (matrix[4 * pitch * rank : 4 * (pitch * rank + experts)] for rank in range(ranks))
    return [rank for rank, row in enumerate(rows) if row and row.count(0) == len(row)]


def _add_barrier_wait(progress: StageState, dump: PackedDump, ranks: int) -> None:
    counters, base = _words(dump, "sync_counter", "q", ranks), _words(dump, "sync_base", "q", 1)
    if not counters or not base:
        return
    # The counters and the flags share their memory, so the values tell which barrier is in use.
    if dump.kernel is A2 or any(counter & 0xFFFFFFFF not in (0, _FLAG) for counter in counters):
        progress.serial_cores = 0 if dump.kernel is A2 else len(dump.cores)
        # If no counter has moved, the barrier is over, or not even this rank has signalled.
        behind = [rank for rank, counter in enumerate(counters) if counter <= base[0]]
        progress.waits_for = behind if len(behind) < len(counters) else []
        return
    flags = _words(dump, "per_rank_status", "I", 8 * ranks)[::8]
    statuses = _words(dump, "selfStatus", "I", len(dump.cores))
    # In the first launch, the counter barrier without any signal looks the same.
    if flags and statuses and (dump.execution > 1 or any(statuses)):
        expected = Counter(statuses).most_common(1)[0][0]
        progress.waits_for = [rank for rank, flag in enumerate(flags) if flag != expected]
