import re

import ml_dtypes
import numpy as np
import pytest

import gedump
from synth.modules import call, tensor, write_step
from synth.operators import Stored, step

BASE = np.random.default_rng(0).normal(size=(64, 64)).astype(np.float32)
BF16 = ml_dtypes.bfloat16


def compare(root, mine, golden=None, types=None, **options):
    for side, arrays in ("mine", mine), ("golden", golden or [BASE] * len(mine)):
        folder = step(root / side)
        for index, array in enumerate(arrays):
            folder.op(f"op{index}", array, op_type=types[index] if types else "Op")
    return gedump.compare(root / "mine", root / "golden", **options)


def noisy(size):
    random = np.random.default_rng(round(size * 1e9))
    return (BASE + size * random.normal(size=BASE.shape)).astype(np.float32)


@pytest.mark.parametrize(
    ("wrong", "pattern"),
    [
        (BASE * np.float32(1.02), "times 1.02"),
        (BASE + np.float32(0.05), "plus 0.05"),
        (BASE.T.copy(), "transposed"),
        (BASE[::-1].copy(), "another order"),
        (np.vstack([BASE[:-1], 0 * BASE[-1:]]), "zeros"),
    ],
)
def test_the_culprit_is_where_the_error_jumps_and_not_where_it_is_magnified(tmp_path, wrong, pattern):
    first = compare(tmp_path, [noisy(1e-5), noisy(3e-5), wrong, noisy(0.5)]).first_divergence
    assert (first.op_name, first.cause, pattern in first.pattern) == ("op2", "jump", True)


def test_limits_that_are_given_decide_alone(tmp_path):
    assert (
        compare(tmp_path, [BASE, noisy(0.02), noisy(0.5)], max_distance=0.1).first_divergence.op_name == "op2"
    )


def graph(root, operators):
    """Each operator is a name that is also its type, the names that it reads, and its output in each run."""
    addresses = {name: 4096 * at for at, (name, *_) in enumerate(operators, 1)}
    for at, side in enumerate(("mine", "golden")):
        folder, made = step(root / side), {}
        for name, inputs, *outputs in operators:
            made[name] = Stored(outputs[at], address=addresses[name])
            folder.op(
                name, made[name], inputs=[made[item] for item in inputs.split()], op_type=name.rstrip("12")
            )
    return gedump.compare(root / "mine", root / "golden")


def culprit(result):
    return result.first_divergence and result.first_divergence.op_name


@pytest.mark.parametrize(("growth", "cause"), [(1.3, "drift"), (1.15, None)])
def test_error_that_only_adds_up_counts_if_it_reaches_the_output(tmp_path, growth, cause):
    first = compare(
        tmp_path, [noisy(0.004 * growth**layer).astype(BF16) for layer in range(16)]
    ).first_divergence
    assert (first and first.cause) == cause


@pytest.mark.parametrize("dtype", [np.uint8, np.int8, BF16, ml_dtypes.float8_e4m3fn])
def test_an_identical_tensor_excuses_nothing_whatever_its_dtype(tmp_path, dtype):
    image, wrong = abs(20 * BASE).astype(dtype), noisy(0.04)
    assert culprit(compare(tmp_path / "outputs", [image, wrong], [image, BASE])) == "op1"
    assert culprit(graph(tmp_path, [("Data", "", image, image), ("Mul", "Data", wrong, BASE)])) == "Mul"


def test_an_error_on_another_branch_excuses_nothing(tmp_path):
    result = graph(
        tmp_path,
        [
            ("Data", "", BASE, BASE),
            ("Norm", "Data", noisy(0.01).astype(BF16), BASE.astype(BF16)),
            ("MatMul1", "Norm", noisy(0.02), BASE),
            ("MatMul2", "Data", noisy(0.02), BASE),
        ],
    )
    assert (culprit(result), result.first_divergence.inputs_agreed) == ("MatMul2", True)


@pytest.mark.parametrize("op_type", ["MatMul", "Mul", "RmsNorm", "Custom"])
@pytest.mark.parametrize(("factor", "is_wrong"), [(1.01, True), (0.99, True), (1.001, False)])
def test_from_equal_inputs_one_percent_is_more_than_the_rounding_of_bfloat16(
    tmp_path, op_type, factor, is_wrong
):
    x, scaled = BASE.astype(BF16), (BASE * factor).astype(BF16)
    assert graph(tmp_path, [("Data", "", x, x), (op_type, "Data", scaled, x)]).exit_status == is_wrong


def test_a_small_factor_shows_in_noise_that_is_as_large(tmp_path):
    errors = [noisy(0.01), noisy(0.02), noisy(0.021) * 1.02]
    assert (
        culprit(compare(tmp_path, [item.astype(BF16) for item in errors], [BASE.astype(BF16)] * 3)) == "op2"
    )


def test_one_huge_value_that_rounds_the_other_way_is_no_factor(tmp_path):
    mine, golden = BASE.astype(BF16), BASE.astype(BF16)
    mine[0, 0], golden[0, 0] = 1040, 1024
    assert compare(tmp_path, [BASE, mine], [BASE, golden]).exit_status == 0


@pytest.mark.parametrize(("op_type", "is_wrong"), [("Sub", False), ("Mul", True)])
def test_a_difference_keeps_the_absolute_error_and_a_product_the_relative_one(tmp_path, op_type, is_wrong):
    x = noisy(0.005) + 1000
    assert (
        graph(tmp_path, [("Data", "", x, BASE + 1000), (op_type, "Data", x - 1000, BASE)]).exit_status
        == is_wrong
    )


def test_a_block_keeps_its_absolute_error_where_values_cancel(tmp_path):
    golden = np.tile(BASE, (64, 1))
    mine = golden + np.float32(1e-3) * golden[::-1]
    mine[:16] += 1
    chain = [("Data", "", mine + 100, golden + 100), ("Gelu", "Data", mine, golden)]
    assert culprit(graph(tmp_path, [("Add", "", noisy(0.01).astype(BF16), BASE), *chain])) is None


SCALED = [("Data", "", BASE, BASE), ("Mul", "Data", 8 * BASE, BASE)]


def test_a_difference_that_ends_is_a_note_and_hides_no_later_fault(tmp_path):
    ended = [*SCALED, ("Softmax", "Mul", noisy(1e-7), BASE)]
    result = graph(tmp_path / "sound", ended)
    assert (result.exit_status, any(tensor.diverges for tensor in result.tensors)) == (0, False)
    assert "output 0 of Mul differs by 7, but that does not reach the outputs" in result.notes
    assert culprit(graph(tmp_path, [*ended, ("MatMul", "Softmax", noisy(0.04), BASE)])) == "MatMul"


@pytest.mark.parametrize(
    "rest",
    [
        [("Add", "Mul", noisy(0.01).astype(BF16), BASE)],
        [("ReduceMean", "Mul", np.float32([1.00002]), np.float32([1]))],
        [("Relu", "Data", BASE, BASE)],
        [("Softmax", "Mul", BASE, BASE), ("Relu", "Mul", 8 * BASE, BASE)],
    ],
    ids=["only diluted", "one number", "another output of the model", "a second reader"],
)
def test_a_difference_has_not_ended_just_because_the_last_output_agrees(tmp_path, rest):
    assert culprit(graph(tmp_path, SCALED + rest)) == "Mul"


@pytest.mark.parametrize("bad_side", [0, 1])
@pytest.mark.parametrize("has_inputs", [False, True])
@pytest.mark.parametrize(
    ("between", "last", "status"),
    [
        ("Slice", "Tanh", 0),
        ("Div", "Tanh", 0),
        ("Mul", "Clip", 0),
        ("Mul", "Reciprocal", 1),
        ("MatMul", "Tanh", 1),
    ],
)
def test_an_infinity_is_as_harmless_as_analyze_says(tmp_path, between, last, status, has_inputs, bad_side):
    huge = [BASE.copy(), BASE.copy()]
    huge[bad_side][0, 0] = np.inf
    chain = [
        ("Pow", "", *huge),
        (between, "Pow" * has_inputs, *huge),
        (last, between * has_inputs, BASE, BASE),
    ]
    compared = graph(tmp_path, [("Data", "", BASE, BASE), *chain])
    analyzed = gedump.analyze(tmp_path / ("mine", "golden")[bad_side])
    assert (compared.exit_status, analyzed.exit_status) == (status, status)


def test_a_mask_that_one_run_lacks_is_not_harmless(tmp_path):
    masked = np.where(np.tri(64), BASE, -np.inf).astype(np.float32)
    assert culprit(compare(tmp_path, [BASE, masked, noisy(1)], types=["MatMul", "Add", "Softmax"])) == "op1"


def test_the_first_tensor_that_is_not_bit_identical_is_named(tmp_path):
    chain = [
        ("Data", "", BASE, BASE),
        ("ScatterAdd", "Data", noisy(1e-7), BASE),
        ("Relu", "ScatterAdd", noisy(1e-6), BASE),
    ]
    (note,) = graph(tmp_path, chain).notes
    assert "not bit-identical is output 0 of ScatterAdd; its inputs are identical" in note
    assert compare(tmp_path / "equal", [BASE, BASE]).notes == []


def test_the_furthest_tensor_is_listed_though_it_is_past_the_limit(tmp_path, cli):
    compare(tmp_path, [noisy(size).astype(BF16) for size in (0.01, 0.04, 0.15, 0.02)])
    lines = cli("compare", tmp_path / "mine", tmp_path / "golden").stdout.splitlines()
    assert (lines[0], lines[2].split()[0], lines[3].split()[0]) == (
        "No divergence in 4 tensors",
        "Furthest",
        "op2",
    )


def steps(root, side, values):
    for number, value in values.items():
        write_step(
            root / side, {"Module.up.Linear.forward.0": call(tensor(1.0), tensor(value))}, number=number
        )


@pytest.mark.parametrize("last", [2, 5])
def test_a_resumed_run_pairs_with_the_steps_that_it_repeats(tmp_path, cli, last):
    steps(tmp_path, "golden", {number: 10.0 + number for number in range(7)})
    steps(tmp_path, "mine", {number: 13.0 + number for number in range(last + 1)})
    sides = tmp_path / "mine", tmp_path / "golden"
    assert [cli("compare", *sides, "--step-offset", offset).exit_code for offset in (3, 2, 0, 99)] == [
        0,
        1,
        1,
        2,
    ]
    assert gedump.compare(*sides[::-1], step_offset=-3).exit_status == 0
    assert {item.step for item in gedump.compare(*sides, step_offset=3, step=1).tensors} == {1}


@pytest.mark.parametrize(("kept", "told"), [([0, 1, 2], []), ([2], ["(0-1)"]), ([0, 2, 9], ["(1)"])])
def test_steps_that_were_not_kept_may_hold_the_first_difference(tmp_path, kept, told):
    steps(tmp_path, "golden", dict.fromkeys(range(10), 2.0))
    steps(tmp_path, "mine", dict.fromkeys(kept, 2.0) | {kept[-1]: 3.0})
    notes = gedump.compare(tmp_path / "mine", tmp_path / "golden").notes
    assert re.findall(r"earlier steps (\(.*?\))", "".join(notes)) == told


def test_calls_that_repeat_in_every_layer_are_aligned(tmp_path):
    for side, sizes in ("mine", [1, 2, 1, 3]), ("golden", [1, 2, 3]):
        outputs = (tensor(float(size), shape=[size]) for size in sizes * 1500)
        write_step(
            tmp_path / side,
            {f"Torch.add.{at}.forward": {"output": [item]} for at, item in enumerate(outputs)},
        )
    result = gedump.compare(tmp_path / "mine", tmp_path / "golden")
    assert (result.exit_status, len(result.tensors) > 4400) == (0, True)


def test_one_wrong_row_one_wrong_token_and_wrong_choices_are_found():
    random = np.random.default_rng(1)
    golden = random.normal(size=(4096, 64)).astype(np.float32)
    mine = golden.copy()
    mine[1234] *= -1
    assert gedump.compare(mine, golden).first_divergence.spots.summary == "row 1234"
    tokens = np.arange(50_000, 50_064)
    assert gedump.compare(tokens + (tokens == 50_020), tokens).first_divergence.spots.summary == "position 20"
    logits = random.normal(-60, 3, (16, 1000))
    found = gedump.compare(logits + random.normal(0, 4, logits.shape), logits)
    assert (found.exit_status, found.top1_agreement < 0.5) == (1, True)


def test_an_extra_call_does_not_shift_the_later_ones(tmp_path):
    for side, extra in ("mine", [BASE[:2]]), ("golden", []):
        folder = step(tmp_path / side)
        for array in [*extra, BASE, -BASE, 2 * BASE]:
            folder.op("cast", array)
    found = gedump.compare(tmp_path / "mine", tmp_path / "golden")
    assert (found.exit_status, len(found.tensors)) == (0, 3)
