import itertools
from functools import partial
from pathlib import Path

import numpy as np

from gedump import DumpConfig, HostRuntime, ModelDumpManager, Om2TaskInfo, Om2Tensor, OpDescInfoId
from harness import Work, at_most, best, emptied

_managers: list[ModelDumpManager] = []


def _launcher(folder: Path | None, size: int, count: int) -> Work:
    runtime = HostRuntime()
    task = Om2TaskInfo("op", "Op", outputs=[runtime.tensor(np.ones(size, np.uint8))])
    config = DumpConfig.from_dict({"dump": {"dump_path": str(folder), "dump_list": [{}]} if folder else {}})
    _managers.append(manager := ModelDumpManager(1, config=config, runtime=runtime))
    manager.add_om2_task_info(task)
    manager.dispatch_dump_info()
    return lambda: [runtime.launch(lambda out: None, task) for _ in range(count)]


def bench_launch(folder: Path) -> None:
    times = best(_launcher(None, 1 << 20, 500), _launcher(folder, 1 << 20, 500), before=emptied(folder))
    at_most("a launch with dumping off", "one that dumps 1 MiB", [time / 500 for time in times], 0.05)


def bench_dump(folder: Path) -> None:
    data, names = np.ones(128 << 20, np.uint8), itertools.count()

    def plain() -> None:
        for _ in range(8):
            (folder / str(next(names))).write_bytes(data)

    times = best(_launcher(folder, data.size, 8), plain, before=emptied(folder))
    at_most("dumping 8 tensors of 128 MiB", "plain writes", times, 1.5)


def bench_register(folder: Path) -> None:
    config = DumpConfig.from_dict({"dump": {"dump_path": str(folder), "dump_list": [{}]}})

    def register(count: int) -> None:
        with ModelDumpManager(1, config=config, runtime=HostRuntime()) as manager:
            for index in range(count):
                manager.add_om2_task_info(Om2TaskInfo(f"op{index}", "Op", index, outputs=[Om2Tensor(8, 8)]))
            manager.dispatch_dump_info()
            assert all(manager.get_op_desc_info(OpDescInfoId(index)) for index in range(count))

    times = best(partial(register, 100_000), partial(register, 10_000), runs=3)
    at_most("registering and looking up 100,000 tasks", "10,000", times, 15)
