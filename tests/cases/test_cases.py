"""Runs every case. After reading a difference from a snapshot, run with UPDATE_SNAPSHOTS=1."""

import gc
import json
import os
from functools import partial
from importlib import import_module
from pathlib import Path

import pytest

from gedump.diagnosis import dataflow
from gedump.diagnosis.collective_hang import rules as collective_rules
from gedump.diagnosis.crash import rules as crash_rules
from gedump.diagnosis.mc2_hang import staged, windows
from gedump.job.runs import Run
from gedump.records.logs import Installed
from gedump.records.standstills import Standstill

HERE = Path(__file__).parent
CASES = {
    f"{path.parent.name}/{name}": build
    for path in sorted(HERE.glob("*/builders.py"))
    for name, build in vars(import_module(f"cases.{path.parent.name}.builders")).items()
    if hasattr(build, "expected")
}


def verdict(output, *, names_operator):
    if "first_divergence" in output:
        first = output["first_divergence"]
        return (first["cause"], first["op_name"], None) if first else (None, [], None)
    if not (told := output["conclusion"]):
        return None, [], None
    return told["cause"], told["op_name"] if names_operator else told["culprit_ranks"], told["certainty"]


def as_lines(text):
    """A line for each entry of a list. The last digits of a sum depend on the processor."""
    output = json.loads(text, parse_float=lambda number: float(f"{float(number):.4g}"))
    lines = []
    for key, value in output.items():
        entries = ",\n  ".join(map(json.dumps, value)) if isinstance(value, list) else ""
        lines.append(f' "{key}": ' + (f"[\n  {entries}]" if entries else json.dumps(value)))
    return "{\n" + ",\n".join(lines) + "\n}\n"


@pytest.mark.parametrize("name", CASES)
def test_a_case_gives_its_verdict_and_its_snapshots(cli, tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    build, root = CASES[name], Path("job")
    root.mkdir()
    options = build(root) or ()
    command = ["compare", "job/mine", "job/golden"] if name.startswith("comparison/") else ["analyze", "job"]
    text, data = cli(*command, *options), cli(*command, *options, "--json")
    assert verdict(data.json, names_operator=isinstance(build.expected[1], str)) == build.expected
    assert not build.rule or (data.json["conclusion"] or {}).get("rule", build.rule) == build.rule
    for ending, found in ("txt", f"{text.stdout}\nexit {text.exit_code}\n"), ("json", as_lines(data.stdout)):
        if os.environ.get("UPDATE_SNAPSHOTS"):
            (HERE / f"{name}.{ending}").write_text(found)
        assert found == (HERE / f"{name}.{ending}").read_text()


@pytest.mark.parametrize("name", [name for name in CASES if name.startswith("nan/")])
def test_the_size_of_a_batch_does_not_change_a_report(cli, tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(dataflow, "_BATCH", 1)
    monkeypatch.setattr(
        gc, "collect", partial(gc.collect, 1)
    )  # A full collection is slow in a large test run.
    Path("job").mkdir()
    options = CASES[name](Path("job")) or ()
    assert as_lines(cli("analyze", "job", *options, "--json").stdout) == (HERE / f"{name}.json").read_text()


@pytest.mark.parametrize(
    ("diagnosis", "rules"),
    [
        ("crash", crash_rules.RULES),
        ("collective_hang", collective_rules.RULES),
        ("mc2_hang", staged.RULES + windows.RULES),
    ],
)
def test_every_rule_has_a_reason_and_a_case(diagnosis, rules):
    decided = {build.rule for name, build in CASES.items() if name.startswith(f"{diagnosis}/")}
    assert [rule.__name__ for rule in rules if rule.__name__ not in decided or not rule.__doc__] == []


@pytest.mark.parametrize("name", [name for name in CASES if not name.startswith("comparison/")])
def test_a_diagnosis_that_is_not_asked_would_have_found_nothing(cli, tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    # `standstill` and `versions` count on having their evidence.
    has = Run.has
    monkeypatch.setattr(Run, "has", lambda run, kind: has(run, kind) or kind not in (Standstill, Installed))
    Path("job").mkdir()
    options = CASES[name](Path("job")) or ()
    assert as_lines(cli("analyze", "job", *options, "--json").stdout) == (HERE / f"{name}.json").read_text()


def test_every_snapshot_has_a_case():
    assert {f"{path.parent.name}/{path.stem}" for path in HERE.glob("*/*.txt")} == set(CASES)
