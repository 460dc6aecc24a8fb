import contextlib
import json
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import ml_dtypes
import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

import gedump
from gedump.recording.onnx.graph import OnnxModel

WEIGHT = np.arange(12, dtype=np.float32).reshape(4, 3) - 5
X = np.float32([[1, 2, 3, 4], [-1, 0, 1, 0]])


def save_model(path, nodes, weights=(), **options):
    graph = helper.make_graph(
        nodes,
        "graph",
        [helper.make_tensor_value_info("x", TensorProto.FLOAT, ["batch", 4])],
        [helper.make_tensor_value_info("y", TensorProto.FLOAT, None)],
        [numpy_helper.from_array(value, name) for name, value in dict(weights).items()],
    )
    onnx.save(
        helper.make_model(graph, opset_imports=[helper.make_opsetid("", 19)], ir_version=9), path, **options
    )
    return path


def network(path, **options):
    nodes = [
        helper.make_node("Exp", ["r"], ["y"], "out/exp"),
        helper.make_node("MatMul", ["x", "w"], ["m"], "dense.0"),
        helper.make_node("Relu", ["m"], ["r"]),
    ]
    return save_model(path, nodes, {"w": WEIGHT}, **options)


@pytest.fixture
def model(tmp_path):
    return network(tmp_path / "net.onnx")


def dumps(folder):
    opened = [gedump.open(path) for path in folder.rglob("*.*.*") if path.is_file()]
    return sorted(opened, key=lambda dump: dump.dump_time)


def config(folder, **settings):
    (folder / "out").mkdir(exist_ok=True)
    (folder / "acl.json").write_text(json.dumps({"dump": {"dump_path": str(folder / "out"), **settings}}))
    return folder / "acl.json"


def test_all_outputs_are_dumped_in_order_of_execution(model, tmp_path, cli):
    np.save(tmp_path / "x.npy", X)
    result = cli("capture", model, "--input", f"x={tmp_path / 'x.npy'}", "-o", tmp_path / "out")
    assert result.exit_code == 0
    found = dumps(tmp_path / "out")
    assert [dump.op_name for dump in found] == ["dense.0", "Relu_r", "out/exp"]
    np.testing.assert_array_equal(found[1].outputs[0].numpy(), (X @ WEIGHT).clip(0))
    assert not found[0].inputs


def test_external_weights_load_from_any_working_folder(tmp_path):
    model = network(tmp_path / "net.onnx", save_as_external_data=True, size_threshold=0, location="weights")
    gedump.capture(
        model, {"x": X}, config=config(tmp_path, dump_mode="all", dump_list=[{"layer": ["dense.0"]}])
    )
    (dump,) = dumps(tmp_path / "out")
    for tensor, expected in zip(dump.tensors, (X, WEIGHT, X @ WEIGHT), strict=True):
        np.testing.assert_array_equal(tensor.numpy(), expected)


def test_only_the_selected_tensors_are_kept(model, tmp_path, monkeypatch):
    kept, run = [], OnnxModel.run
    monkeypatch.setattr(OnnxModel, "run", lambda *arguments: kept.append(run(*arguments)) or kept[-1])
    span = {"model_name": "compiled", "opname_range": [{"begin": "Relu_r", "end": "out/exp"}]}
    result = gedump.capture(model, {"x": X}, config=config(tmp_path, dump_level="op", dump_list=[span]))
    assert list(kept[0]) == ["r", "y"]
    assert [dump.op_name for dump in dumps(tmp_path / "out")] == ["Relu_r", "out/exp"]
    assert result.notices == ["the model is called compiled, as in the config"]


def test_repeated_inputs_are_steps(model, tmp_path, cli):
    arguments = []
    for number in range(3):
        np.savez(path := tmp_path / f"{number}.npz", x=X[: number + 1] * number)
        arguments += ["--input", path]
    cli("capture", model, *arguments, "--config", config(tmp_path, dump_step="0|2", dump_list=[{}]))
    steps = sorted(tmp_path.glob("out/*/0/net/1/*"))
    assert [folder.name for folder in steps] == ["0", "2"]
    np.testing.assert_array_equal(dumps(steps[1])[0].outputs[0].numpy(), 2 * X @ WEIGHT)


def test_statistics_and_overflow_modes_find_the_same_operator(model, tmp_path):
    for name, settings in {"a": {"dump_data": "stats", "dump_list": [{}]}, "b": {"dump_debug": "on"}}.items():
        (tmp_path / name).mkdir()
        result = gedump.capture(model, {"x": X * 9}, config=config(tmp_path / name, **settings))
        assert len(result.files) == (3 if name == "a" else 2)
        # A statistics file has only the escaped name in its file name.
        assert gedump.analyze(result.folder).verdict.op_name == ("out_exp" if name == "a" else "out/exp")


def test_the_model_name_names_the_folder(model, tmp_path, cli):
    cli("capture", model, "-o", tmp_path / "out", "--shape", "x=5,4", "--model-name", "other")
    assert [path.name for path in tmp_path.glob("out/*/0/*")] == ["other"]


def test_random_inputs_follow_the_seed(model, tmp_path, cli):
    for name, *options in (("a", "x=5,4"), ("b", "batch=5"), ("c", "x=5x4", "--seed", 1)):
        assert cli("capture", model, "-o", tmp_path / name, "--steps", 2, "--shape", *options).exit_code == 0
    assert [gedump.compare(tmp_path / "a", tmp_path / name).exit_status for name in "bc"] == [0, 1]


def test_two_captures_never_share_a_run_folder(model, tmp_path):
    started = threading.Barrier(4)

    def capture(fails):
        def progress(done, total):
            if done == 1:
                started.wait(30)
            if done == total and fails:
                raise ZeroDivisionError

        with contextlib.suppress(ZeroDivisionError):
            return gedump.capture(model, {"x": X}, output=tmp_path / "out", progress=progress)

    with ThreadPoolExecutor(4) as threads:
        results = list(filter(None, threads.map(capture, [False, False, False, True])))
    assert sorted(result.folder for result in results) == sorted(map(str, (tmp_path / "out").iterdir()))
    assert [gedump.load(result.folder).files for result in results] == [3] * 3


def test_sigterm_removes_the_unfinished_run(model, tmp_path):
    options = ["-o", tmp_path / "out", "--shape", "x=5,4", "--steps", "1000000"]
    with subprocess.Popen([sys.executable, "-m", "gedump", "capture", model, *options]) as process:
        while process.poll() is None and not list(tmp_path.glob("out/*/0/*/1/3")):
            time.sleep(0.01)
        process.terminate()
    assert (process.returncode, list((tmp_path / "out").iterdir())) == (143, [])


@pytest.mark.parametrize(
    ("inputs", "cause"),
    [
        ({}, "x is missing"),
        ({"z": X}, "no input z"),
        ({"x": X.T}, r"shape \[4, 2\]"),
        ({"x": X.astype(np.float64) * 1e300}, "do not fit float32"),
    ],
)
def test_a_bad_input_is_told_what_the_model_expects(model, tmp_path, inputs, cause):
    with pytest.raises(gedump.GedumpError, match=cause + r".*expects: x float32\[batch, 4\]"):
        gedump.capture(model, inputs, output=tmp_path / "out")
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("form", [np.float64, np.asfortranarray, lambda array: array.astype(">f4")])
def test_inputs_as_people_save_them_give_the_same_dump(model, tmp_path, form):
    gedump.capture(model, {"x": form(X)}, output=tmp_path / "out")
    np.testing.assert_array_equal(dumps(tmp_path / "out")[0].outputs[0].numpy(), X @ WEIGHT)


def test_values_that_are_no_tensors_are_skipped_and_narrow_floats_are_kept(tmp_path):
    nodes = [
        helper.make_node("SequenceConstruct", ["x", "x"], ["list"], "list"),
        helper.make_node("Cast", ["x"], ["text"], "text", to=TensorProto.STRING),
        helper.make_node("Cast", ["x"], ["brain"], "brain", to=TensorProto.BFLOAT16),
        helper.make_node("Clip", ["x", "", "top"], ["clipped"], "clip"),
        helper.make_node("ConcatFromSequence", ["list"], ["y"], "concat", axis=0),
    ]
    model = save_model(tmp_path / "net.onnx", nodes, {"top": np.array(2, np.float32)})
    result = gedump.capture(model, {"x": X}, config=config(tmp_path, dump_mode="all", dump_list=[{}]))
    assert [notice.split()[0] for notice in result.notices] == ["list", "text"]
    found = {dump.op_name: dump for dump in dumps(tmp_path / "out")}
    np.testing.assert_array_equal(found["brain"].outputs[0].numpy(), X.astype(ml_dtypes.bfloat16))
    assert found["clip"].inputs[2].numpy() == 2
    assert (
        gedump.analyze(result.folder).exit_status
        == gedump.compare(result.folder, result.folder).exit_status
        == 0
    )


def test_a_failure_leaves_no_part_of_a_run(tmp_path):
    nodes = [helper.make_node("Reshape", ["x", "shape"], ["y"], "reshape")]
    model = save_model(tmp_path / "net.onnx", nodes, {"shape": np.int64([8])})
    with pytest.raises(gedump.GedumpError, match=r"failed on these inputs.*reshape"):
        gedump.capture(model, [{"x": X}, {"x": X[:1]}], output=tmp_path / "out")
    assert not list((tmp_path / "out").iterdir())


def test_a_config_or_file_that_cannot_work_says_why(model, tmp_path, cli):
    typo = config(tmp_path, dump_list=[{"layer": ["dense_0"]}])
    result = cli("capture", model, "--shape", "batch=1", "--config", typo)
    assert (result.exit_code, "no node dense_0" in result.stderr) == (2, True)
    result = cli("capture", typo, "-o", tmp_path)
    assert (result.exit_code, "not an ONNX model" in result.stderr) == (2, True)


def test_without_the_extra_the_message_says_how_to_install_it(model, tmp_path):
    program = "import sys; sys.modules['onnxruntime'] = None; from gedump.cli import main; main()"
    result = subprocess.run(
        [sys.executable, "-c", program, "capture", model, "-o", tmp_path], capture_output=True
    )
    assert (result.returncode, b"pip install onnx onnxruntime" in result.stderr) == (2, True)


def test_external_weights_load_from_a_hubs_cache_of_links(tmp_path):
    (blobs := tmp_path / "blobs").mkdir()
    (links := tmp_path / "snapshot").mkdir()
    network(blobs / "net.onnx", save_as_external_data=True, size_threshold=0, location="weights")
    for name, blob in ("net.onnx", "1f"), ("weights", "2e"):
        (links / name).symlink_to((blobs / name).rename(blobs / blob))
    assert len(gedump.capture(links / "net.onnx", {"x": X}, output=tmp_path / "out").files) == 3


def test_a_weights_name_that_is_no_path_is_refused(tmp_path, cli):
    path = network(tmp_path / "net.onnx", save_as_external_data=True, size_threshold=0, location="weights")
    path.write_bytes(path.read_bytes().replace(b"weights", b"wei\0hts"))
    result = cli("capture", path, "--shape", "batch=1", "-o", tmp_path / "out")
    assert (result.exit_code, "cannot load the model" in result.stderr) == (2, True)


def test_a_remote_dump_path_lies_below_the_working_folder(model, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    result = gedump.capture(
        model, {"x": X}, config=config(tmp_path, dump_path="10.0.0.1:/far", dump_list=[{}])
    )
    assert (len(result.files), result.folder.split("/")[0]) == (3, "far")


def test_an_absurd_shape_is_refused(model, tmp_path, cli):
    result = cli("capture", model, "--shape", f"batch={10**20}", "-o", tmp_path / "out")
    assert (result.exit_code, "cannot have the shape" in result.stderr) == (2, True)
