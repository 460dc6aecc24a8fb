import math

import ml_dtypes
import numpy as np
import pytest

from gedump.values.tolerance import LIMITS, Errors, Rounding, precision_of, rounding_of


@pytest.mark.parametrize(
    ("dtype", "expected"),
    [
        ("bfloat16", (2**-8, 2**-126)),
        ("float16", (2**-11, 2**-24)),
        ("float32", (2**-24, 2**-126)),
        ("int64", (0, 0)),
    ],
)
def test_a_unit_is_half_an_epsilon_above_what_a_device_may_flush(dtype, expected):
    assert precision_of(dtype) == expected


def scores_of(spoil):
    exact = np.random.default_rng(0).normal(size=20_000)
    actual, nearest = (
        values.astype(ml_dtypes.bfloat16).astype(float) for values in (spoil(exact.copy()), exact)
    )
    errors, differs = Errors(), actual != nearest
    errors.add(
        actual[differs], exact[differs], nearest[differs], precision_of("bfloat16").unit(exact[differs], 0)
    )
    return errors.scores(len(exact))


def with_value(value):
    return lambda exact: np.concatenate([[value * exact[0]], exact[1:]])


@pytest.mark.parametrize(
    ("spoil", "exceeded"),
    [
        (lambda exact: exact, []),
        (lambda exact: exact * np.random.default_rng(1).normal(1, 2**-10, len(exact)), []),
        (with_value(1.03), ["largest"]),
        (with_value(math.nan), ["largest"]),
        (lambda exact: exact * np.random.default_rng(1).uniform(0.992, 1.008, len(exact)), ["spread"]),
        (lambda exact: exact * 1.001, ["lean"]),
    ],
)
def test_each_score_finds_a_fault_that_the_others_miss(spoil, exceeded):
    scores = scores_of(spoil)
    assert [
        name for name, score, limit in zip(scores._fields, scores, LIMITS, strict=True) if score > limit
    ] == exceeded


def test_averages_over_few_values_get_wider_limits():
    assert LIMITS.for_few_values(5000, spread=0.5) == LIMITS
    assert LIMITS.for_few_values(64, spread=0.5) == (4, 1.6, 0.375)


@pytest.mark.parametrize(
    ("rows", "lean_of_a_row", "limit"),
    [(1, 0.1, 0.3), (10_000, 0.1, 0.1), (10_000, 0.01, 0.2), (10_000, 1, 0.21)],
)
def test_noise_hides_no_factor_that_many_rows_share(rows, lean_of_a_row, limit):
    assert LIMITS.for_rows(rows, 0.2, lean_of_a_row).lean == pytest.approx(limit, abs=0.001)


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("cat", Rounding.NEVER),
        ("baddbmm", Rounding.IN_A_SUM),
        ("convolution_backward", Rounding.IN_A_SUM),
        ("arange", Rounding.AT_THE_END),
        ("gelu", Rounding.AT_THE_END),
        ("gelu_backward", Rounding.INSIDE),
        ("_log_softmax", Rounding.INSIDE),
    ],
)
def test_where_an_operator_may_round(name, expected):
    assert rounding_of(name, is_builtin=True) is expected


@pytest.mark.parametrize(
    "name", ["float64", "float32", "bfloat16", "float16", "float8_e4m3fn", "float8_e5m2", "float4_e2m1fn"]
)
def test_the_table_of_floats_agrees_with_ml_dtypes(name):
    info = ml_dtypes.finfo(getattr(ml_dtypes, name, name))
    floor = info.smallest_subnormal if float(info.smallest_normal) > 1e-30 else info.smallest_normal
    assert precision_of(name) == (float(info.eps) / 2, float(floor))
