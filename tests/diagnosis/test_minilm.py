"""all-MiniLM-L6-v2, a real model with an attention mask."""

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

import gedump
from synth.minilm import INPUTS, download

pytestmark = pytest.mark.model


def captured(model, folder, mode="output"):
    if isinstance(model, onnx.ModelProto):
        onnx.save(model, folder / "model.onnx")
        model = folder / "model.onnx"
    settings = {"dump_path": str(folder), "dump_mode": mode, "dump_list": [{}]}
    return gedump.capture(model, INPUTS, config=gedump.DumpConfig.from_dict({"dump": settings})).folder


@pytest.fixture(scope="module")
def float32(tmp_path_factory):
    return captured(download("model"), tmp_path_factory.mktemp("float32"))


def with_weight(node_name, change):
    model = onnx.load(download("model"))
    inputs = next(node.input for node in model.graph.node if node.name == node_name)
    weight = next(item for item in model.graph.initializer if item.name in inputs)
    weight.CopyFrom(numpy_helper.from_array(change(numpy_helper.to_array(weight)), weight.name))
    return model


def test_float32_is_clean(float32):
    findings = gedump.analyze(float32)
    assert (findings.exit_status, findings.numerics, findings.operators) == (0, [], 637)


@pytest.mark.parametrize("mode", ["output", "all"])
def test_the_infinite_scores_of_float16_are_benign_and_no_divergence(float32, tmp_path, mode):
    from onnxruntime.transformers.float16 import convert_float_to_float16

    run = captured(
        convert_float_to_float16(onnx.load(download("model")), max_finite_val=65504), tmp_path, mode
    )
    findings = gedump.analyze(run)
    infinite = [item for item in findings.numerics if item.kind == "inf"]
    assert findings.exit_status == 0
    assert [(item.op_type, item.benign) for item in infinite] == [("Add", True)] * 2
    assert gedump.compare(run, float32).exit_status == 0


@pytest.mark.parametrize("mode", ["output", "all"])
@pytest.mark.parametrize(
    "node", ["/encoder/layer.3/intermediate/dense/MatMul", "/encoder/layer.0/attention/self/query/MatMul"]
)
def test_a_huge_weight_is_traced_to_its_operator(float32, tmp_path, node, mode):
    run = captured(
        with_weight(node, lambda weight: weight / np.abs(weight).max() * np.float32(3e38)), tmp_path, mode
    )
    assert [item.op_name for item in gedump.analyze(run).numerics if not item.benign][:1] == [node]
    assert gedump.compare(run, float32).first_divergence.op_name == node


def test_one_origin_stands_for_119_operators_that_are_not_finite(tmp_path):
    node = "/encoder/layer.3/intermediate/dense/MatMul"
    run = captured(
        with_weight(node, lambda weight: weight / np.abs(weight).max() * np.float32(3e38)), tmp_path
    )
    assert [(item.op_name, item.spread) for item in gedump.analyze(run).numerics] == [(node, 118)]


def test_a_wrong_scale_is_found(float32, tmp_path):
    node = "/encoder/layer.4/attention/output/dense/MatMul"
    run = captured(with_weight(node, lambda weight: weight * np.float32(1.2)), tmp_path)
    assert gedump.compare(run, float32).first_divergence.op_name == node


def test_the_quantized_model_differs_from_the_first_embedding(float32, tmp_path):
    result = gedump.compare(captured(download("model_quantized"), tmp_path), float32)
    first = result.first_divergence
    assert (first.op_name, round(first.cosine_similarity, 3)) == (
        "/embeddings/word_embeddings/Gather_output_0_DequantizeLinear",
        0.998,
    )
    quantized = [item for item in result.unmatched if item.kind == "dtype"]
    assert [(item.op_type, item.reason) for item in quantized] == [("Gather", "UINT8 against FLOAT")] * 3
    # Of its 772 nodes, 601 have a name that the float32 graph has, and 39 more an output's name.
    assert len({item.op_name for item in (*result.tensors, *quantized)}) == 640
