"""The rules of docs/architecture.md that import-linter cannot see."""

import ast
import json
import re
import shutil
import subprocess
import sys
from pathlib import Path
from string import Formatter

import jsonschema
from radon.complexity import cc_visit

import gedump
from gedump.diagnosis import diagnoses
from gedump.diagnosis.finding import Finding, Level, all_clear
from gedump.formats import readers
from gedump.formats.reader import Reader
from gedump.job import listing
from gedump.on_demand import OnDemand
from gedump.records.base import Record
from gedump.records.facts import Fact
from gedump.records.where import Moment, Process, Where
from gedump.report import wording

PACKAGE = Path(gedump.__file__).parent
SOURCES = {path.relative_to(PACKAGE): path.read_text() for path in PACKAGE.rglob("*.py")}
NODES = [(path, node) for path, text in SOURCES.items() for node in ast.walk(ast.parse(text))]
SENTENCES = {
    name: sentence
    for path in (PACKAGE / "report" / "sentences").iterdir()
    for name, (_, sentence) in wording.sentences_of(path.stem).items()
}
FACTS = [
    (node.args[0].value, {keyword.arg for keyword in node.keywords})
    for _, node in NODES
    if isinstance(node, ast.Call)
    and getattr(node.func, "id", "") == "Fact"
    and isinstance(node.args[0], ast.Constant)
]


def test_every_fact_has_a_sentence_that_uses_just_its_values():
    def placeholders(name):
        return {field.partition("[")[0] for _, field, _, _ in Formatter().parse(SENTENCES[name]) if field}

    assert [name for name, values in FACTS if placeholders(name) != values - {"file", "line"}] == []


def test_every_sentence_is_used():
    headlines = {name for name in SENTENCES if wording.advice_for(*name.split("."))}
    missing = {f"{source}.missing" for source in wording.sources()}
    assert SENTENCES.keys() - dict(FACTS).keys() - headlines - missing == set()


def test_diagnoses_leave_the_comparing_of_clocks_to_job():
    reads = [path for path, node in NODES if getattr(node, "attr", "") in ("micros", "seconds")]
    assert [path for path in reads if path.parts[0] in ("diagnosis", "comparison", "values")] == []


def test_no_module_imports_anothers_private_name():
    imports = [node for _, node in NODES if isinstance(node, ast.ImportFrom)]
    assert {item.name for node in imports for item in node.names if item.name.startswith("_")} <= {"_core"}


def test_no_function_has_a_complexity_of_20():
    blocks = [(path, block) for path, text in SOURCES.items() for block in cc_visit(text)]
    assert [(path, block.name) for path, block in blocks if block.complexity >= 20] == []


def test_every_function_that_is_imported_on_demand_exists():
    calls = [
        node for _, node in NODES if isinstance(node, ast.Call) and getattr(node.func, "id", "") == "OnDemand"
    ]
    assert len([OnDemand(call.args[0].value).resolve() for call in calls]) > len(diagnoses.DIAGNOSES)


def test_a_log_loads_no_other_reader_or_diagnosis(tmp_path):
    script = (
        "import sys; from gedump.cli import main\ntry: main(['analyze', '-'])\nfinally: print(*sys.modules)"
    )
    log = 'Traceback (most recent call last):\n  File "a.py", line 1, in f\nKeyError: 1\n'
    result = subprocess.run([sys.executable, "-c", script], input=log, capture_output=True, text=True)
    others = r"numpy|jinja2|polib|rich|gedump\.diagnosis\.(nan|slow|training|\w+_hang)\.(?!details)"
    others += r"|gedump\.formats\.(mc2|msprobe|profiles)"
    assert (result.returncode, re.findall(rf" ({others})", result.stdout)) == (1, [])


class StepTime(Record):
    milliseconds: int


def read_times(files, request):
    for file in files:
        where = Where(file.folder.location, "host", rank=int(file.name.split(".")[0]))
        yield StepTime(file, where, Moment(), int(file.span.read(0, 20)))


def slow_ranks(run):
    slowest = max(run.of(StepTime), key=lambda time: time.milliseconds, default=None)
    if slowest and slowest.milliseconds < 100:
        yield all_clear(Fact("times.even"))
    elif slowest:
        culprit = Process(rank=slowest.where.rank)
        yield Finding(
            cause="slow_rank",
            level=Level.HANG,
            headline=Fact("times.slow", who=culprit),
            facts=[Fact("times.takes", file=slowest.file.path, milliseconds=slowest.milliseconds)],
            culprits=[culprit],
        )


TIMES = """
is_source = true
[parts]
slow = "{who} is slow"
even = "no rank is slow"
[Why]
takes = "a step takes {milliseconds} ms"
[advice]
slow_rank = ["look at its host"]
"""


def test_a_new_diagnosis_is_a_reader_a_function_its_sentences_and_two_lines(cli, tmp_path, monkeypatch):
    reader = Reader(name="step times", knows_name=lambda file: file.name.endswith(".ms"), read=read_times)
    monkeypatch.setattr(listing, "READERS", (*readers.READERS, reader))
    monkeypatch.setitem(readers.BY_NAME, reader.name, reader)
    monkeypatch.setattr(
        diagnoses, "DIAGNOSES", (*diagnoses.DIAGNOSES, diagnoses.Diagnosis(slow_ranks, (StepTime,)))
    )
    folder = shutil.copytree(PACKAGE / "report" / "sentences", tmp_path / "sentences")
    (folder / "times.toml").write_text(TIMES)
    monkeypatch.setattr(wording, "_FOLDER", folder)
    for rank, milliseconds in enumerate([90, 400, 95]):
        (tmp_path / f"{rank}.ms").write_text(str(milliseconds))

    result = cli("analyze", tmp_path, "--html", tmp_path / "page.html")
    assert (result.exit_code, result.stdout.splitlines()[:5]) == (
        1,
        [
            "Rank 1 is slow",
            "",
            "Culprit  rank 1",
            "Why      a step takes 400 ms",
            "Next     look at its host",
        ],
    )
    assert "Rank 1 is slow" in (tmp_path / "page.html").read_text()
    jsonschema.validate(cli("analyze", tmp_path, "--json").json, json.loads(cli("schema", "analyze").stdout))
    assert cli("analyze", tmp_path, "--json").json["conclusion"]["rule"] == "slow_ranks"
    assert cli("ls", tmp_path).exit_code == 0
    (tmp_path / "1.ms").write_text("92")
    healthy = cli("analyze", tmp_path)
    assert (healthy.exit_code, "no rank is slow" in healthy.stdout) == (0, True)
