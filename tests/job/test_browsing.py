"""Plain arrays, `ls`, `load` and the filters."""

import json
import os
import struct

import ml_dtypes
import numpy as np
import pytest

import gedump
from synth.megamoe import Job
from synth.operators import step

X = np.arange(12, dtype=np.float32).reshape(3, 4)
NAN = np.where(X == 5, np.nan, X)


def save_safetensors(path, **arrays):
    header, end = {"__metadata__": {"format": "pt"}}, 0
    for name, array in arrays.items():
        dtype = {"float32": "F32", "bfloat16": "BF16"}[array.dtype.name]
        header[name] = {
            "dtype": dtype,
            "shape": array.shape,
            "data_offsets": [end, end := end + array.nbytes],
        }
    text = json.dumps(header).encode()
    path.write_bytes(
        struct.pack("<Q", len(text)) + text + b"".join(array.tobytes() for array in arrays.values())
    )


def save_files(path, **arrays):
    path.mkdir()
    for name, array in arrays.items():
        np.save(path / name, np.asfortranarray(array))


SAVERS = {"a.npz": np.savez, "b.npz": np.savez_compressed, "c.safetensors": save_safetensors, "d": save_files}


@pytest.mark.parametrize("name", SAVERS)
def test_arrays_are_analysed_browsed_and_compared_by_name(cli, tmp_path, name):
    SAVERS[name](path := tmp_path / name, first=X, second=NAN, third=NAN)
    assert [finding.op_name for finding in gedump.analyze(path).numerics] == ["second", "third"]
    np.testing.assert_array_equal(gedump.load(path)["second"].outputs[0].numpy(), NAN)
    assert gedump.compare(path, {"third": NAN, "second": NAN, "first": X}).exit_status == 0
    assert gedump.compare({"first": X, "second": X}, path).first_divergence.op_name == "second"
    shown = cli("show", path / "second.npy" if path.is_dir() else path, "--json").json["tensors"]
    assert {tensor["name"]: tensor["statistics"]["nan"] for tensor in shown}["second"] == 1


def test_two_arrays_compare_in_memory_and_as_bare_file_names(cli, tmp_path, monkeypatch):
    assert [gedump.compare(X.astype(ml_dtypes.bfloat16), other).exit_status for other in (X, -X)] == [0, 1]
    monkeypatch.chdir(tmp_path)
    np.save("a.npy", X)
    np.save("b.npy", X.astype(">f8"))
    assert cli("compare", "a.npy", "b.npy").exit_code == 0
    with pytest.raises(gedump.GedumpError, match="no array of numbers"):
        gedump.compare({"a": "text"}, {"a": X})


def test_a_raw_file_needs_its_dtype_and_must_fit_its_shape(cli, tmp_path):
    NAN.tofile(path := tmp_path / "output.bin")
    np.save(tmp_path / "golden.npy", NAN)
    assert "--dtype" in gedump.analyze(path).problems[0].message
    assert gedump.analyze(path, dtype="fp32", shape="3x-1").verdict.tensors[0].shape == [3, 4]
    assert "48 bytes are not" in gedump.analyze(path, dtype=np.float32, shape=(5, 2)).problems[0].message
    assert (
        cli("compare", path, tmp_path / "golden.npy", "--dtype", "float32", "--shape", "(3, 4)").exit_code
        == 0
    )


def test_a_cut_container_of_arrays_yields_the_rest_and_a_problem(tmp_path):
    for name in "b.npz", "c.safetensors":
        SAVERS[name](
            path := tmp_path / name, first=NAN, second=np.random.default_rng(0).random(9000, np.float32)
        )
        path.write_bytes(path.read_bytes()[:5000])
        findings = gedump.analyze(path)
        assert (findings.verdict.op_name, len(findings.problems)) == ("first", 1)


def test_weights_and_data_sets_count_only_when_named_or_alone(tmp_path):
    save_files(tmp_path / "data", labels=NAN)
    save_safetensors(weights := tmp_path / "model.safetensors", bias=NAN)
    assert len(gedump.analyze(tmp_path).numerics) == 2
    step(tmp_path / "dumps").op("clean", X)
    findings = gedump.analyze(tmp_path)
    assert (findings.exit_status, findings.ignored, "2 array files left out" in findings.notes[0]) == (
        0,
        2,
        True,
    )
    assert gedump.analyze([tmp_path, weights]).verdict.op_name == "bias"
    assert gedump.analyze([tmp_path, tmp_path / "data"]).verdict.op_name == "labels"


def test_the_converted_dumps_of_a_hang_are_no_all_clear(tmp_path):
    Job("a5", faults=[(1, 2, 4)]).write(tmp_path / "job")
    gedump.convert(tmp_path / "job", tmp_path / "arrays")
    assert gedump.analyze(tmp_path / "arrays").exit_status == 2


@pytest.mark.parametrize("order", ["az", "za"])
def test_any_loose_array_of_mine_that_is_not_compared_prevents_an_all_clear(order):
    assert gedump.compare(dict.fromkeys(order, X), {"z": X}).exit_status == 2


@pytest.fixture
def tree(tmp_path):
    for device in range(2):
        for number in range(3):
            folder = step(tmp_path / "tree", device, number)
            folder.op("layer.0/add", X, inputs=[X], op_type="Add")
            folder.op("layer.1/exp", NAN if (device, number) == (1, 2) else X, inputs=[X], op_type="Exp")
    return tmp_path / "tree"


def test_the_output_of_convert_gives_the_verdict_of_its_dumps(tree, tmp_path):
    gedump.convert(tree, tmp_path / "arrays")
    findings = gedump.analyze(tmp_path / "arrays")
    assert (findings.operators, findings.verdict.op_name, findings.verdict.step) == (12, "layer_1_exp", 2)


@pytest.mark.parametrize(
    "filters",
    [
        ["--op", "Exp"],
        ["--ignore", "layer.0/*", "--step", "1-2"],
        ["--rank", "1"],
        ["--op", "*add", "--rank", "0"],
    ],
)
def test_convert_writes_what_ls_lists_with_the_same_filters(cli, tree, tmp_path, filters):
    listed = cli("ls", tree, *filters, "--json").json["steps"]
    files = [os.path.relpath(item["file"], tree) for one in listed for item in one["operators"]]
    assert cli("convert", tree, "-o", tmp_path / "out", *filters).exit_code == 0
    written = [str(path.relative_to(tmp_path / "out")) for path in (tmp_path / "out").rglob("*.npy")]
    assert sorted(written) == sorted(f"{file}.{role}.0.npy" for file in files for role in ("input", "output"))
    assert 0 < len(files) < 12


def test_convert_numbers_ranks_as_ls_does_and_leaves_out_the_problems_of_others(tmp_path):
    for host in "host0", "host1":
        for device in range(2):
            path = step(tmp_path / "job" / host, device).op("add", X)
        (logs := tmp_path / "job" / host / "debug" / "device-0").mkdir(parents=True)
        (logs / "device-7_20260101120000000.log").write_text(
            "[INFO] CCECPU(7,aicpu):2026-01-01-12:00:00.000.000 x\n"
        )
    path.write_bytes(b"cut")
    converted = gedump.convert(tmp_path / "job", tmp_path / "out", rank=2)
    assert (["/host1/20260101120000/0/" in file for file in converted.files], converted.problems) == (
        [True],
        [],
    )
    assert gedump.convert(tmp_path / "job", tmp_path / "out", rank=3).problems[0].file == str(path)


def test_convert_filters_arrays_by_name_and_mc2_dumps_by_rank(tmp_path):
    save_safetensors(path := tmp_path / "model.safetensors", first=X, second=X)
    assert gedump.convert(path, tmp_path / "a", op="s*").files == [str(tmp_path / "a" / "model.second.npy")]
    assert (
        gedump.convert(path, tmp_path / "a", op="t*").problems[0].message == "nothing is left after --op t*"
    )
    Job("a5", faults=[(1, 2, 4)]).write(tmp_path / "job")
    folders = {
        os.path.basename(os.path.dirname(file))
        for file in gedump.convert(tmp_path / "job", tmp_path / "b", rank=1).files
    }
    assert folders == {"1"}


def test_a_job_is_browsed_at_a_prompt(tree):
    job = gedump.load(tree)
    assert repr(job) == "<Job of 12 files, 1 host, 12 operator runs, 0 problems>"
    assert [(item.device, item.step, item.op_type) for item in job][:3] == [
        (0, 0, "Add"),
        (0, 0, "Exp"),
        (0, 1, "Add"),
    ]
    np.testing.assert_array_equal(job.find("*exp")[-1].outputs[0].numpy(), NAN)
    assert (job["layer.0/add"].inputs[0].stats.max, "nothing" in job) == (11, False)
    (record,) = [record for record in job.records() if record["nan"]]
    assert (record["op_name"], record["device"], record["step"], record["role"]) == (
        "layer.1/exp",
        1,
        2,
        "output",
    )


def test_ls_lists_operators_and_other_evidence(cli, tree):
    Job("a5", faults=[(1, 2, 4)]).write(tree / "extra-info" / "data-dump")
    listed = cli("ls", tree, "--json").json
    assert (listed["hosts"], listed["runs"], len(listed["steps"])) == (["tree"], ["20260101120000"], 6)
    assert listed["steps"][-1]["operators"][1]["tensors"][1]["nan"] == 1
    assert listed["others"][1]["holds"] == "MegaMoe: rank 1 in MOE_GMM1_ACTIVATION of execution 3"
    assert cli("ls", tree, "--op", "Exp", "--step", "0-1", "--rank", 1).stdout.count("layer.1/exp") == 4


@pytest.mark.parametrize(
    ("options", "status", "operators"),
    [
        ("--op layer.1/*", 1, 6),
        ("--ignore Exp", 0, 6),
        ("--step 0|1", 0, 8),
        ("--step 0 --step 2 --rank 1", 1, 4),
        ("--rank 0", 0, 6),
        ("--op nothing", 2, 0),
    ],
)
def test_filters_narrow_analyze_and_compare_and_say_so(cli, tree, options, status, operators):
    result = cli("analyze", tree, *options.split(), "--json")
    assert (result.exit_code, result.json["operators"]) == (status, operators)
    assert f"filtered by {options}" in result.json["notes"][0]
    assert len(cli("compare", tree, tree, *options.split(), "--json").json["tensors"]) == 2 * operators


def test_a_rank_that_is_filtered_out_is_not_missing(tmp_path):
    Job("a5", faults=[(1, 2, 4)]).write(tmp_path)
    assert gedump.analyze(tmp_path, rank=[0, 2]).conclusion.cause == "stuck_core"


def test_runs_that_are_moved_to_disk_come_back_the_same(tree, monkeypatch):
    in_memory = gedump.load(tree).records()
    monkeypatch.setattr("gedump.job.steps._IN_MEMORY", 3)
    assert gedump.load(tree).records() == in_memory
    assert gedump.analyze(tree).conclusion.op_name == "layer.1/exp"
