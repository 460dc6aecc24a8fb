"""The catalogue, and reports in Chinese."""

import json
import re
import shutil
import subprocess
from pathlib import Path
from string import Formatter

import numpy as np
import polib
import pytest
from rich.cells import cell_len

import catalogue
import gedump
from cases.test_cases import CASES
from gedump import translation
from gedump.demo import record_hang, record_overflow, write_logs
from gedump.report.wording import phrase
from synth.operators import step

ENTRIES = {entry.msgid: entry for entry in polib.pofile(translation.catalogue_path("zh"))}
_NAMES = {"NaN", "Inf", "#"}
CHINESE = re.compile("[\u4e00-\u9fff]")
GLOSSARY = (Path(__file__).parents[2] / "docs" / "glossary.md").read_text("utf-8")


def placeholders(message):
    """Each name with its kind of format. Chinese needs no choice between one and several."""
    found = set()
    for _, name, spec, conversion in Formatter().parse(message):
        if name and not re.fullmatch(r"[^?].*/.*", spec):
            found.add((name, "?" if spec.startswith("?") else spec.partition(" ")[0], conversion))
        if name and spec.startswith("?"):
            found.add((name, spec.count("_")))
    return found


def test_the_catalogue_has_just_the_messages_of_the_source():
    assert ENTRIES.keys() ^ catalogue.messages().keys() == set(), "run make catalogue"


def test_every_message_has_a_translation_with_its_placeholders():
    assert [message for message, entry in ENTRIES.items() if not entry.translated()] == []
    assert [key for key, entry in ENTRIES.items() if placeholders(key) != placeholders(entry.msgstr)] == []


def test_every_sentence_of_several_words_is_in_chinese():
    def is_sentence(message):
        return len(re.findall("[a-z]{2,}", re.sub(r"\{.*?\}", "", message))) > 2

    sentences = (entry for message, entry in ENTRIES.items() if is_sentence(message))
    assert [entry.msgid for entry in sentences if not CHINESE.search(entry.msgstr)] == []


@pytest.mark.parametrize(
    "term",
    [
        "collective",
        "culprit",
        "eager mode",
        "equals",
        "exception dump",
        "golden",
        "history",
        "mask",
        "reference",
        "reproducer",
        "suspect",
    ],
)
def test_the_translations_use_the_terms_of_the_glossary(term):
    chinese = re.search(rf"^\| {term} \| (.*?) \|", GLOSSARY, re.MULTILINE)[1]
    using = [
        entry
        for message, entry in ENTRIES.items()
        if re.search(rf"\b{term}s?\b", re.sub(r"\{\w+", "", message), re.IGNORECASE)
    ]
    assert using
    assert [entry.msgid for entry in using if chinese not in entry.msgstr] == []


@pytest.mark.skipif(not shutil.which("msgfmt"), reason="needs GNU gettext")
def test_the_tools_of_gettext_accept_the_catalogue():
    assert subprocess.run(["msgfmt", "-o", "-", translation.catalogue_path("zh")], capture_output=True).stdout


@pytest.fixture
def unknown_messages(monkeypatch):
    """Those that were asked for, and that no call in the source has marked."""
    asked, known = set(), translation._catalogue("zh")
    monkeypatch.setattr(known, "_fallback", None)
    known.add_fallback(type("Spy", (), {"gettext": lambda self, message: asked.add(message) or message})())
    return lambda: {text for text in asked if catalogue.has_text(text) and text.isascii()} - _NAMES


@pytest.mark.parametrize("name", CASES)
def test_a_case_has_a_chinese_report_and_page_and_the_same_json(
    cli, tmp_path, monkeypatch, unknown_messages, name
):
    monkeypatch.chdir(tmp_path)
    Path("job").mkdir()
    command = ["compare", "job/mine", "job/golden"] if name.startswith("comparison/") else ["analyze", "job"]
    command += CASES[name](Path("job")) or ()
    english, text = cli(*command, "--json"), cli(*command, "--lang", "zh")
    both = cli(*command, "--lang", "zh", "--json", "--html", "page.html")
    details = {problem["message"] for problem in english.json["problems"]}
    assert (both.stdout, text.exit_code) == (english.stdout, english.exit_code)
    assert unknown_messages() <= details
    headline = re.search("<h1>(.*)</h1>", Path("page.html").read_text("utf-8"))[1]
    assert CHINESE.search(headline)
    assert CHINESE.search(text.stdout.partition("\n")[0])
    assert not re.search(r"^[A-Z][a-z]+  ", text.stdout, re.MULTILINE)


def test_columns_line_up_with_wide_characters(cli, tmp_path):
    lines = cli("analyze", record_overflow(str(tmp_path)), "--lang", "zh").stdout.splitlines()
    assert {cell_len(re.match(r"\S* +", line)[0]) for line in lines[2:] if line} - {9} == {
        cell_len(re.match(r"\S* +", line)[0]) for line in lines if "最小值" in line
    }
    header = next(index for index, line in enumerate(lines) if "最小值" in line)
    start = cell_len(lines[header].partition("最小值")[0])
    assert start == cell_len(re.match(r".*?\] +", lines[header + 1])[0])


def test_quoted_lines_stay_as_they_are(cli, tmp_path):
    line = "ValueError: 批次 为空 and the batch is empty"
    (tmp_path / "job.log").write_text(
        f'Traceback (most recent call last):\n  File "a.py", line 1, in f\n{line}\n'
    )
    assert cli("analyze", tmp_path, "--lang", "zh").stdout.startswith(f"作业抛出 {line}\n")


@pytest.mark.parametrize(
    ("environment", "before", "after", "is_chinese"),
    [
        ({"LANG": "zh_CN.UTF-8"}, [], [], True),
        ({"LANGUAGE": "zh_CN:zh", "LANG": "C.UTF-8"}, [], [], True),
        ({"LC_ALL": "C", "LANG": "zh_CN.UTF-8"}, [], [], False),
        ({"LANG": "de_DE.UTF-8"}, [], [], False),
        ({"LANG": "zh_CN.UTF-8"}, [], ["--lang", "en"], False),
        ({"LANG": "C"}, ["--lang", "zh"], [], True),
    ],
)
def test_the_language_is_that_of_the_option_or_else_of_the_locale(
    cli, monkeypatch, environment, before, after, is_chinese
):
    for name in "LC_ALL", "LANGUAGE", "LC_MESSAGES", "LANG":
        monkeypatch.setenv(name, environment.get(name, ""))
    assert bool(CHINESE.search(cli(*before, "explain", "507011", *after).stdout)) == is_chinese
    assert cli(*before, "explain", "507011", *after, "--json").stdout.count("\\u") == 0
    assert translation.current_language() == "en"


def test_every_kind_of_file_is_shown_and_listed_in_chinese(cli, tmp_path, unknown_messages):
    assert cli("demo", tmp_path, "--lang", "zh").exit_code == 0
    listed = json.loads(cli("ls", tmp_path, "--json").stdout)
    files = [item["file"] for item in listed["others"] + listed["steps"][0]["operators"]]
    for command in ["ls", tmp_path], *(["show", file] for file in files):
        result = cli(*command, "--lang", "zh")
        assert CHINESE.search(result.stdout + result.stderr), command
    assert unknown_messages() == set()


def test_traces_and_tables_for_programs_stay_english(cli, tmp_path):
    cli("analyze", record_hang(str(tmp_path)), "--lang", "zh", "--trace", tmp_path / "trace.json")
    assert "hung in execution" in (tmp_path / "trace.json").read_text()
    paths = [step(tmp_path / side).op("add", np.ones(64, np.float32)) for side in ("mine", "golden")]
    paths[0].write_bytes(paths[0].read_bytes()[:-8])
    text = cli("compare", tmp_path / "mine", tmp_path / "golden", "--lang", "zh", "--csv", tmp_path / "a.csv")
    assert "在待测方中，输出 0 被截断" in text.stdout  # noqa: RUF001
    assert "in mine, output 0 is cut short" in (tmp_path / "a.csv").read_text()


def test_a_program_chooses_the_language_for_a_block(tmp_path):
    folder = write_logs(str(tmp_path))
    with gedump.language("zh"):
        findings = gedump.analyze(folder)
        assert '<html lang="zh">' in gedump.html_page(findings)
        assert (
            phrase("{who} died", who="作业") + phrase("{who} died", who="rank 1")
            == "作业异常退出rank 1 异常退出"
        )
    assert CHINESE.search(findings.conclusion.headline)
    assert gedump.analyze(folder).conclusion.headline.isascii()
    with pytest.raises(gedump.GedumpError, match="one of en, zh"), gedump.language("fr"):
        pass
