"""Traces, schemas and reprs."""

import copy
import json
import os
import subprocess
import sys
from collections import defaultdict
from itertools import pairwise
from pathlib import Path

import jsonschema
import numpy as np
import pytest

import gedump
from synth.operators import Step, step
from synth.values import values

SCHEMAS = Path(__file__).parents[2] / "docs" / "schemas"


def trace_of(cli, folder, file):
    cli("analyze", folder, "--trace", file)
    trace = json.loads(file.read_text())
    events = trace["traceEvents"]
    names = {
        (event["pid"], event["tid"]): event["args"].get("name")
        for event in events
        if event["name"].endswith("_name")
    }
    slices = defaultdict(list)
    for event in (event for event in events if event["ph"] == "X"):
        slices[names[event["pid"], 0], names[event["pid"], event["tid"]]].append(event)
    return trace, slices


def test_a_trace_has_a_process_per_rank_a_thread_per_core_and_a_slice_per_stage(cli, data, tmp_path):
    folder = data / "mc2-incidents" / "stuck-core"
    trace, slices = trace_of(cli, folder, tmp_path / "trace.json")
    assert "own clock origin" in trace["otherData"]["clock"]
    assert (len({rank for rank, _ in slices}), len(slices)) == (8, 8 * 72)
    stuck = slices["rank 5 CULPRIT (own clock origin)", "core 18 CULPRIT"]
    assert stuck[-1]["name"] == "MOE_GMM1_ACTIVATION"
    assert "not recorded" in stuck[-1]["args"]["end"]
    stamps = gedump.open(next((folder / "5").glob("mc2_*"))).records[18].stage_cycle
    assert stuck[0]["dur"] == pytest.approx((stamps[1] - stamps[0]) / 1000)  # Ascend 950 counts at 1 GHz.
    for core in slices.values():
        assert all(a["ts"] + a["dur"] == pytest.approx(b["ts"]) for a, b in pairwise(core))


def test_a_trace_of_windows_says_that_they_hold_no_times(cli, data, tmp_path):
    _, slices = trace_of(cli, data / "mc2-incidents" / "stuck-in-dispatch", tmp_path / "trace.json")
    assert {(rank.endswith("(no times recorded)"), len(core)) for (rank, _), core in slices.items()} == {
        (True, 1)
    }


def test_a_trace_without_incidents_is_valid_and_comes_with_a_warning(cli, tmp_path):
    step(tmp_path).op("a", np.float32([1]))
    assert "the trace is empty" in cli("analyze", tmp_path, "--trace", tmp_path / "trace.json").stderr
    assert json.loads((tmp_path / "trace.json").read_text())["traceEvents"] == []


def validator(command):
    schema = json.loads((SCHEMAS / f"{command}.json").read_text())
    jsonschema.Draft202012Validator.check_schema(schema)
    return jsonschema.Draft202012Validator(schema)


@pytest.mark.parametrize("command", ["analyze", "compare", "ls", "show"])
def test_the_published_schema_is_the_current_one(cli, command):
    assert json.loads(cli("schema", command).stdout) == validator(command).schema
    assert not validator(command).is_valid({"schema": 1})


def test_analyses_and_comparisons_fit_their_schemas(cli, data, tmp_path):
    findings = cli("analyze", data, "--json").json
    assert all(findings[key] for key in ("incidents", "numerics", "exceptions"))
    validator("analyze").validate(findings)
    validator("ls").validate(cli("ls", data, "--json").json)
    step(tmp_path / "mine").op("a", np.float32([1, np.nan]), np.int8([1]))
    step(tmp_path / "golden").op("a", np.float32([1, 2]), np.float32([1]))
    comparison = cli("compare", tmp_path / "mine", tmp_path / "golden", "--all-metrics", "--json").json
    assert all(comparison[key] for key in ("first_divergence", "unmatched"))
    validator("compare").validate(comparison)


def test_every_kind_of_file_fits_the_schema_of_show_and_has_a_short_repr(cli, data):
    files = [path for path in (data / "operator-dumps").rglob("*") if path.is_file()]
    files += (data / "mc2-incidents").glob("*/0/mc2_*")
    check, kinds = validator("show").validate, set()
    for path in files:
        view = cli("show", path, "--json").json
        check(view)
        kinds.add(view["kind"])
        if view["kind"] != "unreadable":
            text = repr(dump := gedump.open(path))
            assert text.startswith(f"<{type(dump).__name__} ")
            assert " at 0x" not in text
    assert kinds == {"operator", "mc2_packed", "mc2_window", "unreadable"}


def test_findings_say_what_they_are_at_a_prompt(data):
    findings = gedump.analyze(data / "mc2-incidents" / "stuck-core")
    assert repr(findings) == "<Findings in 8 files: 1 incidents, 0 numerics, 0 exceptions, 0 problems>"
    assert (
        repr(findings.incidents)
        == "[<Incident stuck_core: MegaMoe, culprits [5], stage MOE_GMM1_ACTIVATION>]"
    )


@pytest.mark.parametrize("options", [[], ["--json"]])
def test_names_that_the_terminal_cannot_encode_are_escaped(tmp_path, options):
    Step(tmp_path / os.fsdecode(b"\xff")).op("算子", np.float32([np.nan]))
    command = [sys.executable, "-m", "gedump", "analyze", tmp_path, *options]
    result = subprocess.run(command, capture_output=True, env=os.environ | {"PYTHONIOENCODING": "latin-1"})
    assert (result.returncode, result.stderr, rb"\u7b97\u5b50" in result.stdout) == (1, b"", True)


def test_no_paths_are_no_all_clear():
    with pytest.raises(gedump.GedumpError, match="no paths"):
        gedump.analyze([])


def test_progress_rises_to_the_number_of_files(tmp_path):
    folder = step(tmp_path / "run")
    for index in range(100):
        folder.op(f"op{index}", values())
    for work in (
        lambda progress: gedump.analyze(tmp_path / "run", progress=progress),
        lambda progress: gedump.compare(tmp_path / "run", tmp_path / "run", progress=progress),
        lambda progress: gedump.convert(tmp_path / "run", tmp_path / "out", progress=progress),
    ):
        calls = []
        work(lambda done, total, calls=calls: calls.append((done, total)))
        assert (len(set(calls)) > 1, calls[-1]) == (True, (100, 100))
        assert calls == sorted(calls)


@pytest.mark.parametrize("duplicate", [copy.copy, copy.deepcopy])
def test_a_copy_of_findings_gives_the_same_page_and_trace(data, duplicate):
    findings = gedump.analyze([data / "operator-dumps", data / "mc2-incidents" / "stuck-core"])
    assert gedump.html_page(duplicate(findings)) == gedump.html_page(findings)
    assert gedump.trace_json(duplicate(findings)) == gedump.trace_json(findings)
