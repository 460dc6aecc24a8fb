"""Runs each page's console, python and pycon blocks in order, in a folder of its own."""

import doctest
import os
import re
import subprocess
import sys
from pathlib import Path

import click
import pytest
from sybil import Sybil
from sybil.parsers.markdown import CodeBlockParser, PythonCodeBlockParser

import gedump
from gedump.cli import main

ROOT = Path(__file__).parent.parent
PAGES = [*sorted(ROOT.glob("*.md")), *sorted((ROOT / "docs").glob("*.md"))]
WITH_EXAMPLES = [page for page in PAGES if re.search("```(console|python|pycon)", page.read_text())]
FLAGS = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE
TIME_STAMPS = r"\d{14,}|\d{4}-\d\d-\d\d[ T]\d\d:\d\d:\d\d"
# The last digits of a real model's figures depend on the CPU.
MODEL_FIGURES = r"|\d+(,\d{3})+|\d+\.\d{3,}"


def run_console(example):
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    for command, shown in re.findall(r"^\$ (.*)\n((?:(?!\$ ).*\n)*)", example.parsed, re.MULTILINE):
        result = subprocess.run(
            command, shell=True, capture_output=True, text=True, env=os.environ | {"PATH": path}
        )
        status = int(command.partition("# exit ")[2] or 0)
        assert (result.returncode, result.stderr) == (status, ""), command
        unsteady = TIME_STAMPS + (MODEL_FIGURES if "minilm" in str(example.path) else "")
        texts = (re.sub(unsteady, "#", text) for text in (shown, result.stdout))
        assert doctest.OutputChecker().check_output(*texts, FLAGS), f"{command}\n{result.stdout}"


def run_pycon(example):
    test = doctest.DocTestParser().get_doctest(
        example.parsed, example.namespace, "", example.path, example.line
    )
    assert not doctest.DocTestRunner(optionflags=FLAGS).run(test, clear_globs=False).failed
    example.namespace.update(test.globs)


@pytest.mark.parametrize(
    "page",
    [
        pytest.param(page, id=page.name, marks=[pytest.mark.model] * (page.name == "minilm.md"))
        for page in WITH_EXAMPLES
    ],
)
def test_the_examples_print_what_the_page_shows(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    parsers = [
        CodeBlockParser("console", run_console),
        CodeBlockParser("pycon", run_pycon),
        PythonCodeBlockParser(),
    ]
    examples = list(Sybil(parsers).parse(page).examples())
    assert examples
    for example in examples:
        example.evaluate()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / file if file else page
        assert target.exists()
        if anchor:
            assert f"# {anchor.replace('-', ' ')}\n" in target.read_text().lower()


def test_the_references_name_every_option_and_public_name():
    cli, python = ((ROOT / "docs" / name).read_text() for name in ("cli.md", "python.md"))
    shared = cli.split("## Shared options\n")[1].split("\n## ")[0]
    for name, command in main.commands.items():
        section = cli.split(f"## {name}\n")[1].split("\n## ")[0]
        flags = [flag for item in command.params if isinstance(item, click.Option) for flag in item.opts]
        assert [flag for flag in flags if f"`{flag}" not in section + shared] == []
    assert [name for name in gedump.__all__ if not re.search(rf"\b{name}\b", python)] == []
