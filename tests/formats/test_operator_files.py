import hashlib
import json
import struct

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given, strategies as st

import gedump
from gedump.formats.names import parse_name
from gedump.records.dtypes import DTYPES
from gedump.records.tensor import Layout, Tensor
from synth.operators import Step, Stored, dump_bytes, fractal_nz, fractal_z, message, nc1hwc0


def vendor_files(data):
    root = data / "operator-dumps"
    expected = json.loads((root / "expected.json").read_text())["files"]
    return root, {root / name: facts for name, facts in expected.items()}


def sample(data, prefix):
    return next((data / "operator-dumps").rglob(f"{prefix}*"))


def test_headers_and_payloads_agree_with_the_vendors_reader(data):
    _, files = vendor_files(data)
    for path, facts in files.items():
        if "tensors" not in facts:
            continue
        dump = gedump.open(path)
        assert (dump.op_name, dump.version, dump.problem) == (facts["op_name"], "2.0", None)
        for tensor, expected in zip(dump.tensors, facts["tensors"], strict=True):
            assert hashlib.sha256(tensor.raw()).hexdigest() == expected["sha256"]
            if "dtype" in expected:
                assert DTYPES[tensor.dtype].number == expected["dtype"]
                assert list(tensor.shape) == expected["npy_shape" if "sliced" in path.name else "shape"]
            if converted := expected.get("converted"):
                assert hashlib.sha256(tensor.numpy(converted["format"])).hexdigest() == converted["sha256"]


def test_convert_writes_what_the_vendors_tool_writes(data, tmp_path):
    root, files = vendor_files(data)
    assert gedump.convert(root, tmp_path).problems == []
    for path, facts in files.items():
        folder = tmp_path / path.parent.relative_to(root)
        assert all((folder / name).exists() for name in facts.get("convert_outputs", ()))
        if "overflow" in facts:
            assert json.loads((folder / f"{path.name}.output.0.json").read_text()) == facts["overflow"]
        for expected in facts.get("tensors", ()):
            if "npy_shape" not in expected or "Fp8" in path.name:
                continue
            array = np.load(folder / f"{path.name}.{expected['role']}.{expected['index']}.npy")
            assert list(array.shape) == expected["npy_shape"]
            assert array.size == 0 or array.dtype.name == expected["npy_dtype"]
            if expected.get("max") is not None and array.dtype.kind != "c":
                assert array[np.isfinite(array)].max() == expected["max"]


def test_every_layout_vector_converts_both_ways(data, tmp_path):
    folder = data / "layouts"
    for case in json.loads((folder / "cases.json").read_text())["cases"]:
        origin, device = (np.load(folder / case[key]) for key in ("expected", "input"))
        if case["direction"] == "origin_to_device":
            origin, device = device, origin
        origin = origin.reshape(case["origin_shape"])
        (tensor,) = gedump.open(folder / case["dump_file"]).outputs
        np.testing.assert_array_equal(tensor.numpy(case["origin_format"]), origin, strict=True)
        (written,) = gedump.convert(folder / case["dump_file"], tmp_path, format=case["origin_format"]).files
        np.testing.assert_array_equal(np.load(written), origin, strict=True)
        if case["c0"] in (None, 32 if origin.itemsize == 1 else 16):
            (tmp_path / "plain").write_bytes(origin.tobytes())
            layout = Layout(case["origin_format"], origin.shape, groups=case["groups"])
            plain = Tensor(dtype=tensor.dtype, layout=layout, path=str(tmp_path / "plain"))
            np.testing.assert_array_equal(plain.numpy(case["device_format"]), device, strict=True)


@given(
    st.sampled_from([fractal_nz, nc1hwc0, fractal_z]),
    st.lists(st.integers(1, 37), min_size=4, max_size=4),
    st.sampled_from([2, 8, 16, 32]),
    st.sampled_from(["int8", "float16", "float32", "int64"]),
)
def test_layouts_agree_with_numpy_whatever_the_padding_holds(tmp_path_factory, tile, shape, c0, dtype):
    shape[0] = shape[0] % 5 + 1 if tile is not fractal_z else shape[0]
    array = np.random.default_rng(0).integers(-99, 99, shape).astype(dtype)
    path = Step(tmp_path_factory.mktemp("layout")).op("x", tile(array, c0, 111, original_op=("x", 0, "NCHW")))
    np.testing.assert_array_equal(gedump.open(path).outputs[0].numpy("origin"), array, strict=True)


def test_large_tensors_convert_across_chunk_boundaries(tmp_path):
    array = np.random.default_rng(0).integers(0, 200, (2, 1500, 1111)).astype(ml_dtypes.bfloat16)
    Step(tmp_path / "in").op("x", fractal_nz(array))
    (written,) = gedump.convert(tmp_path / "in", tmp_path / "out", format="nd").files
    np.testing.assert_array_equal(np.load(written), array.astype(np.float32), strict=True)


def test_an_ambiguous_origin_stays_as_stored_until_the_user_names_it(cli, tmp_path):
    array = np.arange(54, dtype=np.float16).reshape(2, 3, 3, 3)
    path = Step(tmp_path / "in").op("x", nc1hwc0(array))
    result = cli("convert", path, "-o", tmp_path, "-f", "origin")
    assert (result.exit_code, "NCHW or NHWC" in result.stderr) == (0, True)
    assert np.load(tmp_path / f"{path.name}.output.0.npy").shape == (2, 1, 3, 3, 16)
    cli("convert", path, "-o", tmp_path, "-f", "NCHW")
    np.testing.assert_array_equal(np.load(tmp_path / f"{path.name}.output.0.2x3x3x3.npy"), array)


@pytest.mark.parametrize("name", ["float8_e5m2", "float8_e4m3fn", "float8_e8m0fnu", "bfloat16"])
def test_narrow_floats_keep_their_type_in_memory_and_widen_exactly(tmp_path, name):
    dtype = np.dtype(getattr(ml_dtypes, name))
    array = np.arange(256**dtype.itemsize).astype(f"u{dtype.itemsize}").view(dtype)
    path = Step(tmp_path / "in").op("x", array)
    assert gedump.open(path).outputs[0].numpy().dtype == dtype
    (written,) = gedump.convert(path, tmp_path).files
    with np.errstate(invalid="ignore"):
        np.testing.assert_array_equal(np.load(written), array.astype(np.float32), strict=True)


@pytest.mark.parametrize(
    ("dtype", "payload", "values"),
    [
        (28, [0x8F, 0x07], [-1, -8, 7]),
        (29, [0b1010_0000, 0x80], [1, 0, 1, 0, 0, 0, 0, 0, 1]),
        (39, [0x71, 0x0A], [0.5, 6, -1]),
        (33, [0x08, 0x10, 0x6E, 0xEF, 0x80, 0x01], [1, 2, 32768, -np.inf, np.nan, 2**-22]),
        (32, [0x00, 0x3C, 0x00, 0xC0], [1 - 2j]),
    ],
)
def test_packed_and_unusual_types_decode(tmp_path, dtype, payload, values):
    path = Step(tmp_path / "in").op("x", Stored(np.uint8(payload), dtype=dtype, shape=(len(values),)))
    np.testing.assert_array_equal(gedump.open(path).outputs[0].numpy().tolist(), values)
    np.testing.assert_array_equal(np.load(gedump.convert(path, tmp_path).files[0]), values)


def test_an_unknown_dtype_stays_raw_beside_its_neighbours(tmp_path):
    path = Step(tmp_path / "in").op("x", Stored(np.uint8([1, 2, 3]), dtype=99, shape=(4,)), np.float32([7]))
    result = gedump.convert(path, tmp_path)
    assert [np.load(file).tolist() for file in result.files] == [[1, 2, 3], [7]]
    assert (len(result.notices), result.problems) == (1, [])


def test_the_inline_variant_is_read_and_the_nano_variant_refused(tmp_path):
    folder = Step(tmp_path)
    dump = gedump.open(folder.op("x", np.float32([1, 2]), inputs=[np.int8([3])], inline=True))
    assert [np.asarray(tensor).tolist() for tensor in dump.tensors] == [[3], [1, 2]]
    (nano := folder.path("Op", "nano")).write_bytes(struct.pack("<QII", 8, 0x5A5A5A5A, 1))
    with pytest.raises(gedump.GedumpError, match=r"nano.*not supported"):
        gedump.open(nano)


def test_a_cut_file_yields_its_intact_tensors_and_one_problem(cli, tmp_path):
    path = Step(tmp_path / "in").op("x", np.float32([1]), np.float32([2, 3]), np.float32([4]))
    path.write_bytes(path.read_bytes()[:-6])
    result = gedump.convert(path, tmp_path / "out")
    assert ([np.load(file).tolist() for file in result.files], len(result.problems)) == ([[1]], 1)
    with pytest.raises(gedump.GedumpError, match="output 1 is cut"):
        gedump.open(path).outputs[1].numpy()
    assert cli("show", path).exit_code == cli("analyze", path).exit_code == 2


def test_a_null_input_is_recovered(data):
    dump = gedump.open(sample(data, "Optional"))
    assert dump.problem is None
    assert sorted(tensor.state for tensor in dump.tensors) == ["intact", "intact", "null"]


def test_a_file_that_shrinks_after_opening_is_an_error(tmp_path):
    path = Step(tmp_path).op("x", np.zeros(1000))
    dump = gedump.open(path)
    path.write_bytes(path.read_bytes()[:200])
    with pytest.raises(gedump.GedumpError, match="shrank"):
        dump.outputs[0].numpy()


def _with_length(header):
    return struct.pack("<Q", len(header)) + header


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "cut short"),
        (struct.pack("<Q", 1 << 30) + b"\n\x032.0", "past the limit"),
        (_with_length(message((1, "2.0")) + message((3, b"")) * 70000), "past the limit"),
        (dump_bytes("x", [], [Stored(np.zeros(1), shape=(1,) * 33)]), "rank is 33"),
        (dump_bytes("x", [], [Stored(np.zeros(1), shape=(1 << 40, 1 << 40))]), "needs more than its 8 bytes"),
        (_with_length(b"\xff" * 20), "corrupt"),
    ],
    ids=["empty", "header", "tensors", "rank", "shape", "garbage"],
)
def test_bad_files_are_named_with_their_cause(cli, tmp_path, content, cause):
    (path := Step(tmp_path).path("Op", "x")).write_bytes(content)
    result = cli("analyze", tmp_path, "--json")
    (problem,) = result.json["problems"]
    assert (result.exit_code, problem["file"]) == (2, str(path))
    assert cause in problem["message"]


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("Add.a_b.3.7.1798219181371936", ("data", "a_b", 3, 7)),
        ("Add.a.3.7.1798219181371936.4.5.1.0", ("data", "a", 3, 7)),
        ("Add.a.3.1798219181371936", ("data", "a", 3, None)),
        ("Add.a.b.9.3.7.1798219181371936.FFTSPLUS.5.1.0", ("data", "a.b", 3, 7)),
        ("Add.a.3.7.1798219181371936.csv", ("statistics", "a", 3, 7)),
        ("Opdebug.Node_OpDebug.1.2.1798219181371936", ("overflow", "Node_OpDebug", 1, 2)),
        ("exception_info.2.5.20260101120300123", ("exception", "", 5, 2)),
        ("kernel.2.5.1.17.20260101120300123", ("exception", "kernel", 5, 2)),
        ("Add.a.5.20260101120300123", ("exception", "a", 5, None)),
        ("mine.custom.20260101120300123", ("exception", "mine", None, None)),
    ],
)
def test_file_names(name, expected):
    parsed = parse_name(name)
    assert (parsed.kind, parsed.op_name, parsed.task_id, parsed.stream_id) == expected


def test_long_names_resolve_through_the_mapping_and_stay_inside_the_output(tmp_path):
    (folder := tmp_path / "in").mkdir()
    (folder / "1234567890123").write_bytes(dump_bytes("x", [], [np.float32([1])]))
    real = f"Add./../../{'n' * 300}.3.7.1798219181371936"
    (folder / "mapping.csv").write_text(f"\ufeff1234567890123,{real}\r\n\r\n" * 2, encoding="utf-8")
    assert gedump.open(folder / "1234567890123").task_id == 3
    gedump.convert(folder, tmp_path / "out")
    alias, name = (tmp_path / "out" / "mapping.csv").read_text().strip().split(",")
    assert name.endswith("1798219181371936.output.0.npy")
    assert np.load(tmp_path / "out" / alias).tolist() == [1]


def test_slices_are_merged_and_a_missing_one_is_named(data, tmp_path):
    slices = sorted((data / "operator-dumps").rglob("Relu.sliced*"))
    for path in slices:
        (tmp_path / path.name).write_bytes(path.read_bytes())
    gedump.convert(tmp_path, tmp_path / "out")
    whole = np.load(tmp_path / "out" / "Relu.sliced.10.7.1798219181376029.output.0.npy")
    np.testing.assert_array_equal(whole, np.concatenate([gedump.open(path).outputs[0] for path in slices]))
    (tmp_path / slices[0].name).unlink()
    for result in gedump.convert(tmp_path, tmp_path / "out"), gedump.analyze(tmp_path):
        assert ["slice 0 is missing" in problem.message for problem in result.problems] == [True]


def test_manual_slices_are_joined_along_their_cut_axis(tmp_path):
    folder, array = Step(tmp_path / "in"), np.arange(10, dtype=np.float32).reshape(2, 5)
    info = json.dumps({"threadMode": 0, "slice_instance_num": 2, "outputCutList": [[1, 2]]})
    for index, part in ((1, array[:, 3:]), (0, array[:, :3])):
        folder.op(f"x_lxslice{index}", part, attributes=[("_sgt_json_info", info)])
    np.testing.assert_array_equal(np.load(gedump.convert(tmp_path / "in", tmp_path / "out").files[-1]), array)


def test_statistics_columns_are_found_by_name(tmp_path):
    path = Step(tmp_path).path("Op", "x", ".csv")
    head = "Input/Output,Index,Data Size,Data Type,Format,Shape,Count,Min Value,l2norm\n"
    path.write_text(head + "Output,0,8,DT_FLOAT,ND,2,2,-3,5\nOutput,1,8,DT_FLOAT,ND,2,2,#NAME?,5\n")
    dump = gedump.open(path)
    assert [(row.min, row.l2_norm, row.max) for row in dump.rows] == [(-3, 5, None)]
    assert "line 3: Min Value is '#NAME?'" in dump.problem


def test_show_handles_every_vendor_file(cli, data):
    _, files = vendor_files(data)
    for path in [*files, sample(data, "Mixed.stats")]:
        assert cli("show", path).exit_code == 0
        assert cli("show", path, "--json").json["tensors"]
    assert "argument 4: tiling data" in cli("show", sample(data, "exception_info.2.5")).stdout


def test_an_unwritable_output_leaves_no_partial_file(cli, tmp_path):
    path = Step(tmp_path / "in").op("x", np.float32([1]))
    (blocked := tmp_path / "out" / f"{path.name}.output.0.npy").mkdir(parents=True)
    result = cli("convert", path, "-o", tmp_path / "out")
    assert (result.exit_code, list((tmp_path / "out").iterdir())) == (2, [blocked])
