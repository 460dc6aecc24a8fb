import csv
import math
import os
import shutil
import subprocess

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given, strategies as st

import gedump
from synth.operators import EPOCH, Step, Stored, fractal_nz, fractal_z, nc1hwc0, step

F32_MASK = np.finfo(np.float32).min


def noise(*shape, seed=0, dtype=np.float32):
    return np.random.default_rng(seed).standard_normal(shape).astype(dtype)


@pytest.fixture
def sides(tmp_path):
    return Step(tmp_path / "mine"), Step(tmp_path / "golden")


def compare_one(folder, mine, golden, **options):
    for name, tensor in (("mine", mine), ("golden", golden)):
        shutil.rmtree(folder / name, ignore_errors=True)
        Step(folder / name).op("op", tensor)
    return gedump.compare(folder / "mine", folder / "golden", **options)


def verdict(folder):
    return gedump.compare(folder / "mine", folder / "golden")


def reference(x, y):
    x, y, eps = x.astype(np.float64).ravel(), y.astype(np.float64).ravel(), 2.0**-52
    relative = np.abs(np.divide(x, y, out=np.ones_like(x), where=np.abs(y) > eps) - 1)
    p, q = (np.maximum((v - v.min()) / np.ptp(v) if np.ptp(v) else v, 2.0**-23) for v in (x, y))
    p, q = p / p.sum(), q / q.sum()
    return {
        "cosine_similarity": x @ y / np.linalg.norm(x) / np.linalg.norm(y),
        "max_absolute_error": np.abs(x - y).max(),
        "accumulated_relative_error": relative.sum(),
        "relative_euclidean_distance": np.linalg.norm(x - y) / np.linalg.norm(y),
        "kullback_leibler_divergence": np.sum(p * np.log(p / q)),
        "mean_absolute_error": np.abs(x - y).mean(),
        "root_mean_square_error": math.sqrt(np.square(x - y).mean()),
        "max_relative_error": relative.max(),
        "mean_relative_error": relative.mean(),
    }


@given(
    count=st.sampled_from([2, 7, 8, 1023, 1025, 70_001]),
    dtypes=st.tuples(*[st.sampled_from([np.float16, np.float32, np.float64, ml_dtypes.bfloat16])] * 2),
    scale=st.sampled_from([1e-3, 1, 50]),
)
def test_the_metrics_agree_with_numpy(tmp_path, count, dtypes, scale):
    golden = noise(count) * scale
    x, y = (golden + noise(count, seed=1) * scale / 10).astype(dtypes[0]), golden.astype(dtypes[1])
    (tensor,) = compare_one(tmp_path, x, y, all_metrics=True).tensors
    expected = reference(x, y)
    assert {name: getattr(tensor, name) for name in expected} == pytest.approx(expected, rel=1e-7, abs=1e-9)
    assert tensor.standard_deviation.mine_std == pytest.approx(x.astype(np.float64).std())
    assert tensor.standard_deviation.golden_mean == pytest.approx(y.astype(np.float64).mean())


@pytest.mark.parametrize(
    ("dtype", "scale", "error"),
    [(np.float16, 1, 1e-3), (ml_dtypes.bfloat16, 50, 1), (np.float32, 1e-25, 0.1), (np.float32, 1e20, 0.1)],
)
@pytest.mark.parametrize("count", [1 << 20, (1 << 20) + 5])
def test_the_metrics_of_a_large_tensor_agree_with_numpy(tmp_path, dtype, scale, error, count):
    golden = noise(count) * scale
    x, y = (golden + noise(count, seed=1) * scale * error).astype(dtype), golden.astype(dtype)
    (tensor,) = compare_one(tmp_path, x, y, all_metrics=True).tensors
    expected = reference(x, y)
    assert expected.pop("kullback_leibler_divergence") == pytest.approx(
        tensor.kullback_leibler_divergence, rel=1e-4
    )
    assert {name: getattr(tensor, name) for name in expected} == pytest.approx(expected, rel=1e-6, abs=0)


@pytest.mark.parametrize("odd", [np.nan, np.inf, -np.inf])
def test_one_odd_value_in_a_large_tensor_is_found(odd):
    golden = noise(1 << 20, dtype=np.float16)
    mine = np.where(np.arange(golden.size) == 70_000, np.float16(odd), golden)
    assert gedump.compare(mine, golden).first_divergence.one_sided == 1


def test_a_tensor_that_spans_several_threads_is_summed_whole(tmp_path):
    golden = noise(5_000_001, dtype=np.float16)
    mine = golden.copy()
    mine[-1] += 64
    (tensor,) = compare_one(tmp_path, mine, golden).tensors
    assert (tensor.count, tensor.max_absolute_error) == (golden.size, pytest.approx(64, abs=0.1))


@pytest.mark.parametrize("golden", [noise(4000) * 1e5, noise(4000) - 20000])
def test_large_ordinary_values_are_not_taken_for_masks(tmp_path, golden):
    (tensor,) = compare_one(tmp_path, golden * 1.001, golden).tensors
    assert (tensor.count, tensor.masked) == (4000, 0)


def test_the_verdict_names_the_first_operator_and_the_worst_after_it(sides, tmp_path, cli):
    x = noise(4, 8)
    for side, scale in zip(sides, (1.5, 1), strict=True):
        side.op("a", x, inputs=[x])
        side.op("b/scale", x * scale, inputs=[x], op_type="Mul")
        side.op("c", x * scale**2, inputs=[x * scale])
        side.op("d", x * scale**3)
    result = cli("compare", tmp_path / "mine", tmp_path / "golden", "--json")
    first = result.json["first_divergence"]
    assert (result.exit_code, first["op_name"], first["inputs_agreed"]) == (1, "b/scale", True)
    assert first["cosine_similarity"] == pytest.approx(1)
    assert [(item["op_name"], item["role"]) for item in result.json["worst_after"]] == [
        ("d", "output"),
        ("c", "output"),
    ]
    text = cli("compare", tmp_path / "mine", tmp_path / "golden").stdout
    assert text.startswith("First difference in b/scale (Mul)\n")
    assert cli("compare", tmp_path / "mine", tmp_path / "golden", "--max-distance", 3).exit_code == 0


def test_an_operator_whose_inputs_differ_is_not_blamed(sides, tmp_path, cli):
    for side, seed in zip(sides, (0, 1), strict=True):
        side.op("first", noise(9, seed=seed), inputs=[noise(9, seed=seed)])
    assert verdict(tmp_path).first_divergence.inputs_agreed is False
    assert "Culprit  unknown" in cli("compare", tmp_path / "mine", tmp_path / "golden").stdout


def test_every_execution_is_compared(sides, tmp_path):
    mine, golden = sides
    for number in range(3):
        mine.op("loop", noise(9, seed=99 if number == 1 else number))
        golden.op("loop", noise(9, seed=number))
    mine.op("loop", noise(9))
    result = verdict(tmp_path)
    assert [tensor.diverges for tensor in result.tensors] == [False, True, False]
    assert [(item.kind, item.execution) for item in result.unmatched] == [("only_mine", 3)]


def test_single_devices_pair_whatever_their_ids_and_steps_pair_by_number(tmp_path):
    for number in (0, 1, 2):
        step(tmp_path / "mine", 3, number, model="om", started="20260101120000").op(
            "op", noise(9, seed=number)
        )
    for number in (1, 2):
        step(tmp_path / "golden", 0, number, started="20250101120000").op("op", noise(9, seed=1))
    result = verdict(tmp_path)
    assert [(tensor.step, tensor.diverges) for tensor in result.tensors] == [(1, False), (2, True)]


def test_devices_pair_by_id_and_the_earliest_in_the_program_is_first(tmp_path):
    for device in range(3):
        mine, golden = (
            step(tmp_path / side, device, time=EPOCH + device * 1000) for side in ("mine", "golden")
        )
        for position in range(4):
            golden.op(f"op{position}", noise(9, seed=device))
            mine.op(f"op{position}", noise(9, seed=device) * (2 if position >= 3 - device else 1))
    first = verdict(tmp_path).first_divergence
    assert (first.device, first.op_name) == (2, "op1")


def test_different_steps_pair_only_when_their_folders_are_named(tmp_path):
    mine, golden = step(tmp_path / "mine", 0, 5), step(tmp_path / "golden", 0, 0)
    for side in (mine, golden):
        side.op("op", noise(9))
    result = verdict(tmp_path)
    assert result.exit_status == 2
    assert "mine has device 0, step 5" in result.problems[0].message
    assert gedump.compare(mine.folder, golden.folder).exit_status == 0


def test_of_two_models_the_one_that_both_sides_have_is_compared(tmp_path):
    step(tmp_path / "mine", model="encoder").op("op", noise(9, seed=1))
    for side in "mine", "golden":
        step(tmp_path / side, model="decoder", time=EPOCH + 1000).op("op", noise(9))
    assert verdict(tmp_path).exit_status == 0


@pytest.mark.parametrize("models", [("net", "net"), ("first", "second")])
def test_a_second_run_in_one_folder_is_no_all_clear(tmp_path, models):
    step(tmp_path / "golden").op("op", noise(9))
    step(tmp_path / "mine", model=models[0]).op("op", noise(9))
    later = step(tmp_path / "mine", model=models[1], started="20260102120000", time=EPOCH + 10**9)
    later.op("op", noise(9, seed=1))
    result = verdict(tmp_path)
    assert result.exit_status == 2
    assert "holds 2 runs" in result.problems[0].message


def test_a_fused_output_stands_against_its_original(sides, tmp_path):
    mine, golden = sides
    x = noise(4, 8)
    mine.op("conv", Stored(x.clip(0), original_op=("relu", 0, "ND")), inputs=[x * 9])
    mine.op("trans", Stored(x.clip(0), original_op=("relu", 0, "ND")))
    golden.op("conv", x, inputs=[x])
    golden.op("relu", x.clip(0), inputs=[x])
    result = verdict(tmp_path)
    assert [(item.op_name, item.golden.op_name) for item in result.tensors] == [
        ("conv", "relu"),
        ("trans", "relu"),
    ]
    assert result.exit_status == 0


@pytest.mark.parametrize(("op_type", "compared"), [("Conv2D", ["output"]), ("ReluV2", ["input", "output"])])
def test_inputs_are_not_compared_where_the_operator_may_be_a_fusion(sides, tmp_path, op_type, compared):
    x = noise(4, 8)
    sides[0].op("relu", Stored(x.clip(0), original_op=("relu", 0, "ND")), inputs=[x], op_type=op_type)
    sides[1].op("relu", x.clip(0), inputs=[x], op_type="Relu")
    assert [tensor.role for tensor in verdict(tmp_path).tensors] == compared


def test_integers_that_differ_diverge_unless_limits_allow_it(tmp_path):
    result = compare_one(tmp_path, np.int64([5000, 7]), np.int64([5000, 8]))
    assert result.first_divergence.spots.summary == "position 1"
    result = gedump.compare(np.int64([5000, 7]), np.int64([5000, 8]), max_distance=0.1)
    assert (result.exit_status, "integers that differ" in result.notes[0]) == (0, True)


def test_sliced_operators_agree_with_their_conversion(data, tmp_path):
    (tmp_path / "mine").mkdir()
    for path in data.rglob("Relu.sliced*"):
        shutil.copy(path, tmp_path / "mine")
    gedump.convert(tmp_path / "mine", tmp_path / "golden")
    result = verdict(tmp_path)
    assert (result.exit_status, result.unmatched) == (0, [])


@pytest.mark.parametrize("states_shape", [True, False])
@pytest.mark.parametrize(
    ("tile", "shape"), [(fractal_nz, (3, 21, 35)), (nc1hwc0, (2, 19, 5, 7)), (fractal_z, (18, 5, 3, 3))]
)
def test_layouts_and_dtypes_may_differ_and_padding_does_not_count(tmp_path, tile, shape, states_shape):
    golden = noise(*shape)
    mine = tile(golden.astype(np.float16), fill=np.nan)
    mine.original_shape = shape if states_shape else ()
    for other in (golden, tile(golden, fill=7)):
        for pair in ((mine, other), (other, mine)):
            (tensor,) = compare_one(tmp_path, *pair).tensors
            assert (tensor.count, tensor.diverges) == (golden.size, False)
    assert compare_one(tmp_path, mine, golden[::-1].copy()).exit_status == 1


def test_plain_orders_are_permuted_and_an_open_order_is_tried_both_ways(tmp_path):
    x = noise(2, 3, 3, 3)
    last = x.transpose(0, 2, 3, 1).copy()
    assert compare_one(tmp_path, Stored(last, "NHWC"), Stored(x, "NCHW")).exit_status == 0
    assert [compare_one(tmp_path, nc1hwc0(x), golden).exit_status for golden in (x, last, -x)] == [0, 0, 1]


@pytest.mark.parametrize(
    ("mine", "golden", "diverges"),
    [
        (np.nan, 1, True),
        (1, np.inf, True),
        (-np.inf, 1, True),
        (np.inf, -np.inf, True),
        (np.nan, np.inf, True),
        (-65504, 1, True),
        (1, F32_MASK, True),
        (-65504, -3e5, True),
        (np.inf, np.inf, False),
        (np.nan, np.nan, False),
    ],
)
def test_one_odd_value_decides(tmp_path, mine, golden, diverges):
    x, y = noise(3000, dtype=np.float16), noise(3000)
    x[2047], y[2047] = mine, golden
    assert compare_one(tmp_path, x, y).exit_status == diverges


@pytest.mark.parametrize(
    ("dtype", "mine", "golden"),
    [
        (np.float16, -65504, F32_MASK),
        (np.float16, -np.inf, F32_MASK),
        (np.float16, -np.inf, -1e9),
        (np.float16, -65504, -np.inf),
        (np.float16, -10000, -10000),
        (np.float16, -np.inf, -1e5),
        (np.float16, -65504, -1e12),
        (np.float16, -10000, -1e9),
        (np.float32, -65504, F32_MASK),
        (np.float32, F32_MASK, F32_MASK),
        (ml_dtypes.bfloat16, -3.38e38, F32_MASK),
    ],
)
def test_masks_neither_hide_nor_fake_a_difference(tmp_path, dtype, mine, golden):
    x, y = noise(16, 128).astype(dtype), noise(16, 128)
    x[:, 13:], y[:, 13:] = mine, golden
    (tensor,) = compare_one(tmp_path, x, y, all_metrics=True).tensors
    assert (tensor.diverges, tensor.masked) == (False, 16 * 115)
    x[:, :13] = noise(16, 13, seed=5)
    assert compare_one(tmp_path, x, y).exit_status == 1


def test_zeros_and_scalars(tmp_path):
    zeros, ones = np.zeros(5, np.float32), np.ones(5, np.float32)
    pairs = [(zeros, zeros), (zeros, ones), (ones, zeros), (np.float32(2), np.float32([-2]))]
    pairs += [(np.float16(0), np.float32(1e-12)), (zeros.astype(np.float16), ones * 1e-12)]
    assert [compare_one(tmp_path, *pair).exit_status for pair in pairs] == [0, 1, 1, 1, 0, 1]


def test_what_cannot_be_compared_is_listed(sides, tmp_path, cli):
    mine, golden = sides
    for name, own, other in (
        ("shape", noise(4, 6), noise(6, 4)),
        ("quantized", np.ones(4, np.uint8), noise(4)),
    ):
        mine.op(name, own)
        golden.op(name, other)
    mine.op("extra", noise(4))
    golden.op("lost", noise(4))
    result = cli("compare", tmp_path / "mine", tmp_path / "golden", "--json")
    assert result.exit_code == 2
    assert [(item["op_name"], item["kind"]) for item in result.json["unmatched"]] == [
        ("shape", "shape"),
        ("quantized", "dtype"),
        ("extra", "only_mine"),
        ("lost", "only_golden"),
    ]


def test_a_cut_file_is_no_all_clear(sides, tmp_path):
    for side in sides:
        side.op("whole", noise(9))
        path = side.op("cut", noise(900))
    os.truncate(path, 1000)
    result = verdict(tmp_path)
    assert (result.exit_status, [problem.file for problem in result.problems]) == (2, [str(path)])


@pytest.mark.parametrize("form", [np.asarray, np.asfortranarray, lambda array: array.astype(">f4")])
def test_arrays_named_the_vendors_way_are_a_side(sides, tmp_path, form):
    (tmp_path / "golden").mkdir()
    for run in range(2):
        outputs = [noise(20, 24, seed=2 * run + index) for index in range(2)]
        sides[0].op("/layer.0/split", *(fractal_nz(output.astype(np.float16)) for output in outputs))
        for index, output in enumerate(outputs):
            np.save(
                tmp_path / "golden" / f"_layer_0_split.{index}.{EPOCH + 2 * run + index}.npy", form(output)
            )
    result = verdict(tmp_path)
    assert (result.exit_status, len(result.tensors), result.unmatched) == (0, 4, [])
    assert gedump.compare(tmp_path / "golden", tmp_path / "mine").exit_status == 0


@pytest.mark.parametrize("layout", [None, "origin"])
def test_a_tree_agrees_with_its_conversion(tmp_path, layout):
    step(tmp_path / "mine").op("a.b", fractal_nz(noise(5, 7)), inputs=[noise(3)])
    gedump.convert(tmp_path / "mine", tmp_path / "golden", format=layout)
    result = verdict(tmp_path)
    assert (result.exit_status, len(result.tensors), result.unmatched) == (0, 2, [])


def test_two_files_pair_whatever_their_names(tmp_path):
    np.save(tmp_path / "a.npy", noise(9))
    np.save(tmp_path / "b.npy", -noise(9))
    assert gedump.compare(tmp_path / "a.npy", tmp_path / "b.npy").first_divergence.cosine_similarity == -1


@pytest.mark.parametrize("damage", [lambda data: data[:-1], lambda data: data[:20], lambda data: b"text"])
def test_a_damaged_array_is_a_problem(sides, tmp_path, damage):
    sides[0].op("op", noise(9))
    (tmp_path / "golden").mkdir()
    np.save(path := tmp_path / "golden" / "op.0.1.npy", noise(9))
    path.write_bytes(damage(path.read_bytes()))
    result = verdict(tmp_path)
    assert result.exit_status == 2
    assert str(path) in [problem.file for problem in result.problems]


def read_csv(path):
    with open(path, newline="") as file:
        return list(csv.reader(file))


def test_the_csv_keeps_names_as_text(sides, tmp_path, cli):
    names = ["=cmd()", "+1", "@sum", "-x", "0012", "1e5", "TRUE", "Mar1", "#N/A", 'a,"b"', "a;=1", "a\n=1"]
    for side in sides:
        for name in names:
            side.op(name, noise(4))
    cli("compare", tmp_path / "mine", tmp_path / "golden", "--csv", tmp_path / "out.csv")
    written = [row[2] for row in read_csv(tmp_path / "out.csv")[1:]]
    assert written == [f"'{name}" for name in names[:9]] + ['a,"b"', "a;'=1", "a\\n=1"]


@pytest.mark.parametrize(("name", "start"), [("add", b"Index"), ("加法", b"\xef\xbb\xbfIndex")])
def test_the_csv_has_a_bom_only_if_a_name_needs_one(sides, tmp_path, cli, name, start):
    for side in sides:
        side.op("first", noise(4))
        side.op(name, noise(4))
    cli("compare", tmp_path / "mine", tmp_path / "golden", "--csv", tmp_path / "out.csv")
    assert (tmp_path / "out.csv").read_bytes().startswith(start)


@pytest.mark.skipif(not os.environ.get("MSACCUCMP"), reason="set MSACCUCMP to the vendor's tool")
def test_the_csv_agrees_with_the_vendors(sides, tmp_path, cli):
    for seed, (dtype, shape) in enumerate([(np.float32, (8, 16)), (np.float16, (300,)), (np.float32, (1,))]):
        golden = noise(*shape, seed=seed) + 3
        for side, values in zip(sides, (golden + noise(*shape, seed=9) / 20, golden), strict=True):
            side.op(f"op{seed}", Stored(values.astype(dtype), address=4096), inputs=[values.astype(dtype)])
    mine, golden = tmp_path / "mine", tmp_path / "golden"
    command = [os.environ["MSACCUCMP"], "compare", "-m", mine, "-g", golden, "-out", tmp_path]
    subprocess.run(command, check=True, capture_output=True)
    cli("compare", mine, golden, "--csv", tmp_path / "ours.csv")
    theirs, ours = read_csv(next(tmp_path.glob("result_*.csv"))), read_csv(tmp_path / "ours.csv")
    assert ours[0] == theirs[0]
    for own, other in zip(ours[1:], theirs[1:], strict=True):
        assert (own[:10], own[15]) == (other[:10], other[15])
        figures = [[float(cell) for cell in row[10:15] + row[16:20]] for row in (own, other)]
        assert figures[0] == pytest.approx(figures[1], abs=1.5e-6, rel=1e-6)


def test_the_cosine_limit_decides_when_the_distance_limit_is_wide(cli, tmp_path):
    compare_one(tmp_path, np.float32([1, 0.3]), np.float32([1, 0]))  # The cosine is 0.958.
    command = "compare", tmp_path / "mine", tmp_path / "golden", "--max-distance", 9
    assert [cli(*command, *limit).exit_code for limit in ([], ["--min-cosine", 0.95])] == [1, 0]


def test_statistics_on_one_side_are_no_all_clear(sides, tmp_path):
    for side in sides:
        side.op("a", noise(9))
    columns = "Input/Output,Index,Data Size,Data Type,Format,Shape,Avg Value"
    sides[0].path("Op", "b", ".csv").write_text(f"{columns}\nOutput,0,8,DT_FLOAT,ND,2,1\n")
    assert verdict(tmp_path).exit_status == 2


@pytest.mark.parametrize(
    ("mine", "golden", "cause"),
    [
        ([0], range(9), "golden goes on for 8 more"),
        (range(9), range(5), "its last output, that of op8, was not compared"),
        ([0, 2, 5], range(9), None),
        ([3], range(9), None),
        (range(9), [2, 8], None),
    ],
)
def test_a_run_that_stopped_early_is_no_all_clear_but_chosen_layers_are(sides, tmp_path, mine, golden, cause):
    for side, numbers in zip(sides, (mine, golden), strict=True):
        for number in numbers:
            side.op(f"op{number}", noise(9, seed=number))
    problems = verdict(tmp_path).problems
    assert [cause in problem.message for problem in problems] == ([True] if cause else [])


def test_a_shape_that_differs_is_no_all_clear(sides, tmp_path):
    for side, rows in zip(sides, (3, 7), strict=True):
        side.op("a", noise(rows, 2))
        side.op("b", noise(9))
    assert "shape [3, 2] against [7, 2]" in verdict(tmp_path).problems[0].message


def test_a_device_of_mine_without_a_partner_is_no_all_clear(tmp_path):
    for side, device in ("mine", 0), ("mine", 1), ("golden", 0):
        step(tmp_path / side, device).op("op", noise(9))
    assert verdict(tmp_path).problems[0].message.startswith("device 1: its last output")
