"""From a config, through the manager and the host runtime, to files that are read back."""

import errno
import os
import resource
import shutil
import signal
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import gedump
from gedump import DeviceError, DumpConfig, HostRuntime, ModelDumpInfo, ModelDumpManager, Om2TaskInfo
from gedump.recording.manager.load_order import load_model
from synth import strict_reader

MSACCUCMP = os.environ.get("MSACCUCMP") or shutil.which("msaccucmp")


class Model:
    """A chain of operators. The second, `b`, squares its input."""

    def __init__(self, root, settings, names="abcd", model=None, runtime=None, start=3):
        self.root, self.runtime = root, runtime or HostRuntime()
        tensors = [self.runtime.tensor(np.float16([1, start])) for _ in range(len(names) + 1)]
        self.tasks = [
            Om2TaskInfo(name, "Op", index, 2, inputs=[tensors[index]], outputs=[tensors[index + 1]])
            for index, name in enumerate(names)
        ]
        config = DumpConfig.from_dict({"dump": {"dump_path": str(root)} | settings})
        self.manager = ModelDumpManager(1, config=config, runtime=self.runtime)
        self.flags = load_model(self.manager, model or ModelDumpInfo(1, "net", rt_model_handle=1), self.tasks)

    def run(self, steps=1):
        for _ in range(steps):
            for task, flag in zip(self.tasks, self.flags, strict=True):
                self.runtime.launch(np.square if task.op_name == "b" else np.positive, task, dump=flag)
            self.manager.next_step()
        return self

    def files(self):
        paths = [path for path in self.root.rglob("*") if path.is_file()]
        return sorted(paths, key=lambda path: path.name.split(".")[4:5])

    def names(self):
        return [gedump.open(path).op_name for path in self.files()]


pytestmark = pytest.mark.filterwarnings("ignore:overflow encountered")


def test_files_have_the_devices_names_modes_and_steps(tmp_path):
    files = (
        Model(tmp_path, {"dump_list": [{"layer": ["b"]}], "dump_step": "1|3-4", "dump_mode": "all"})
        .run(4)
        .files()
    )
    assert [path.relative_to(tmp_path).parts[1:-1] for path in files] == [
        ("0", "net", "1", step) for step in "13"
    ]
    dump = gedump.open(files[0])
    assert files[0].name == f"Op.b.1.2.{dump.dump_time}"
    assert [tensor.numpy().tolist() for tensor in dump.tensors] == [[1, 3], [1, 9]]
    assert [path.stat().st_mode & 0o777 for path in (files[0], files[0].parent.parent)] == [0o600, 0o700]


def test_the_callers_step_cells_are_honoured(tmp_path):
    runtime = HostRuntime()
    step, condition, iterations = (runtime.tensor(np.uint64(value)).device_address for value in (2, 1, 9))
    model = ModelDumpInfo(
        1, "", step_id_addr=step, loop_cond_addr=condition, iterations_per_loop_addr=iterations
    )
    (path,) = Model(tmp_path, {"dump_list": [{}]}, "a", model, runtime).run().files()
    assert path.parts[-4:-1] == ("0", "1", "21")


@pytest.mark.parametrize(
    ("settings", "mode"),
    [
        ({"dump_list": [{}]}, "inf"),
        ({"dump_list": [{}], "dump_data": "stats"}, "inf"),
        ({"dump_list": [{}], "dump_data": "stats", "dump_stats": ["Max", "L2norm"]}, "inf"),
        ({"dump_debug": "on"}, "overflow_record"),
    ],
)
def test_analyze_names_the_planted_overflow(tmp_path, settings, mode):
    Model(tmp_path, settings, start=300).run()
    verdict = gedump.analyze(tmp_path).verdict
    assert (verdict.op_name, verdict.kind) == ("b", mode)


def test_overflow_dumps_only_the_operator_that_overflows_even_if_it_hides_that(tmp_path):
    model = Model(tmp_path, {"dump_debug": "on"}).run()
    assert model.files() == []
    model.runtime.launch(lambda x, y: np.divide(x, np.square(x * 200), out=y), model.tasks[2])
    assert model.names() == ["Node_OpDebug", "c"]


def test_a_mask_among_the_inputs_hides_no_overflow(tmp_path):
    model = Model(tmp_path, {"dump_debug": "on"}).run()
    model.runtime.array(model.tasks[2].inputs[0])[0] = -np.inf
    model.runtime.launch(lambda x, y: np.copyto(y, x), model.tasks[2])
    assert model.files() == []
    model.runtime.launch(lambda x, y: y.fill(np.inf), model.tasks[2])
    assert model.names() == ["Node_OpDebug", "c"]


def test_an_overflow_in_place_is_not_blamed_on_the_outside(tmp_path):
    runtime = gedump.HostRuntime()
    x = runtime.tensor(np.float16([1, 300]))
    task = gedump.Om2TaskInfo("square_", "Square", task_id=1, inputs=[x], outputs=[x])
    config = gedump.DumpConfig.from_dict(
        {"dump": {"dump_path": str(tmp_path), "dump_debug": "on", "dump_mode": "all"}}
    )
    with gedump.ModelDumpManager(1, config=config, runtime=runtime) as manager:
        manager.set_model_dump_info(gedump.ModelDumpInfo(1, "net", rt_model_handle=1))
        manager.add_om2_task_info(task)
        manager.dispatch_dump_info()
        runtime.launch(np.square, task)
    assert gedump.analyze(tmp_path).verdict.kind == "overflow_record"


def test_overflow_and_data_dumps_work_together(tmp_path):
    model = Model(tmp_path, {"dump_debug": "on", "dump_list": [{"layer": ["d"]}]}, start=300).run()
    assert model.names() == ["Node_OpDebug", "b", "d"]


@pytest.mark.parametrize(
    ("entry", "names"),
    [
        ({"opname_range": [{"begin": "b", "end": "c"}]}, "bc"),
        ({"opname_range": [{"begin": "c", "end": "a"}], "layer": ["b"]}, "b"),
        ({"opname_range": [{"begin": "a", "end": "a"}, {"begin": "c", "end": "z"}]}, "acd"),
        ({"model_name": "other"}, ""),
        ({"opname_blacklist": [{"name": "b", "pos": ["output0"]}]}, "acd"),
        ({"optype_blacklist": [{"name": "Op", "pos": ["input0", "junk"]}]}, "abcd"),
    ],
)
def test_ranges_models_and_blacklists(tmp_path, entry, names):
    model = Model(tmp_path, {"dump_level": "op", "dump_list": [{"model_name": "net"} | entry]}).run()
    assert model.names() == list(names)
    assert [model.manager.is_data_dump_enabled(name) for name in "abcd"] == model.flags


@pytest.mark.parametrize(
    ("layers", "names"), [({"layer": ["d"]}, ["b", "d_To_b"]), ({}, ["a_To_b", "b", "c_To_b", "d_To_b"])]
)
def test_watched_outputs_are_dumped_after_each_layer(tmp_path, layers, names):
    model = Model(tmp_path, {"dump_scene": "watcher", "dump_list": [{"watcher_nodes": ["b"]} | layers]}).run()
    assert model.names() == names
    assert gedump.open(model.files()[-1]).outputs[0].numpy().tolist() == [1, 9]


def test_long_and_hostile_names_stay_in_the_dump_folder(tmp_path):
    (root := tmp_path / "dumps").mkdir()
    names = ["../../../../../../x\0", "长" * 200]
    model = Model(root, {"dump_list": [{}]}, names, ModelDumpInfo(1, "../../..")).run()
    assert list(tmp_path.iterdir()) == [root]
    assert {gedump.open(path).op_name for path in model.files() if path.name != "mapping.csv"} == set(names)
    assert gedump.analyze(root).operators == 2


@pytest.mark.parametrize("scene", ["aic_err_norm_dump", "aic_err_brief_dump"])
def test_a_kernel_that_raises_or_times_out_is_dumped_and_named(tmp_path, scene):
    model, release = Model(tmp_path, {"dump_scene": scene}), threading.Event()
    with pytest.raises(DeviceError, match="ZeroDivisionError") as raised:
        model.runtime.launch(lambda x, y: 1 / 0, model.tasks[1])
    with pytest.raises(DeviceError) as timed_out:
        model.runtime.launch(lambda x, y: release.wait(), model.tasks[2], timeout=0.01)
    release.set()
    assert (raised.value.code, timed_out.value.code) == (507015, 507014)
    reports = gedump.analyze(tmp_path).exceptions
    assert [(report.op_name, report.stream_id, report.task_id) for report in reports] == [
        ("b", 2, 1),
        ("c", 2, 2),
    ]
    assert gedump.open(reports[0].file).inputs[0].numpy().tolist() == [1, 3]


def test_tiling_and_argument_positions_come_from_the_slots(tmp_path):
    model = Model(tmp_path, {"dump_scene": "lite_exception"}, "")
    runtime = model.runtime
    x, tiling = runtime.tensor(np.int8([5])), runtime.tensor(np.uint8([1, 2, 3]))
    args = runtime.tensor(np.uint64([0, x.device_address, tiling.device_address]))
    slots = [gedump.Om2L0ArgSlotInfo(*slot) for slot in [(8,), (0, 0, 8), (3, 0, 16, 3)]]
    task = Om2TaskInfo(
        "a",
        args_base=args.device_address,
        inputs=[gedump.Om2TaskIoEntry(gedump.Om2Tensor(0, 1, 3), 8)],
        l0_exception_dump_info=gedump.Om2L0TaskRawInfo(args=slots),
    )
    model.manager.add_om2_task_info(task)
    for _ in range(3):
        with pytest.raises(DeviceError):
            runtime.launch(lambda x: 1 / 0, task)
    first, *others = gedump.analyze(tmp_path).exceptions
    assert ([argument.arg_index for argument in first.arguments], first.tiling_size, len(others)) == (
        [1, 2],
        3,
        2,
    )


def test_threads_on_two_devices_do_not_mix(tmp_path):
    runtime, together = HostRuntime(), threading.Barrier(2, timeout=30)

    def work(device):
        runtime.set_device(device)
        model = Model(
            tmp_path, {"dump_list": [{}]}, "a", ModelDumpInfo(1, "net", device_id=device), runtime, device
        )
        together.wait()
        model.run(30)
        together.wait()

    with ThreadPoolExecutor(2) as threads:
        list(threads.map(work, (6, 7)))
    for device in (6, 7):
        values = [gedump.open(path).outputs[0].numpy()[1] for path in tmp_path.glob(f"*/{device}/net/1/*/*")]
        assert values == [device] * 30


def test_a_full_disk_is_a_clear_error_and_leaves_no_partial_file(tmp_path):
    model, limits = Model(tmp_path, {"dump_list": [{}]}), resource.getrlimit(resource.RLIMIT_FSIZE)
    handler = signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (20, limits[1]))
    try:
        with pytest.raises(gedump.GedumpError, match=r"Op\.a\..*File too large") as raised:
            model.run()
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)
    assert (raised.value.errno, model.files()) == (errno.EFBIG, [])


def test_an_exception_dump_that_cannot_be_written_says_so(tmp_path):
    model = Model(tmp_path, {"dump_scene": "aic_err_norm_dump"})
    (tmp_path / "extra-info").touch()
    with pytest.raises(DeviceError, match=r"its dump failed too: .*extra-info"):
        model.runtime.launch(lambda x, y: 1 / 0, model.tasks[0])


def test_the_demo_shows_a_hang_and_an_overflow_however_often_it_runs(cli, tmp_path):
    for _ in range(2):
        result = cli("demo", tmp_path)
        assert result.exit_code == 0
        assert "rank 5 (device 5), core 18, in MOE_GMM1_ACTIVATION" in result.stdout
        assert "Overflow recorded for norm/square" in result.stdout


def test_a_reader_with_the_vendors_demands_reads_what_is_written(tmp_path):
    square = Model(tmp_path, {"dump_mode": "all", "dump_list": [{}]}).run().files()[1]
    arrays = strict_reader.read(square)
    assert (arrays["input"][0].tolist(), arrays["output"][0].tolist()) == ([1, 3], [1, 9])


@pytest.mark.skipif(not MSACCUCMP, reason="needs the vendor's tool, named by MSACCUCMP")
def test_the_vendors_tool_reads_what_is_written(tmp_path):
    (root := tmp_path / "dumps").mkdir()
    record, operator = Model(root, {"dump_debug": "on"}, start=300).run().files()
    for command in ("convert", "overflow"):
        subprocess.run([MSACCUCMP, command, "-d", record.parent, "-out", tmp_path], check=True)
    assert np.load(next(tmp_path.rglob(f"{operator.name}.output.0.npy"))).tolist() == [1, np.inf]
    assert operator.name in next(tmp_path.rglob("overflow_summary*")).read_text()


def test_an_exception_file_lists_its_arguments_in_its_message(cli, tmp_path):
    cli("demo", tmp_path)
    path = next((tmp_path / "hang").rglob("exception_info.*"))
    lines = cli("show", path, "--json").json["dfx_message"].splitlines()
    assert lines[1].startswith("Argument 0 (input): 2048 bytes at 0x")
