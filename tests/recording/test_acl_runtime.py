import ctypes
import subprocess
import sys
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pytest

import gedump
from gedump import AclRuntime, DumpConfig, ModelDumpInfo, ModelDumpManager, Om2TaskInfo, Om2Tensor
from gedump.formats.cann.op_mapping import OpMappingInfo


class Cann:
    def __init__(self, folder, name="libacl_rt.so", *flags):
        source = Path(__file__).with_name("fake_acl.c")
        subprocess.run(
            ["cc", "-shared", "-fPIC", "-w", *flags, source, "-o", folder / name, "-lpthread"], check=True
        )
        self.folder, self.library = folder, ctypes.CDLL(str(folder / name))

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
        with pytest.raises(OSError, match="aclrtMemcpy failed with 107000: refused"):
            runtime.read(addr + 1, source.size)
        runtime.free(addr)
    assert cann.held() == [0, 0, 0, 0]


def test_overflow_is_registered_loaded_and_undone(cann):
    config = DumpConfig.from_dict({"dump": {"dump_path": str(cann.folder), "dump_debug": "on"}})
    with (
        AclRuntime(library_dir=cann.folder) as runtime,
        ModelDumpManager(1, config=config, runtime=runtime) as manager,
    ):
        manager.set_model_dump_info(ModelDumpInfo(1, "m", rt_model_handle=1 << 40))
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


def test_the_dump_server_runs_while_a_model_dumps(cann):
    config = DumpConfig.from_dict({"dump": {"dump_path": str(cann.folder), "dump_debug": "on"}})
    with (
        AclRuntime(library_dir=cann.folder) as runtime,
        ModelDumpManager(1, config=config, runtime=runtime) as manager,
    ):
        manager.set_model_dump_info(ModelDumpInfo(1, "m", rt_model_handle=1))
        manager.dispatch_dump_info()
        assert cann.cell("has_server").value == 1
    assert cann.cell("has_server").value == 0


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


_FOLLOWER = """
import ctypes, json, gedump
cann = ctypes.CDLL("./libacl_rt.so")
def set_dump(**settings):
    cann.set_dump(json.dumps({"dump": {"dump_path": ".", **settings}}).encode())
def show():
    print(manager.config.data_enabled, manager.config.overflow_enabled)
cann.aclmdlInitDump()
set_dump(dump_list=[{}])
gedump.ModelDumpManager.global_init(runtime=gedump.AclRuntime(library_dir="."))
manager = gedump.ModelDumpManager(1)
show()
set_dump(dump_debug="on")
show()
set_dump(dump_mode="wrong", dump_list=[{}])
show()
cann.aclmdlFinalizeDump()
show()
print(ctypes.c_uint32.in_dll(cann, "dump_module").value == 48)
"""


def test_global_init_follows_the_dump_switch_of_cann_and_the_process_ends_cleanly(cann):
    result = subprocess.run(
        [sys.executable, "-c", _FOLLOWER], cwd=cann.folder, capture_output=True, text=True
    )
    assert result.stdout.splitlines() == ["True False", "False True", "False True", "False False", "False"]
    assert (result.returncode, "dump_mode" in result.stderr) == (0, True)
