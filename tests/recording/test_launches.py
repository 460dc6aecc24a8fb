import json
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

from gedump import ArgsContext, FuncContext, GedumpError, HostRuntime, LaunchManager, Om2TaskInfo, OpMemInfo

KERNEL, ARGS = (
    FuncContext("add_mix_aic", b"\x7fELF", "vector", tiling_key=7),
    ArgsContext(b"12345678", b"tile"),
)


def test_contexts_come_from_handles_or_values_and_a_failure_uses_no_id():
    launches = LaunchManager()
    function, arguments = LaunchManager.register(KERNEL), LaunchManager.register(ARGS)
    assert launches.get_last_context() is None
    LaunchManager.get_or_create_stream_info(77).binded = True
    config = {"attributes": [1]}
    first = launches.create_context(function, 8, 77, config, arguments)
    config["attributes"].clear()
    LaunchManager.unregister(arguments)
    assert launches.create_context(function, 8, 77, None, arguments) is None
    assert launches.create_context(arguments, 8, 77, None, ARGS) is None
    LaunchManager.forget_stream(77)
    second = launches.create_context(function, 0, 77, None, ARGS)
    assert (first.launch_id, first.is_sink, first.cfg) == (0, True, {"attributes": [1]})
    assert (second.launch_id, second.is_sink) == (1, False)
    assert [launches.get_context(number) for number in (-1, 0, 1, 2)] == [None, first, second, None]


def test_a_skipped_refresh_does_not_archive_the_previous_launch_and_clear_forgets():
    launches = LaunchManager()
    first = launches.create_context(KERNEL, 1, None, None, ARGS)
    launches.get_current_mem_info().input_params_addr_infos.append((1, 2))
    launches.get_current_mem_info().overflow_addr = launches.simt_ub_dynamic_size = 9
    launches.archive_mem_info()
    second = launches.create_context(KERNEL, 1, None, None, ARGS)
    launches.archive_mem_info()
    assert [context.mem_info.input_params_addr_infos for context in (first, second)] == [[(1, 2)], []]
    launches.clear()
    assert (launches.get_mem_info_history(), launches.get_last_context(), launches.simt_ub_dynamic_size) == (
        [],
        None,
        0,
    )
    assert launches.get_current_mem_info().overflow_addr == 9


def test_history_is_bounded_while_ids_keep_rising():
    launches, sizes = LaunchManager(history_limit=16), []
    tracemalloc.start()
    for stream in range(1, 30001):
        launches.create_context(KERNEL, 1, stream, None, ARGS)
        launches.archive_mem_info()
        if stream % 15000 == 0:
            sizes.append(tracemalloc.get_traced_memory()[0])
    tracemalloc.stop()
    assert sizes[1] < sizes[0] + 100_000
    assert (launches.get_context(29983), launches.get_context(29984).launch_id) == (None, 29984)


def test_threads_get_distinct_ids_and_their_own_memory_info():
    launches = LaunchManager()

    def launch(number):
        context = launches.create_context(KERNEL, number, None, None, ARGS)
        launches.archive_mem_info(OpMemInfo(input_num=number))
        return context

    with ThreadPoolExecutor(8) as threads:
        contexts = list(threads.map(launch, range(2000)))
    assert sorted(context.launch_id for context in contexts) == list(range(2000))
    assert all(context.mem_info.input_num == context.block_dim for context in contexts)


def test_local_follows_the_calling_threads_device():
    found, mine = [], LaunchManager.local()
    thread = threading.Thread(
        target=lambda: (HostRuntime().set_device(41), found.append(LaunchManager.local()))
    )
    thread.start()
    thread.join()
    assert (found[0].device_id, LaunchManager.local()) == (41, mine)


def test_a_launch_is_saved_in_the_replay_layout_whole_or_not_at_all(tmp_path):
    runtime, launches = HostRuntime(), LaunchManager(3)
    addr = runtime.tensor(np.uint8([1, 2, 3])).device_address
    for tensors in ([(addr, 3), (0, 0)], [(addr, 3), (addr, 4)]):
        launches.create_context(KERNEL, 8, None, None, ARGS)
        launches.archive_mem_info(OpMemInfo(input_params_addr_infos=tensors))
    folder = Path(launches.save_launch(0, tmp_path, runtime))
    assert json.loads((folder / "kernel_config.bin").read_bytes()) == {
        "bin_path": f"{folder}/aicore_binary.o",
        "block_dim": "8",
        "device_id": "3",
        "ffts": "N",
        "input_path": f"{folder}/input_0.bin;n",
        "input_size": "3;0",
        "kernel_name": "add",
        "magic": "RT_DEV_BINARY_MAGIC_ELF_AIVEC",
        "old_mode": "0",
        "tiling_data_path": f"{folder}/input_tiling.bin;4",
        "tiling_key": "7",
    }
    assert (folder / "input_0.bin").read_bytes() == b"\1\2\3"
    for launch_id in (0, 1, 2):
        with pytest.raises(GedumpError):
            launches.save_launch(launch_id, tmp_path, runtime)
    assert [path.name for path in tmp_path.iterdir()] == ["dumpData_3_0"]


def test_the_host_runtime_launches_through_the_manager():
    runtime = HostRuntime()
    x = runtime.tensor(np.float32([4]))
    context = runtime.launch(np.sqrt, Om2TaskInfo("root", "Sqrt", inputs=[x], outputs=[x]))
    assert (LaunchManager.local().get_last_context(), runtime.array(x).tolist()) == (context, [2])
    assert context.mem_info.input_params_addr_infos == [(x.device_address, 4)] * 2
