"""Exception dumps as real NPUs leave them: without kernel names or dtypes, and many alike."""

import shutil

import numpy as np
import pytest

import gedump
from synth.exceptions import cast_arguments, write_fault, write_kernel
from synth.megamoe import Job
from synth.operators import EPOCH

HANG_TIME = 1792201740 * 10**6
DAY = 86400 * 10**6


def test_like_dumps_fold_and_the_latest_leads_without_hex(cli, tmp_path):
    paths = [
        write_fault(tmp_path, cast_arguments(), HANG_TIME + day * DAY, stream=50 - day) for day in range(11)
    ]
    text = cli("analyze", tmp_path).stdout
    assert (text.count("raised an exception"), "the latest of 11 dumps" in text, "0x12" in text) == (
        1,
        True,
        False,
    )
    assert gedump.analyze(tmp_path).conclusion.evidence[0].file == str(paths[-1])
    assert "0x12d340000400" in cli("show", paths[0]).stdout


def test_kernel_descriptions_give_candidates_and_the_dtypes_that_they_agree_on(cli, tmp_path):
    folder = write_fault(tmp_path, cast_arguments(np.nan), HANG_TIME).parent
    write_kernel(folder, "Cast", ["float32"], "float16")
    write_kernel(folder, "Cast", ["float32"], "bfloat16")
    write_kernel(folder, "Abs", ["float32"], "float32")
    write_kernel(folder, "Other", ["float32"], "float16", tiling=64)
    findings = gedump.analyze(tmp_path)
    (report,) = findings.exceptions
    assert (findings.conclusion.op_name, findings.conclusion.certainty, len(report.kernels)) == (
        "Cast",
        "inferred",
        2,
    )
    assert [argument.inferred_dtype for argument in report.arguments] == ["FLOAT", None, None]
    assert report.oddities == ["argument 0 holds 1 NaN or Inf, read as FLOAT"]
    assert "dtype inferred" in cli("analyze", tmp_path).stdout


def test_zeros_and_overlapping_arguments_are_pointed_out(tmp_path):
    text = "addr:0x1000; size:256 bytes\naddr:0x1080; size:128 bytes"
    write_fault(tmp_path, [np.zeros(64, np.float32), np.ones(64, np.float16)], HANG_TIME, text=text)
    zeros, overlap = gedump.analyze(tmp_path).exceptions[0].oddities
    assert (zeros.startswith("argument 0 is all zeros"), "overlaps the one at 0x1080" in overlap) == (
        True,
        True,
    )


@pytest.mark.parametrize(("days", "incident", "cause"), [(0, 0, "stuck_core"), (30, None, "exception")])
def test_an_exception_joins_an_incident_only_if_their_times_agree(tmp_path, days, incident, cause):
    Job("a5", faults=[(1, 2, 4)]).write(tmp_path / "extra-info" / "data-dump")
    write_fault(tmp_path, cast_arguments(), HANG_TIME + days * DAY, stream=19, task=4332, device=1)
    findings = gedump.analyze(tmp_path)
    assert (findings.exceptions[0].incident, findings.conclusion.cause) == (incident, cause)


def test_an_exception_is_reported_with_its_arguments(cli, data):
    result = cli("analyze", data / "operator-dumps" / "extra-info", "--json")
    report = result.json["exceptions"][0]
    assert (result.exit_code, result.json["numerics"]) == (1, [])
    assert [report[key] for key in ("device", "stream_id", "task_id", "tiling_size")] == [0, 2, 5, 24]
    kinds = [argument["kind"] for argument in report["arguments"]]
    assert kinds == ["input", "input", "output", "workspace", "tiling data"]


def test_an_exception_stands_beside_the_incident_of_its_task(cli, data, tmp_path):
    shutil.copytree(data / "mc2-incidents" / "stuck-core", tmp_path, dirs_exist_ok=True)
    packed = next(tmp_path.rglob("5/mc2_exception_info_*"))
    twin = packed.with_name("exception_info." + packed.name.split(".", 1)[1])
    shutil.copy(next(data.rglob("exception_info.2.5.*")), twin)
    assert [report.incident for report in gedump.analyze(tmp_path).exceptions] == [0]
    assert "Task     A kernel raised an exception (device 5" in cli("analyze", tmp_path).stdout


def test_an_exception_is_recognised_from_inside_its_folder(data, tmp_path, monkeypatch):
    (folder := tmp_path / "extra-info" / "data-dump" / "0").mkdir(parents=True)
    shutil.copy(next(data.rglob("exception_info.2.5.*")), folder / f"Add.add.5.{EPOCH}")
    monkeypatch.chdir(folder)
    assert len(gedump.analyze(".").exceptions) == 1


@pytest.mark.parametrize("seconds", range(-3, 2))
def test_devices_that_fail_together_are_no_culprits_at_any_time_of_day(tmp_path, seconds):
    midnight = 1_792_195_200 * 10**6
    for device in range(8):
        write_fault(tmp_path, cast_arguments(), midnight + seconds * 10**6 + device * 250_000, device=device)
    assert gedump.analyze(tmp_path).conclusion.culprit_devices == []


@pytest.mark.parametrize(
    ("micros", "operators"), [(2000, ["block/cast"]), (600 * 10**6, ["block/cast", None])]
)
def test_the_dumps_of_cann_and_of_gedump_are_one_fault_with_a_name(cli, tmp_path, micros, operators):
    write_fault(tmp_path, cast_arguments()[:1], HANG_TIME, op_name="block/cast", text="failed")
    second = write_fault(tmp_path, cast_arguments(), HANG_TIME + micros, text="ub address out of bounds")
    findings = gedump.analyze(tmp_path)
    assert [report.op_name for report in findings.exceptions] == operators
    assert str(second) in [citation.file for citation in findings.conclusion.evidence]
    assert "ub address out of bounds" in cli("analyze", tmp_path).stdout


@pytest.mark.parametrize(("low", "high", "is_odd"), [(-1, 2**30 - 1, False), (-2, 5, True), (0, 2**30, True)])
def test_integers_that_are_unusual_for_indexes_are_pointed_out(tmp_path, low, high, is_odd):
    folder = write_fault(tmp_path, [np.int64([low, high, 1, 1]), np.ones(4, np.float16)], HANG_TIME).parent
    write_kernel(folder, "Gather", ["int64"], "float16")
    oddity = f"argument 0 ranges from {low} to {high}, unusual for indexes"
    assert gedump.analyze(tmp_path).exceptions[0].oddities == [oddity] * is_odd
