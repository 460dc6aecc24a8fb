"""What a release offered keeps working, and what it wrote keeps opening. Only additions are allowed."""

import json
import os
import re
import subprocess
import sys
import tarfile
from pathlib import Path

import numpy as np
import pytest

import gedump
from synth.surface import surface

RELEASED = Path(__file__).parent / "released"
SNAPSHOTS = Path(__file__).parent / "snapshots"
# Sentences for people, which a release may reword.
PROSE = {"description", "evidence", "notes", "message", "reason", "notices", "headline", "advice"}
RELEASES = ["c177bb9", "c553917"]
# `load` makes these. No page shows how to build one.
NOT_BUILT_BY_USERS = {"/names/Job/parameters", "/names/Operator/parameters"}
CORRECTED = [
    r".*/ignored",  # The tables beside a dump.json are read.
    r".*/members/\d+/seconds",  # They were counted from a line without a year.
    r".*/numerics/\d+/repeats",  # A backward call is no repeat of the forward call whose values it uses.
    r"analyze run-nan --json/1/numerics/[1-9].*",  # The entry for rank 1's input data was missing.
    r"analyze run-nan --json/1/conclusion/certainty",  # The culprit's inputs were not recorded.
]


def call_breaks(old, new):
    """Old parameters keep their names, defaults and positions. New ones have a default."""
    if any(name.startswith("_") for name, _, _ in old):
        return False  # It takes private fields, so no user calls it.
    positional = [item for item in old if item[1] != "KEYWORD_ONLY"]
    added = [item for item in new if item not in old]
    return (
        new[: len(positional)] != positional
        or any(item not in new for item in old)
        or any(default is None and not kind.startswith("VAR_") for _, kind, default in added)
    )


def losses(old, new, lists_break, path=""):
    """The places where `new` does not hold what `old` holds. Without a rule, lists must be equal."""
    if isinstance(old, dict) and isinstance(new, dict):
        for key, value in old.items():
            if key not in new:
                yield f"{path}/{key}"
            elif key not in PROSE or isinstance(value, dict):
                yield from losses(value, new[key], lists_break, f"{path}/{key}")
    elif isinstance(old, list) and isinstance(new, list):
        if lists_break is None and len(old) == len(new):
            for index, pair in enumerate(zip(old, new, strict=True)):
                yield from losses(*pair, None, f"{path}/{index}")
        elif lists_break is None or lists_break(old, new):
            yield path
    elif old != (pytest.approx(new) if isinstance(new, float) else new):
        yield path


def choices_break(old, new):
    return any(all(list(losses(item, other, choices_break)) for other in new) for item in old)


@pytest.mark.parametrize("release", RELEASES)
def test_names_signatures_defaults_and_flags_are_only_added_to(data, tmp_path, release):
    released = json.loads((RELEASED / release / "interface.json").read_text())
    assert set(losses(released, surface(data, tmp_path), call_breaks)) <= NOT_BUILT_BY_USERS


@pytest.mark.parametrize(
    ("new", "is_broken"),
    [
        (
            [["a", "POSITIONAL_OR_KEYWORD", None], ["b", "KEYWORD_ONLY", "1"], ["c", "KEYWORD_ONLY", "2"]],
            False,
        ),
        (
            [["a", "POSITIONAL_OR_KEYWORD", None], ["b", "KEYWORD_ONLY", "1"], ["c", "KEYWORD_ONLY", None]],
            True,
        ),
        ([["a", "POSITIONAL_OR_KEYWORD", None], ["renamed", "KEYWORD_ONLY", "1"]], True),
        ([["a", "POSITIONAL_OR_KEYWORD", None], ["b", "KEYWORD_ONLY", "2"]], True),
    ],
)
def test_the_guard_tells_an_addition_from_a_break(new, is_broken):
    old = [["a", "POSITIONAL_OR_KEYWORD", None], ["b", "KEYWORD_ONLY", "1"]]
    assert bool(list(losses({"f": old}, {"f": new}, call_breaks))) == is_broken


@pytest.mark.parametrize(
    "path", sorted(RELEASED.glob("*/*.schema.json")), ids=lambda path: f"{path.parent.name}-{path.stem}"
)
def test_a_schema_extends_the_released_one(cli, path):
    current = json.loads(cli("schema", path.name.partition(".")[0]).stdout)
    assert list(losses(json.loads(path.read_text()), current, choices_break)) == []


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    folder = tmp_path_factory.mktemp("stored")
    for release in RELEASES:
        with tarfile.open(RELEASED / release / "files.tar.xz") as archive:
            archive.extractall(folder / release, filter="data")
    return folder


def answers(cli, folder):
    for command, (status, output) in json.loads((folder / "answers.json").read_text()).items():
        result = cli(*command.split())
        for path in losses([status, output], [result.exit_code, result.json], None, command):
            if folder.name != "c553917" or not re.fullmatch("|".join(CORRECTED), path):
                yield path


@pytest.mark.parametrize("release", RELEASES)
def test_stored_files_give_the_answers_that_they_gave(cli, stored, monkeypatch, release):
    monkeypatch.chdir(stored / release)
    assert list(answers(cli, stored / release)) == []


def test_tensors_and_output_names_of_version_2_keep_their_values(stored):
    first = gedump.load(stored / "c553917" / "watch-tensors")["Module.0.Linear.forward.0"]
    np.testing.assert_allclose(first.inputs[0].numpy(), np.linspace(-1, 1, 12).reshape(3, 4), atol=1e-6)
    dump = gedump.open(next((stored / "c553917" / "capture").rglob("MatMul.*")))
    assert dump.attributes == {"gedump.output_names": "m"}
    assert dump.outputs[0].numpy().tolist() == [[10, 20, 30], [6, 6, 6]]


def test_tensors_and_launches_of_version_1_keep_their_values(stored):
    dump = gedump.open(next((stored / "c177bb9" / "tensors").rglob("Square.*")))
    np.testing.assert_array_equal(dump.inputs[0].numpy(), np.float16([[1, 2], [3, 300]]), strict=True)
    np.testing.assert_array_equal(dump.outputs[0].numpy(), np.float16([[1, 4], [9, np.inf]]), strict=True)
    (launch,) = (stored / "c177bb9" / "launch").iterdir()
    assert json.loads((launch / "kernel_config.bin").read_text())["input_size"] == "8;8"
    assert (launch / "input_0.bin").read_bytes() == dump.inputs[0].raw().tobytes()


def test_the_samples_give_the_released_json(cli, data, stored, monkeypatch):
    monkeypatch.chdir(data)
    assert list(answers(cli, stored / "c177bb9" / "samples")) == []


@pytest.mark.parametrize("group", ["mc2-incidents", "operator-dumps"])
def test_the_samples_read_as_in_their_snapshot(cli, data, monkeypatch, group):
    """Text may change. After reading the difference, run with UPDATE_SNAPSHOTS=1."""
    monkeypatch.chdir(data / group)
    samples = sorted(path.name for path in Path().iterdir() if path.is_dir())
    text = "\n".join(f"$ gedump analyze {name}\n{cli('analyze', name).stdout}" for name in samples)
    if os.environ.get("UPDATE_SNAPSHOTS"):
        (SNAPSHOTS / f"{group}.txt").write_text(text)
    assert text == (SNAPSHOTS / f"{group}.txt").read_text()


def test_the_stub_describes_the_core():
    command = [
        sys.executable,
        "-m",
        "mypy.stubtest",
        "gedump._core",
        "--allowlist",
        RELEASED / "stub-gaps.txt",
    ]
    result = subprocess.run(command, capture_output=True, text=True, cwd=RELEASED.parent.parent)
    assert result.returncode == 0, result.stdout
