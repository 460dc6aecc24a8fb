"""Small jobs with planted faults. The dumps are recorded through the whole stack."""

from __future__ import annotations

import itertools
import os
import struct
import threading
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gedump._core import ExceptionDump
from gedump.errors import DeviceError
from gedump.formats import history_file
from gedump.formats.mc2.kernels import ARCH35, SYNC_AREA_SIZE
from gedump.formats.record_file import HISTORY_ENDING
from gedump.recording.config.dump_config import DumpConfig
from gedump.recording.manager.facade import ModelDumpManager
from gedump.recording.manager.load_order import load_model
from gedump.recording.runtime.host import HostRuntime
from gedump.recording.runtime.records import ModelDumpInfo, Om2TaskInfo
from gedump.records.history import ListedWeight, StepLine, WeightList
from gedump.storage.writing import make_private_folder, naming, write_file
from gedump.values.checksums import checksum

_RANKS, _CORES = 8, 24
_STUCK_RANK, _STUCK_CORE = 5, 18
_WAVES = 3
_KERNEL_FAULT = (
    "The error from device(chipId:5, dieId:0), there is an aivec error exception, core id is 18, "
    "error code = 0x800000, dump info: pc start: 0x12c0c002e000, current: 0x12c0c002e5e8, "
    "mte error info: 0xb90000006a",
    "Aicore kernel execute failed, device_id=5, stream_id=1, report_stream_id=1, task_id=1604, "
    "fault kernel_name=IndexPutV2_0123456789abcdef0123456789abcdef_high_performance_0",
)
_STAGE = {name: number for number, name in enumerate(ARCH35.stages)}
# A rank's window: the dump region, then the sync area, then the rest. Sync words are 64 bytes apart.
_SYNC = SYNC_AREA_SIZE
_CORE_COUNTS = _SYNC + 49152
_RANK_ID = 2 * SYNC_AREA_SIZE
_WAVE_COUNTERS = _RANK_ID + 64
_WINDOW_SIZE = _WAVE_COUNTERS + 64 * _CORES


def _new_folder(parent: str, name: str) -> str:
    """An earlier demo's files stay, and stay apart."""
    with naming(parent):
        os.makedirs(parent, exist_ok=True)
        for number in itertools.count(1):
            with suppress(FileExistsError):
                os.mkdir(folder := os.path.join(parent, name if number == 1 else f"{name}-{number}"))
                break
    return folder


class _HungJob:
    """MegaMoe on eight devices. One core stops in its third wave, so its rank misses the output sync."""

    def __init__(self, folder: str) -> None:
        settings = {"dump_scene": "aic_err_norm_dump", "dump_path": folder}
        self.config = DumpConfig.from_dict({"dump": settings}, environ={})
        self.runtime = HostRuntime()
        self.windows = [self.runtime.tensor(np.zeros(_WINDOW_SIZE, np.uint8)) for _ in range(_RANKS)]
        self.everyone = threading.Barrier(_RANKS, timeout=30)

    def put(self, rank: int, offset: int, value: int) -> None:
        self.runtime.write(self.windows[rank].device_address + offset, struct.pack("<I", value))

    def signal(self, rank: int, sync_number: int) -> None:
        for peer in range(_RANKS):
            self.put(peer, _SYNC + 64 * rank, sync_number)

    def kernel(self, rank: int) -> None:
        window, base = self.runtime.array(self.windows[rank]), self.windows[rank].device_address
        cores = [ExceptionDump(len(_STAGE), _CORES, core=core) for core in range(_CORES)]
        tiling = struct.pack("<10I", 2, 16, 64, 128, _RANKS, 3, 256, 2, _CORES // 2, _CORES)
        for core in cores:
            core.init(window, tiling)
        self.put(rank, _RANK_ID, rank)
        cores[0].dump(base + _RANK_ID, 4)
        cores[0].dump(base + _SYNC, SYNC_AREA_SIZE)
        cores[0].dump(base + _RANK_ID, 64)
        cores[0].dump(base + _WAVE_COUNTERS, _CORES, 16, 64)

        def enter(*stages: str) -> None:
            for stage, (number, core) in itertools.product(stages, enumerate(cores)):
                core.update_stage(_STAGE[stage], 1000 + 20_000 * _STAGE[stage] + 300 * number)

        enter("INIT", "INPUT_PREPARE", "SHARED_EXPERT_GMM1", "CROSS_RANK_SYNC_INPUT")
        self.signal(rank, 1)
        self.everyone.wait()
        enter("MOE_GMM1_ACTIVATION")
        for number in range(_CORES):
            self.put(rank, _CORE_COUNTS + 64 * number, 1)
            self.put(
                rank, _WAVE_COUNTERS + 64 * number, _WAVES - ((rank, number) == (_STUCK_RANK, _STUCK_CORE))
            )
        if rank != _STUCK_RANK:
            enter("MOE_GMM2_COMBINE", "SHARED_EXPERT_GMM2", "CROSS_RANK_SYNC_OUTPUT")
            self.signal(rank, 2)
        self.everyone.wait()
        raise TimeoutError("the kernel did not finish")

    def run_rank(self, rank: int) -> None:
        self.runtime.set_device(rank)
        task = Om2TaskInfo(
            op_name="layers.0.moe",
            op_type="MegaMoe",
            task_id=7,
            stream_id=2,
            block_dim=_CORES,
            inputs=[self.runtime.tensor(np.ones((16, 64), np.float16))],
            mc2_region_addr=self.windows[rank].device_address,
        )
        with ModelDumpManager(1, config=self.config, runtime=self.runtime) as manager:
            load_model(manager, ModelDumpInfo(1, "moe", device_id=rank), [task])
            with suppress(DeviceError):
                self.runtime.launch(lambda _: self.kernel(rank), task)


def record_hang(parent: str) -> str:
    folder = _new_folder(parent, "hang")
    with ThreadPoolExecutor(_RANKS) as threads:
        list(threads.map(_HungJob(folder).run_rank, range(_RANKS)))
    return folder


def record_overflow(parent: str) -> str:
    """An RMS norm in float16. One large activation overflows its square, and the result is silent zeros."""
    folder, runtime = _new_folder(parent, "overflow"), HostRuntime()
    config = DumpConfig.from_dict({"dump": {"dump_path": folder, "dump_debug": "on"}}, environ={})
    activations = np.random.default_rng(0).normal(size=(4, 64)).astype(np.float16)
    activations[2, 7] = 300
    x, squares, y = (runtime.tensor(activations) for _ in range(3))

    def normalize(x: NDArray[Any], squares: NDArray[Any], y: NDArray[Any]) -> None:
        y[:] = x / np.sqrt(squares.mean(axis=-1, keepdims=True))

    tasks = [
        Om2TaskInfo("norm/square", "Square", task_id=1, inputs=[x], outputs=[squares]),
        Om2TaskInfo("norm/scale", "RealDiv", task_id=2, inputs=[x, squares], outputs=[y]),
    ]
    with ModelDumpManager(1, config=config, runtime=runtime) as manager:
        load_model(manager, ModelDumpInfo(1, "tinynet", rt_model_handle=1), tasks)
        runtime.launch(np.square, tasks[0])
        runtime.launch(normalize, tasks[1])
    return folder


def record_drift(parent: str) -> str:
    """Eight ranks fit a linear layer, and share their gradients. After step 40, one bit flips on rank 5."""
    folder, random = _new_folder(parent, "drift"), np.random.default_rng(0)
    make_private_folder(records := os.path.join(folder, "records"))
    histories = [
        history_file.HistoryWriter(os.path.join(records, f"rank{rank}{HISTORY_ENDING}"), rank, _RANKS)
        for rank in range(_RANKS)
    ]
    truth, copies = random.normal(size=(16, 16)), np.zeros((_RANKS, 16, 16), np.float32)
    weights = [WeightList([ListedWeight("head.weight", truth.size, 0)], [tuple(range(_RANKS))])]
    for step in range(60):
        batches = random.normal(size=(_RANKS, 8, 16))
        errors = batches @ (copies - truth)
        for history, copy, error in zip(histories, copies, errors, strict=True):
            sums = checksum(copy.view(np.int32).ravel())
            history.add(StepLine(step, loss=float(np.mean(error**2)), round=step, checksums=sums), weights)
        copies -= 0.002 * np.mean(batches.swapaxes(1, 2) @ errors, axis=0)
        if step == 40:
            copies.view(np.int32)[_STUCK_RANK, 3, 5] ^= 1 << 21
    return folder


def write_profiles(parent: str) -> str:
    """Made-up profiles of five steps, with TP groups of two ranks. The kernels of rank 5 take 30% longer."""
    folder = _new_folder(parent, "slow")
    tables = [["Step Id,Device_id,Name,Start Time(us),Duration(us),Input Shapes"] for _ in range(_RANKS)]
    now = [1_775_610_000 * 10**6] * _RANKS

    def add(step: int, rank: int, name: str, end: int, shapes: str = "") -> None:
        tables[rank].append(f'{step},{rank},{name},{now[rank]},{end - now[rank]},"{shapes}"')
        now[rank] = end

    pairs = {100 + first // 2: range(first, first + 2) for first in range(0, _RANKS, 2)}
    replicas = {200 + first: range(first, _RANKS, 2) for first in range(2)}
    for step in range(5):
        for rank in range(_RANKS):
            length = 1_250_000 if rank == _STUCK_RANK else 960_000
            add(step, rank, "MatMulV2", now[rank] + length, "4096,8192;8192,8192")
        for group, ranks in (pairs | replicas).items():
            end = max(now[rank] for rank in ranks) + 30_000
            for rank in ranks:
                add(step, rank, f"hcom_allReduce__{group}_{step}_1", end)
    for rank, table in enumerate(tables):
        own = os.path.join(folder, f"worker-0_{4100 + rank}_20260408010000000_ascend_pt")
        make_private_folder(output := os.path.join(own, "ASCEND_PROFILER_OUTPUT"))
        write_file(os.path.join(own, f"profiler_info_{rank}.json"), b'{"rank_id": %d}' % rank)
        write_file(os.path.join(output, "kernel_details.csv"), "\n".join([*table, ""]).encode())
    return folder


def write_logs(parent: str) -> str:
    """Made-up plog files of a job with two groups of four ranks, in the wording of CANN 8.5.

    Rank 5 faults in a kernel. Its group times out half an hour later, and the other group after that.
    """
    folder = _new_folder(parent, "logs")
    for rank in range(_RANKS):
        group, place = divmod(rank, 4)
        memberships = ("group_name_0", _RANKS, rank), (f"group_name_{group + 1}", 4, place)
        joined = [
            f"SetupAgent rankNum[{size}], rank[{own}], identifier[{name}], logicDevId[{rank}]"
            for name, size, own in memberships
        ]
        _write_plog(folder, "run", rank, "INFO] HCCL", "01:00:07", joined)
        if rank == _STUCK_RANK:
            _write_plog(folder, "debug", rank, "ERROR] RUNTIME", "02:23:48", _KERNEL_FAULT)
            continue
        name, size, own = memberships[group]
        timeout = [
            f"Task run failed, base information is streamID:[2], taskID[21], tag[AllReduce_{name}]",
            f"Task run failed, groupRank information is group:[{name}], rankSize[{size}], rankId[{own}].",
        ]
        _write_plog(folder, "debug", rank, "ERROR] HCCL", f"02:54:{30 - 5 * group}", timeout)
    return folder


def _write_plog(folder: str, kind: str, rank: int, source: str, time: str, messages: Sequence[str]) -> None:
    pid, parent = 4100 + rank, os.path.join(folder, "worker-0", kind, "plog")
    make_private_folder(parent)
    text = "".join(f"[{source}({pid},python):2026-04-08-{time}.000.000 {message}\n" for message in messages)
    write_file(os.path.join(parent, f"plog-{pid}_20260408{time.replace(':', '')}000.log"), text.encode())
