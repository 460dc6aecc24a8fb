"""The figures of a tensor, from its values or from a statistics file."""

import json

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given, strategies as st
from hypothesis.extra.numpy import arrays

import gedump
from synth.operators import Step, Stored, fractal_nz, fractal_z, nc1hwc0, step
from synth.values import INF, NAN, summary


@given(
    st.sampled_from(["float16", "float32", "int8", "uint16", "int64", "bfloat16"]).flatmap(
        lambda name: arrays(
            f"u{np.dtype(getattr(ml_dtypes, name, name)).itemsize}", st.integers(1, 3000)
        ).map(lambda bits: bits.view(getattr(ml_dtypes, name, name)))
    )
)
@pytest.mark.filterwarnings("ignore:invalid value")
def test_statistics_agree_with_a_float64_reference(cli, tmp_path_factory, array):
    path = Step(tmp_path_factory.mktemp("stats")).op("x", array)
    found = cli("show", path, "--json").json["tensors"][0]["statistics"]
    wide = array.astype(np.float64)
    finite = wide[np.isfinite(wide)]
    counts = [np.isnan(wide).sum(), (wide == INF).sum(), (wide == -INF).sum()]
    assert [found[key] for key in ("nan", "pos_inf", "neg_inf")] == counts
    if finite.size:
        assert (found["min"], found["max"]) == (finite.min(), finite.max())
        assert found["mean"] == pytest.approx(finite.mean(), abs=1e-12 * np.abs(finite).max())
        assert found["l2_norm"] == pytest.approx(np.linalg.norm(finite), rel=1e-12)


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
@pytest.mark.parametrize(("centre", "spread"), [(0, 1), (1000, 1), (0, 1e-6), (0.1, 0)])
def test_the_sums_of_a_large_16_bit_tensor_are_right_to_six_digits(cli, tmp_path, dtype, centre, spread):
    array = np.random.default_rng(0).normal(centre, spread, 100_000).astype(dtype)
    found = cli("show", Step(tmp_path).op("x", array), "--json").json["tensors"][0]["statistics"]
    wide = array.astype(np.float64)
    assert found["mean"] == pytest.approx(wide.mean(), abs=1e-6 * np.abs(wide).mean())
    assert found["l2_norm"] == pytest.approx(np.linalg.norm(wide), rel=1e-6, abs=0)


def test_a_large_tensor_is_scanned_to_its_last_value(tmp_path):
    array = np.ones(5_000_001, np.float16)
    array[-1] = NAN
    Step(tmp_path).op("x", array)
    (tensor,) = gedump.analyze(tmp_path).verdict.tensors
    assert (tensor.nan, tensor.mean, tensor.count) == (1, 1, array.size)


@pytest.mark.parametrize("tile", [fractal_nz, nc1hwc0, fractal_z])
def test_garbage_in_padding_is_no_fault(tmp_path, tile):
    array = np.ones((3, 19, 5, 7), np.float16)
    folder = Step(tmp_path)
    folder.op("clean", tile(array, fill=NAN), tile(array, fill=65504))
    assert summary(tmp_path) == (0, [])
    array[-1, -1, -1, -1] = INF
    folder.op("faulty", tile(array, fill=NAN))
    assert summary(tmp_path) == (1, [("faulty", "inf", False)])


@pytest.mark.parametrize(("last", "expected"), [(1, (0, [])), (INF, (1, [("x", "inf", False)]))])
def test_garbage_in_the_padding_of_a_slice_is_no_fault(tmp_path, last, expected):
    array = np.ones((5, 20), np.float16)
    array[-1, -1] = last
    whole = fractal_nz(array, fill=NAN).array
    rest = [{"lower": 0, "higher": dim} for dim in whole.shape[1:]]
    ranges = [[[{"lower": thread, "higher": thread + 1}, *rest]] for thread in range(2)]
    info = json.dumps({"threadMode": 1, "slice_instance_num": 2, "output_tensor_slice": ranges})
    folder = Step(tmp_path)
    for thread in range(2):
        part = Stored(whole[thread], "FRACTAL_NZ", array.shape, shape=whole.shape)
        folder.op("x", part, attributes=[("_sgt_json_info", info)], suffix=f".4.{thread}.{thread}")
    assert summary(tmp_path) == expected


def test_statistics_alone_show_a_mask_and_a_fault(tmp_path):
    folder = step(tmp_path)
    folder.statistics("mask", min=-65504.0, max=0.0)
    folder.statistics("add", min=-INF, max=3.0, neg_inf=2)
    folder.statistics("softmax", min=0.0, max=1.0)
    assert summary(tmp_path) == (0, [("add", "inf", True)])
    folder.statistics("div", min=0.0, max=1.0, nan=1)
    assert summary(tmp_path) == (1, [("div", "nan", False), ("add", "inf", True)])


def test_statistics_without_figures_give_no_all_clear(tmp_path):
    step(tmp_path).statistics("x", dtype="BF16")
    assert summary(tmp_path) == (2, [])


def test_statistics_of_another_shape_are_not_excused_by_a_mask(tmp_path):
    folder = step(tmp_path)
    folder.statistics("mask", min=-65504.0, max=0.0)
    folder.statistics("scores", min=-65504.0, max=3.0)
    folder.statistics("matmul", shape=(4, 2), min=-65504.0, max=3.0)
    assert summary(tmp_path) == (1, [("matmul", "saturation", False)])


@pytest.mark.parametrize(
    ("columns", "cells", "status"),
    [
        ("Max Value,Min Value", "2,1", 2),
        ("Nan Count", "0", 2),
        ("Max Value,Min Value,Nan Count", "2,1,0", 0),
        ("Avg Value", "1", 0),
        ("l2norm", "inf", 1),
    ],
)
def test_statistics_that_cannot_show_a_fault_give_no_all_clear(tmp_path, columns, cells, status):
    head = f"Input/Output,Index,Data Size,Data Type,Format,Shape,{columns}\n"
    step(tmp_path).path("Op", "x", ".csv").write_text(f"{head}Output,0,8,DT_FLOAT,ND,2,{cells}\n")
    assert gedump.analyze(tmp_path).exit_status == status


def test_a_nan_that_is_padding_in_only_one_reading_is_no_all_clear(tmp_path):
    array = np.ones((2, 3, 2, 3), np.float16)
    array[1, 2] = NAN
    Step(tmp_path).op("x", fractal_z(array))
    assert summary(tmp_path) == (2, [])


@pytest.mark.parametrize(
    ("text", "cause"), [("", "no column Input/Output"), ("Input/Output,Index\n", "Data Size")]
)
def test_a_damaged_statistics_file_is_a_problem(tmp_path, text, cause):
    (folder := step(tmp_path)).statistics("sound", min=0.0, max=1.0)
    folder.path("Op", "damaged", ".csv").write_text(text)
    findings = gedump.analyze(tmp_path)
    assert (findings.exit_status, findings.operators, cause in findings.problems[0].message) == (2, 1, True)
