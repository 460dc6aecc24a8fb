"""Where bad values begin, and whether they do harm."""

import numpy as np
import pytest

import gedump
from synth.operators import EPOCH, Stored, fractal_nz, step
from synth.values import INF, NAN, masked, summary, values


def at(address, array):
    return Stored(array, address=address)


def chain(folder, outputs, with_inputs):
    """Each operator reads its predecessor's output."""
    previous = at(0x1000, values())
    for index, (name, array) in enumerate(outputs.items()):
        output = at(0x2000 + 0x1000 * (index % 2), array)
        folder.op(name, output, inputs=[previous] if with_inputs else [])
        previous = output


both_ways = pytest.mark.parametrize("with_inputs", [True, False], ids=["by_address", "by_order"])


@both_ways
def test_only_the_origin_is_reported_with_its_spread(cli, tmp_path, with_inputs):
    chain(
        step(tmp_path), {"a": values(), "b/1": values(INF), "c": values(NAN), "d": values(NAN)}, with_inputs
    )
    (finding,) = gedump.analyze(tmp_path).numerics
    assert (finding.op_name, finding.kind, finding.spread, finding.last_affected) == ("b/1", "inf", 2, "d")
    assert finding.linked_by == ("address" if with_inputs else "order")
    assert ("order" in cli("analyze", tmp_path).stdout) != with_inputs


def test_the_origin_that_reaches_the_end_leads_one_that_died_out(tmp_path):
    chain(step(tmp_path), {"square": values(INF), "divide": values(), "log": values(NAN)}, True)
    assert summary(tmp_path) == (1, [("log", "nan", False), ("square", "inf", False)])


@both_ways
@pytest.mark.parametrize("scores", [masked(-INF), values(-INF, -INF)], ids=["mask", "scattered"])
def test_absorbed_negative_infinity_is_benign_unless_nothing_follows(tmp_path, with_inputs, scores):
    chain(step(tmp_path / "whole"), {"mask": masked(-65504), "add": scores, "softmax": values()}, with_inputs)
    assert summary(tmp_path / "whole") == (0, [("add", "inf", True)])
    chain(step(tmp_path / "ends"), {"add": scores}, with_inputs)
    assert summary(tmp_path / "ends") == (1, [("add", "inf", False)])


@both_ways
def test_a_fault_after_a_mask_is_the_verdict(tmp_path, with_inputs):
    chain(step(tmp_path), {"add": masked(-INF), "softmax": values(NAN), "next": values(NAN)}, with_inputs)
    assert summary(tmp_path) == (1, [("softmax", "nan", False), ("add", "inf", True)])


@both_ways
def test_scattered_negative_infinity_that_turns_to_nan_is_the_verdict(tmp_path, with_inputs):
    chain(step(tmp_path), {"log": values(-INF), "mul": values(NAN), "next": values(NAN)}, with_inputs)
    assert summary(tmp_path) == (1, [("log", "inf", False)])


def test_an_operator_that_reads_no_values_absorbs_nothing(tmp_path):
    folder = step(tmp_path)
    folder.op("log", values(-INF))
    folder.op("shape", np.int64([8, 32]), op_type="Shape")
    assert summary(tmp_path) == (1, [("log", "inf", False)])


CAUSAL = np.triu(np.full((24, 24), -65504, np.float16), 1)


@pytest.mark.parametrize(
    ("output", "is_fault"),
    [
        (values(65504), True),
        (values(-65504, -65504), True),
        (np.full((4, 4), -65504, np.float16), True),
        (values(65504, dtype="float32"), False),
        (masked(-65504), False),
        (CAUSAL, False),
        (fractal_nz(CAUSAL), False),
        (np.float16([[0] * 7 + [-65504]]), False),
    ],
)
def test_float16_at_its_limit_is_saturation_unless_it_is_a_mask(tmp_path, output, is_fault):
    step(tmp_path).op("x", output)
    assert summary(tmp_path) == ((1, [("x", "saturation", False)]) if is_fault else (0, []))


def test_constants_at_the_limit_are_no_saturation(tmp_path):
    folder = step(tmp_path)
    folder.op("floor", np.float16(-65504), op_type="Constant")
    folder.op("clip", values(), inputs=[values(), np.float16(-65504), np.float16(65504)])
    assert summary(tmp_path) == (0, [])


def test_a_bad_first_input_comes_from_outside(cli, tmp_path):
    folder, bad = step(tmp_path), at(0x100, values(NAN))
    folder.op("first", at(0x200, values(NAN)), inputs=[bad])
    folder.op("second", at(0x300, values(NAN)), inputs=[bad])
    (finding,) = gedump.analyze(tmp_path).numerics
    assert (finding.source, finding.spread) == ("outside", 1)
    assert "Culprit  unknown" in cli("analyze", tmp_path).stdout


def test_an_operator_that_works_in_place_is_still_blamed(tmp_path):
    folder = step(tmp_path)
    folder.op("make", at(0x100, values()))
    folder.op("sqrt_", at(0x100, values(NAN)), inputs=[at(0x100, values(NAN))])
    verdict = gedump.analyze(tmp_path).verdict
    assert (verdict.op_name, verdict.source) == ("sqrt_", "operator")


def test_the_earliest_origin_leads_despite_clock_skew_and_repeats_fold(tmp_path):
    for device in range(4):
        for number in (3, 4):
            folder = step(tmp_path, device, number, time=EPOCH + (5 * 10**6 if device == 2 else 0))
            chain(folder, {"matmul": values(INF) if device == 2 else values(), "reduce": values(INF)}, False)
    first, second = gedump.analyze(tmp_path).numerics
    assert (first.op_name, first.device, first.step, first.steps) == ("matmul", 2, 3, [3, 4])
    assert (second.op_name, second.devices, second.repeats) == ("reduce", [0, 1, 3], 5)


def test_a_bystander_does_not_absorb_negative_infinity(tmp_path):
    chain(step(tmp_path / "same"), {"log": values(-INF), "other": values(), "mul": values(NAN)}, False)
    assert summary(tmp_path / "same") == (1, [("log", "inf", False)])
    chain(step(tmp_path / "more"), {"log": values(-INF), "other": values(), "mul": values(NAN, NAN)}, False)
    verdict = gedump.analyze(tmp_path / "more").verdict
    assert verdict.op_name == "mul"
    assert any("the -Inf of log may be the cause" in line for line in verdict.evidence)


def test_a_softmax_does_absorb_negative_infinity(tmp_path):
    folder = step(tmp_path)
    folder.op("add", values(-INF))
    folder.op("softmax", values(), op_type="SoftmaxV2")
    folder.op("div", values(NAN))
    assert summary(tmp_path) == (1, [("div", "nan", False), ("add", "inf", True)])


@both_ways
def test_a_mask_excuses_its_transpose_but_not_scattered_saturation(tmp_path, with_inputs):
    chain(step(tmp_path / "a"), {"mask": masked(-65504), "next": masked(-65504).T.copy()}, with_inputs)
    assert summary(tmp_path / "a") == (0, [])
    for name, scattered in ("b", values(-65504)), ("c", values(-65504, -INF)):
        chain(
            step(tmp_path / name), {"mask": masked(-65504), "next": scattered, "end": values()}, with_inputs
        )
        assert summary(tmp_path / name) == (1, [("next", "saturation", False)])


def typed_chain(folder, rows, with_inputs):
    previous = at(0x1000, values())
    for index, (op_type, array) in enumerate(rows):
        output = at(0x2000 + 0x1000 * index, array)
        folder.op(f"{op_type}{index}", output, inputs=[previous] if with_inputs else [], op_type=op_type)
        previous = output


@both_ways
@pytest.mark.parametrize(
    ("rows", "verdict"),
    [
        ([("Pow", values(INF)), ("Mul", values(INF)), ("Tanh", values())], None),
        ([("Pow", values(65504)), ("Mul", values()), ("Tanh", values())], None),
        ([("Pow", values(INF)), ("Tanh", values()), ("MatMul", values(NAN))], "MatMul2"),
        ([("Square", values(INF)), ("ReduceMean", values(INF)), ("Rsqrt", values())], "Square0"),
        ([("MatMul", values(INF)), ("Clip", values(64504))], "MatMul0"),
        ([("MatMul", masked(-INF)), ("Softmax", values())], "MatMul0"),
        ([("Log", values(-INF)), ("Cast", values().astype(np.int64)), ("Div", values(NAN))], "Div2"),
        ([("Cast", np.float16(65504)), ("Min", values())], None),
    ],
)
def test_what_absorbs_an_overflow_decides_whether_it_did_harm(tmp_path, with_inputs, rows, verdict):
    typed_chain(step(tmp_path), rows, with_inputs)
    found = gedump.analyze(tmp_path).verdict
    assert (found and found.op_name) == verdict


def test_by_order_a_clean_product_is_another_branch(tmp_path):
    rows = [("MatMul", values(NAN)), ("MatMul", values()), ("MatMul", values()), ("BatchMatMul", values(NAN))]
    typed_chain(step(tmp_path), rows, False)
    assert summary(tmp_path) == (1, [("MatMul0", "nan", False)])


def test_a_bad_weight_is_named_with_its_place(cli, tmp_path):
    weight, folder = values(), step(tmp_path)
    weight[:, [3, 9]] = NAN
    folder.op("proj", at(3, values(NAN)), inputs=[at(1, values()), at(2, weight)], op_type="MatMul")
    text = cli("analyze", tmp_path, "--html", tmp_path / "page.html").stdout
    assert text.startswith("NaN in a weight of proj")
    assert "channels 3, 9, in every row" in text
    assert (tmp_path / "page.html").read_text().count('class="hit"') == 16


def test_a_lasting_fault_leads_one_that_the_job_recovered_from(tmp_path):
    for number in range(5):
        outputs = {
            "loss": values(NAN) if number > 2 else values(),
            "grad": values(*[INF][: number not in (1, 2)]),
        }
        chain(step(tmp_path, 0, number), outputs, True)
    lasting, recovered = gedump.analyze(tmp_path).numerics
    assert (lasting.op_name, lasting.steps, recovered.op_name) == ("loss", [3, 4], "grad")


@pytest.mark.parametrize(("with_inputs", "culprit"), [(True, "Div6"), (False, "Sqrt0")])
def test_only_known_inputs_show_that_a_later_nan_is_a_second_origin(tmp_path, with_inputs, culprit):
    rows = [("Sqrt", values(NAN)), *[("MatMul", values())] * 5, ("Div", values(NAN))]
    typed_chain(step(tmp_path), rows, with_inputs)
    told = gedump.analyze(tmp_path).conclusion
    assert (told.op_name, told.certainty) == (culprit, "shown" if with_inputs else "inferred")
    assert with_inputs or any("Div6" in item.text and "second origin" in item.text for item in told.evidence)


def test_saturation_lives_on_in_a_residual_sum(tmp_path):
    folder = step(tmp_path)
    folder.op("proj", values(65504), op_type="MatMul")
    for block in range(3):
        folder.op(f"sum{block}", values(65472), op_type="Add")
        for index in range(3):
            folder.op(f"branch{block}.{index}", values(), op_type="MatMul")
    folder.op("later", values(65504), op_type="Add")
    assert gedump.analyze(tmp_path).verdict.op_name == "proj"


def test_the_logarithm_of_zero_on_another_branch_does_not_end_an_overflow(tmp_path):
    folder, distances = step(tmp_path), np.array([-INF, 0, -INF, 1], "float32")
    folder.op("value", values(-INF), op_type="MatMul")
    folder.op("log", distances, op_type="Log")
    folder.op("bucket", np.arange(4), op_type="Cast")
    folder.op("context", values(NAN), op_type="BatchMatMul")
    assert gedump.analyze(tmp_path).verdict.op_name == "value"


def test_a_nan_in_half_of_a_tensor_is_no_new_origin(tmp_path):
    """RoPE negates a view, and views are not dumped."""
    folder, half = step(tmp_path), values(NAN).reshape(2, -1)[0] * NAN
    for name, array in ("MatMul", values(NAN)), ("Neg", half), ("Concat", values(NAN)):
        folder.op(name, array, op_type=name)
    assert gedump.analyze(tmp_path).verdict.op_name == "MatMul"


def test_a_nan_row_that_waits_for_a_later_reader_is_no_new_origin(tmp_path):
    folder, normed, key = step(tmp_path), values(), values()
    normed[3] = key[3] = NAN
    folder.op("encoder", values(-INF), op_type="MatMul")
    folder.op("norm", normed, op_type="LayerNorm")
    for index in range(7):
        folder.op(f"decoder{index}", values(), op_type="MatMul")
    folder.op("key", key, op_type="MatMul")
    assert gedump.analyze(tmp_path).verdict.op_name == "encoder"


def test_the_verdict_names_a_host_only_if_there_are_several(cli, tmp_path):
    step(tmp_path / "broken").op("log", values(NAN))
    alone = gedump.html_page(gedump.analyze(tmp_path / "broken")) + cli("analyze", tmp_path / "broken").stdout
    assert "host broken" not in alone
    step(tmp_path / "sound").op("log", values())
    assert "host broken" in cli("analyze", tmp_path).stdout


@pytest.mark.parametrize(
    "op_type", ["Div", "RealDiv", "Reciprocal", "Inv", "Rsqrt", "aclnnReciprocal", "Pow"]
)
@both_ways
def test_dividing_by_an_overflow_is_never_benign(tmp_path, op_type, with_inputs):
    typed_chain(
        step(tmp_path), [("Square", values(INF)), (op_type, values(0)), ("Mul", values(0))], with_inputs
    )
    assert summary(tmp_path) == (1, [("Square0", "inf", False)])
