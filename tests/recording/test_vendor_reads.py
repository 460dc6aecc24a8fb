"""The vendor's tool needs a library that only CANN has, so a reader with its demands stands in for it."""

import json
import os
import subprocess

import numpy as np
import pytest
from onnx import TensorProto, helper, save

import gedump
from synth import strict_reader
from synth.operators import dump_bytes

X = np.float32([[1, -2, 3, 4], [-1, 0, 1, 0]])
OUTPUTS = {
    "Split": [X[:, :2], X[:, 2:]],
    "Cast": [X[:, :2].astype(np.float16)],
    "ReduceSum": [np.float32(8)],
    "ArgMax": [np.int64([[0, 1, 0, 0]])],
}


@pytest.fixture(params=["output", "all"])
def captured(tmp_path, request):
    nodes = [
        helper.make_node("Split", ["x"], ["/left.0", 'the "right"'], "/block.0/Split", axis=1, num_outputs=2),
        helper.make_node("Cast", ["/left.0"], ["half"], to=TensorProto.FLOAT16),
        helper.make_node("ReduceSum", ['the "right"'], ["y"], "sum", keepdims=0),
        helper.make_node("ArgMax", ["x"], ["1"], "best"),
    ]
    x, y = (helper.make_tensor_value_info(name, TensorProto.FLOAT, None) for name in "xy")
    graph = helper.make_graph(nodes, "net", [x], [y])
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 19)], ir_version=9)
    save(model, tmp_path / "net.onnx")
    (root := tmp_path / "dumps").mkdir()
    config = {"dump": {"dump_path": str(root), "dump_mode": request.param, "dump_list": [{}]}}
    gedump.capture(tmp_path / "net.onnx", {"x": X}, config=gedump.DumpConfig.from_dict(config))
    return {path.name.partition(".")[0]: path for path in root.rglob("*.*") if path.is_file()}


def test_a_strict_reader_gets_the_values_of_a_capture(captured):
    assert captured.keys() == OUTPUTS.keys()
    for op_type, path in captured.items():
        for found, expected in zip(strict_reader.read(path)["output"], OUTPUTS[op_type], strict=True):
            np.testing.assert_array_equal(found, expected, strict=True)


@pytest.mark.parametrize(("names", "error"), [("m", json.JSONDecodeError), ('["m"]', AssertionError)])
def test_the_strict_reader_refuses_names_as_the_first_attribute(tmp_path, names, error):
    path = tmp_path / "Op.op.1.2.3"
    path.write_bytes(dump_bytes("op", outputs=[X], attributes=[("gedump.output_names", names)]))
    with pytest.raises(error):
        strict_reader.read(path)


@pytest.mark.skipif(not os.environ.get("MSACCUCMP"), reason="set MSACCUCMP to the vendor's tool")
def test_the_vendors_tool_gets_the_same_values(captured, tmp_path):
    folder = captured["Split"].parent
    subprocess.run([os.environ["MSACCUCMP"], "convert", "-d", folder, "-out", tmp_path], check=True)
    for op_type, path in captured.items():
        for index, expected in enumerate(OUTPUTS[op_type]):
            np.testing.assert_array_equal(np.load(tmp_path / f"{path.name}.output.{index}.npy"), expected)
