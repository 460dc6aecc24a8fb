import numpy as np
import pytest

import gedump
from synth.operators import step

BASE = np.random.default_rng(0).normal(size=(64, 64)).astype(np.float32)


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


@pytest.mark.parametrize(("layers", "cause"), [(30, "drift"), (12, None)])
def test_error_that_only_adds_up_counts_if_it_reaches_the_output(tmp_path, layers, cause):
    first = compare(
        tmp_path, [BASE * np.float32(1.005**layer) for layer in range(1, layers)]
    ).first_divergence
    assert (first and first.cause) == cause


def test_an_infinity_that_tanh_absorbs_is_no_difference(tmp_path):
    cube = BASE.copy()
    cube[0, 0] = np.inf
    assert compare(tmp_path, [cube, BASE, BASE], types=["Pow", "Tanh", "MatMul"]).exit_status == 0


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
