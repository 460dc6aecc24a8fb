import ctypes
import os
import subprocess
import sys
import textwrap
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pytest

import gedump
from gedump import AclRuntime, DumpConfig, ModelDumpInfo, ModelDumpManager, Om2TaskInfo, Om2Tensor
from gedump.formats.cann.op_mapping import OpMappingInfo

_PRELUDE = """
import ctypes, json, gedump
from gedump import ModelDumpManager
cann, runtime = ctypes.CDLL("./libacl_rt.so"), gedump.AclRuntime(library_dir=".")
cann.create_model.restype = ctypes.c_void_p
def set_dump(**settings):
    cann.set_dump(json.dumps({"dump": {"dump_path": ".", **settings}}).encode(), 1)
"""
_FOLLOW = "ModelDumpManager.global_init(runtime=runtime)"


class Cann:
    def __init__(self, folder, name="libacl_rt.so", *flags):
        source = Path(__file__).with_name("fake_acl.c")
        subprocess.run(
            ["cc", "-shared", "-fPIC", "-w", *flags, source, "-o", folder / name, "-lpthread"], check=True
        )
        self.folder, self.library = folder, ctypes.CDLL(str(folder / name))
        self.library.create_model.restype = ctypes.c_void_p

    def model(self):
        return ModelDumpInfo(1, "m", rt_model_handle=self.library.create_model())

    def watching_overflow(self, runtime):
        config = DumpConfig.from_dict({"dump": {"dump_path": str(self.folder), "dump_debug": "on"}})
        manager = ModelDumpManager(1, config=config, runtime=runtime)
        runtime.get_device()
        manager.set_model_dump_info(model := self.model())
        manager.dispatch_dump_info()
        return manager, model

    def run(self, script, **environment):
        """In a process of its own, for what is process-wide and for what may end the process."""
        command = [sys.executable, "-c", _PRELUDE + textwrap.dedent(script)]
        return subprocess.run(
            command, cwd=self.folder, capture_output=True, text=True, env=os.environ | environment
        )

    def cell(self, name, kind=ctypes.c_int):
        return kind.in_dll(self.library, name)

    def held(self):
        return [
            self.cell(name).value for name in ("references", "device_references", "allocations", "debug_mode")
        ]

    def mapping(self):
        return OpMappingInfo.from_bytes(
            self.cell("message", ctypes.c_char * 4096).raw[: self.cell("message_size").value]
        )


@pytest.fixture
def cann(tmp_path):
    return Cann(tmp_path)


def test_it_loads_on_first_use_and_explains_a_missing_cann(monkeypatch, tmp_path):
    monkeypatch.setenv("ASCEND_HOME_PATH", str(tmp_path))
    (stub := tmp_path / "devlib").mkdir()
    Cann(stub)
    monkeypatch.setenv("LD_LIBRARY_PATH", str(stub))
    runtime = AclRuntime()
    with pytest.raises(gedump.GedumpError, match=r"CANN was not found.*HostRuntime"):
        runtime.malloc(8)
    (tmp_path / "lib64").mkdir()
    Cann(tmp_path / "lib64", "libascendcl.so")
    assert (runtime.soc_name, isinstance(runtime, gedump.Runtime)) == ("Ascend910B1", True)


@pytest.mark.parametrize(
    ("count", "length", "stride", "copies"),
    [(9, 3, 7, 1), (9, 7, 3, 0), (9, 7, 0, 0), (2, 5_000_001, 5_000_010, 2), (5_242_881, 1, 2, 2)],
)
def test_strided_copies_stay_within_the_limits(cann, count, length, stride, copies):
    source = np.random.default_rng(0).integers(0, 256, (count - 1) * stride + length, np.uint8)
    expected = np.lib.stride_tricks.as_strided(source, (count, length), (stride, 1)).ravel()
    with AclRuntime(3, library_dir=cann.folder) as runtime:
        runtime.write(addr := runtime.malloc(source.size), source)
        assert np.array_equal(runtime.read_strided(addr, count, length, stride), expected)
        assert (cann.cell("copies_2d").value, runtime.get_device()) == (copies, 3)
        cann.cell("has_2d").value = 0
        assert np.array_equal(runtime.read_strided(addr, 2, length, stride), expected[: 2 * length])
        with pytest.raises(OSError, match="aclrtMemcpy failed with 107000: aclrtMemcpy refused"):
            runtime.read(addr + 1, source.size)
        runtime.free(addr)
    assert cann.held() == [0, 0, 0, 0]


def test_overflow_is_registered_loaded_and_undone(cann):
    config = DumpConfig.from_dict({"dump": {"dump_path": str(cann.folder), "dump_debug": "on"}})
    with (
        AclRuntime(library_dir=cann.folder) as runtime,
        ModelDumpManager(1, config=config, runtime=runtime) as manager,
    ):
        runtime.get_device()
        manager.set_model_dump_info(cann.model())
        assert (cann.cell("debug_mode").value, cann.cell("last_policy").value) == (3, 0x1000)
        manager.dispatch_dump_info()
        (task,) = cann.mapping().task
        assert (task.stream_id, task.task_id, task.op.op_type) == (61, 62, "Opdebug")
        runtime.report_argument_sizes([5, 6])
        assert cann.cell("ring", ctypes.c_uint64 * 4)[:] == [cann.cell("ext_index").value, 2, 5, 6]
    assert (cann.mapping().flag, cann.held()) == (0, [0, 0, 0, 0])


@pytest.mark.parametrize("flags", [(), ("-DOLD_RELEASE",)])
def test_a_failure_on_the_runtimes_own_thread_is_collected(tmp_path, flags):
    cann = Cann(tmp_path, "libacl_rt.so", *flags)
    config = DumpConfig.from_dict({"dump": {"dump_path": str(tmp_path), "dump_scene": "aic_err_norm_dump"}})
    with (
        AclRuntime(2, library_dir=tmp_path) as runtime,
        ModelDumpManager(1, config=config, runtime=runtime) as manager,
    ):
        window, addr = np.zeros(65536, np.uint8), runtime.malloc(65536)
        window[60000:60100] = np.arange(100)
        recorder = gedump.ExceptionDump(3, 1)
        recorder.init(window)
        recorder.dump(addr + 60000, 4, 2, 10)
        runtime.write(addr, window)
        manager.set_model_dump_info(ModelDumpInfo(1, device_id=2))
        inputs = [Om2Tensor(addr + 60000, 3, 4, shape_dims=[3])]
        manager.add_om2_task_info(Om2TaskInfo("moe", "Mine", 9, 4, inputs=inputs, mc2_region_addr=addr))
        cann.library.fail_task(2, 4, 9)
    cann.library.fail_task(2, 4, 9)
    arguments, packed = map(gedump.open, sorted((tmp_path / "extra-info" / "data-dump" / "2").iterdir()))
    assert (arguments.op_name, arguments.inputs[0].numpy().tolist()) == ("moe", [0, 1, 2])
    assert packed.regions["region0"].tolist() == [[0, 1], [10, 11], [20, 21], [30, 31]]


def test_beside_torch_npu_it_leaves_start_up_and_the_device_alone(cann, monkeypatch):
    torch = Mock()
    torch.npu.set_device.side_effect = lambda device: cann.library.aclrtSetCurrentContext(device + 1)
    monkeypatch.setitem(sys.modules, "torch", torch)
    monkeypatch.setitem(sys.modules, "torch_npu", Mock())
    with AclRuntime(5, library_dir=cann.folder) as runtime:
        runtime.synchronize()
        assert (runtime.get_device(), cann.held()) == (5, [0, 0, 0, 0])
    assert [call[0] for call in torch.npu.mock_calls] == ["init", "set_device", "synchronize"]
    assert cann.held() == [0, 0, 0, 0]


def test_the_dump_server_runs_until_its_last_user_closes(cann):
    config = DumpConfig.from_dict({"dump": {"dump_path": str(cann.folder), "dump_list": [{}]}})
    running = []
    with AclRuntime(library_dir=cann.folder) as first, AclRuntime(library_dir=cann.folder) as second:
        for runtime in first, second:
            with ModelDumpManager(1, config=config, runtime=runtime) as manager:
                manager.add_om2_task_info(Om2TaskInfo("a", "A"))
                manager.dispatch_dump_info()
        for runtime in first, second:
            runtime.close()
            running.append(cann.cell("server_references").value > 0)
    assert running == [True, False]


def test_closing_leaves_the_dump_of_the_application_on(cann):
    with AclRuntime(library_dir=cann.folder) as runtime:
        cann.watching_overflow(runtime)[0].clear()
        assert cann.library.aclmdlInitDump() == 0
        cann.library.set_dump(b"{}", 1)
    assert (cann.cell("dump_bits").value, cann.cell("server_references").value) == (1, 1)


def test_after_the_application_has_ended_its_dump_the_server_is_started_again_and_shared(cann):
    with AclRuntime(library_dir=cann.folder) as runtime:
        manager, _ = cann.watching_overflow(runtime)
        cann.library.aclmdlInitDump()
        assert cann.library.aclmdlFinalizeDump() == 0
        manager.dispatch_dump_info()
        assert cann.cell("server_references").value > 0
        manager.clear()
        cann.library.aclmdlInitDump()
    assert cann.cell("server_references").value == 1


def test_a_start_after_the_application_has_finalized_is_an_error_and_no_abort(cann):
    result = cann.run("""
        cann.aclInit(b"acl.json"), cann.aclFinalize()
        runtime.get_device()""")
    assert (result.returncode, "DeviceError: aclInit failed with 100000" in result.stderr) == (1, True)


def test_clearing_a_model_of_another_device_keeps_the_context_of_the_application(cann):
    with AclRuntime(1, library_dir=cann.folder) as runtime:
        manager, _ = cann.watching_overflow(runtime)
        own = cann.library.create_context(0)
        manager.clear()
        assert (cann.library.current_context(), cann.held()[2:]) == (own, [0, 0])


def test_another_thread_clears_a_model_in_the_context_that_registered_it(cann):
    cann.library.create_context(2)
    with AclRuntime(library_dir=cann.folder) as runtime, ThreadPoolExecutor() as pool:
        manager, _ = cann.watching_overflow(runtime)
        pool.submit(manager.clear).result()
    assert (cann.held(), cann.cell("has_freed_a_registered_buffer").value) == ([0, 0, 0, 0], 0)


def test_a_buffer_that_is_still_registered_is_freed_only_by_a_later_clear(cann, caplog):
    with AclRuntime(library_dir=cann.folder) as runtime:
        manager, _ = cann.watching_overflow(runtime)
        cann.cell("debug_refusal").value = 507899
        manager.clear()
        assert ("507899" in caplog.text, cann.cell("has_freed_a_registered_buffer").value) == (True, 0)
        cann.cell("debug_refusal").value = 0
        manager.clear()
    assert cann.held() == [0, 0, 0, 0]


def test_a_model_that_went_with_its_context_leaves_nothing_behind(cann):
    own = cann.library.create_context(2)
    with AclRuntime(library_dir=cann.folder) as runtime:
        manager, model = cann.watching_overflow(runtime)
        cann.library.destroy_model(ctypes.c_void_p(model.rt_model_handle))
        cann.library.destroy_context(own)
        manager.clear()
    assert (cann.mapping().flag, cann.held()) == (0, [0, 0, 0, 0])


@pytest.mark.parametrize("device", [0, 1])
def test_the_context_of_the_application_outlasts_a_runtime(cann, device):
    own = cann.library.create_context(0)
    with AclRuntime(device, library_dir=cann.folder) as runtime:
        assert (runtime.get_device(), cann.library.current_context() == own) == (device, device == 0)
    assert (cann.library.current_context(), cann.held()) == (own, [0, 0, 0, 0])


def test_a_small_number_is_refused_as_a_model_handle(cann):
    result = cann.run("""
        config = gedump.DumpConfig.from_dict({"dump": {"dump_path": ".", "dump_debug": "on"}})
        manager = ModelDumpManager(1, config=config, runtime=runtime)
        manager.set_model_dump_info(gedump.ModelDumpInfo(1, rt_model_handle=1))""")
    assert (result.returncode, "needs the handle of a loaded model" in result.stderr) == (1, True)


def test_a_skipped_argument_does_not_cost_the_brief_dump_of_cann(cann):
    config = DumpConfig.from_dict({"dump": {"dump_scene": "aic_err_brief_dump"}})
    slots = [gedump.Om2L0ArgSlotInfo(gedump.Om2L0ArgKind.PLACEHOLDER)]
    with AclRuntime(library_dir=cann.folder) as runtime:
        task = Om2TaskInfo(l0_exception_dump_info=gedump.Om2L0TaskRawInfo(args=slots))
        ModelDumpManager(1, config=config, runtime=runtime).preprocess_om2_task_info(task)
    assert (cann.cell("ring", ctypes.c_uint64 * 2)[1], cann.library.would_write_brief_dump()) == (1, 1)


def test_a_manager_that_is_alive_at_exit_is_unloaded(cann):
    result = cann.run("""
        config = gedump.DumpConfig.from_dict({"dump": {"dump_path": ".", "dump_debug": "on"}})
        manager = ModelDumpManager(1, config=config, runtime=runtime)
        runtime.get_device()
        manager.set_model_dump_info(gedump.ModelDumpInfo(1, rt_model_handle=cann.create_model()))
        manager.dispatch_dump_info()
        ctypes.c_int.in_dll(cann, "reports_leaks").value = 1""")
    assert (result.returncode, result.stderr, result.stdout) == (0, "", "0 buffers are left\n")


def test_a_task_that_fails_after_python_has_ended_is_no_crash(cann):
    result = cann.run("""
        runtime.on_task_failure(print)
        ctypes.c_int.in_dll(cann, "fails_at_exit").value = 1""")
    assert (result.returncode, result.stdout) == (0, "")


def test_closing_unloads_the_managers_so_that_none_starts_cann_again(cann):
    with AclRuntime(library_dir=cann.folder) as runtime:
        manager, _ = cann.watching_overflow(runtime)
    manager.clear()
    assert (cann.mapping().flag, cann.held(), cann.cell("server_references").value) == (0, [0, 0, 0, 0], 0)


def test_a_step_that_ends_on_another_thread_opens_no_other_device(cann):
    cann.library.create_context(2)
    with AclRuntime(library_dir=cann.folder) as runtime, ThreadPoolExecutor() as pool:
        manager, _ = cann.watching_overflow(runtime)
        assert (pool.submit(manager.next_step).result(), cann.cell("device_references").value) == (1, 0)


def test_a_wrong_device_is_refused_every_time(cann):
    cann.library.create_context(0)
    runtime = AclRuntime(99, library_dir=cann.folder)
    for _ in range(2):
        with pytest.raises(OSError, match="aclrtSetDevice failed"):
            runtime.malloc(8)
    assert cann.held() == [0, 0, 0, 0]


def test_the_application_keeps_a_default_context_that_it_shares(cann):
    with AclRuntime(0, library_dir=cann.folder) as runtime:
        runtime.get_device()
        cann.library.aclrtSetDevice(0)
    assert (cann.library.current_context(), cann.cell("device_references").value) == (1, 1)


def test_closing_does_every_step_though_one_is_already_undone(cann):
    runtime = AclRuntime(0, library_dir=cann.folder)
    cann.watching_overflow(runtime)[0].clear()
    cann.library.aclrtResetDeviceForce(0)
    runtime.close()
    assert (cann.held(), cann.cell("server_references").value) == ([0, 0, 0, 0], 0)
    assert "not loaded" in repr(runtime)


def test_an_error_does_not_begin_with_a_failure_that_was_ignored(cann):
    cann.library.aclInit(b"")
    with (
        AclRuntime(library_dir=cann.folder) as runtime,
        pytest.raises(OSError, match=r"aclrtMalloc failed with 100000: aclrtMalloc refused\.$"),
    ):
        runtime.malloc(0)


def test_a_model_on_another_device_gets_a_warning(cann, caplog):
    config = DumpConfig.from_dict(
        {"dump": {"dump_path": str(cann.folder), "dump_scene": "aic_err_norm_dump"}}
    )
    with (
        AclRuntime(2, library_dir=cann.folder) as runtime,
        ModelDumpManager(1, config=config, runtime=runtime) as manager,
    ):
        manager.set_model_dump_info(ModelDumpInfo(1, device_id=2))
        assert not caplog.text
        manager.set_model_dump_info(ModelDumpInfo(1))
    assert "device_id 0, but this thread is on device 2" in caplog.text


def test_global_init_follows_the_dump_switch_of_cann_and_the_process_ends_cleanly(cann):
    result = cann.run("""
        def show():
            print(manager.config.data_enabled, manager.config.overflow_enabled)
        cann.aclmdlInitDump()
        set_dump(dump_list=[{}])
        ModelDumpManager.global_init(runtime=runtime)
        manager = ModelDumpManager(1)
        show()
        set_dump(dump_debug="on")
        show()
        set_dump(dump_mode="wrong", dump_list=[{}])
        show()
        cann.aclmdlFinalizeDump()
        show()
        print(ctypes.c_int.in_dll(cann, "has_displaced_the_graph_engine").value)""")
    assert result.stdout.splitlines() == ["True False", "False True", "False True", "False False", "0"]
    assert (result.returncode, "dump_mode" in result.stderr) == (0, True)


def test_closing_keeps_the_process_wide_config(cann):
    result = cann.run("""
        config = gedump.DumpConfig.from_dict({"dump": {"dump_path": ".", "dump_list": [{}]}})
        ModelDumpManager.global_init(config, runtime)
        with ModelDumpManager(1) as manager:
            manager.add_om2_task_info(gedump.Om2TaskInfo("a", "A"))
            manager.dispatch_dump_info()
        runtime.close()
        print(manager.config.data_enabled)""")
    assert (result.stdout, result.stderr) == ("True\n", "")


@pytest.mark.parametrize(
    ("start", "environment"),
    [
        ("cann.set_dump(b'', 4)", {"ASCEND_DUMP_SCENE": "aic_err_brief_dump"}),
        ("set_dump(dump_scene='aic_err_detail_dump')", {}),
        (f"{_FOLLOW}, set_dump(dump_scene='aic_err_detail_dump'), set_dump(dump_list=[{{}}])", {}),
    ],
)
def test_a_scene_that_cann_keeps_on_stays_on_without_a_warning(cann, start, environment):
    script = f"""
        cann.aclmdlInitDump(), {start}
        ModelDumpManager.global_init(runtime=runtime)
        cann.aclmdlFinalizeDump()
        print(ModelDumpManager(1).config.exception_enabled)"""
    result = cann.run(script, **environment)
    assert (result.stdout, result.stderr) == ("True\n", "")


def test_global_init_follows_the_switch_of_the_profiler_and_the_process_ends_cleanly(cann):
    result = cann.run("""
        def show(kind=None, bits=0, devices=1):
            if kind:
                cann.command_profiler(kind, ctypes.c_uint64(bits), devices)
            manager.report_model_load_begin()
            manager.add_om2_task_info(gedump.Om2TaskInfo("a", "A"))
            print(*[record.kind for record in records])
            records.clear()
        records = []
        ModelDumpManager.global_init(runtime=runtime)
        ModelDumpManager.enable_profiling(records.append, tasks=False)
        manager = ModelDumpManager(1)
        show()
        show(1, 0x800)
        show(4)
        show(2)
        show(1, 1 << 63, devices=65)
        show(1, 1 << 63 | 2)
        show(3)
        ModelDumpManager.enable_profiling(records.append, model_load=False)
        show()""")
    load, task = "model_load", "basic_info"
    assert result.stdout.splitlines() == [load, task, task, "", "", f"{load} {task}", "", task]
    assert (result.returncode, result.stderr) == (0, "")
