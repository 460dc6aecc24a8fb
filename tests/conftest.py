import json
import os
import tarfile
from pathlib import Path

import pytest
from click.testing import CliRunner
from hypothesis import HealthCheck, settings

import gedump
from gedump.cli import main

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def data(tmp_path_factory):
    folder = tmp_path_factory.mktemp("data")
    with tarfile.open(Path(__file__).parent / "data" / "vectors.tar.xz") as archive:
        archive.extractall(folder, filter="data")
    return folder


@pytest.fixture(autouse=True)
def clean_environment(monkeypatch):
    for name in ("ASCEND_DUMP_SCENE", "ASCEND_DUMP_PATH", "ASCEND_WORK_PATH", "NPU_COLLECT_PATH"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("LANGUAGE", "en")
    if os.environ.get("LC_ALL", "").startswith("zh"):
        monkeypatch.delenv("LC_ALL")


@pytest.fixture
def cli():
    """Runs a command. With --json, the result also has the parsed output.

    An internal error exits 2, as bad input does, so it fails the test here.
    """

    def run(*arguments, stdin=None, may_crash=False):
        result = CliRunner().invoke(main, list(map(str, arguments)), stdin, catch_exceptions=False)
        assert may_crash or "gedump: internal error" not in result.stderr
        if "--json" in arguments and result.stdout:
            result.json = json.loads(result.stdout, parse_constant=pytest.fail)
        return result

    return run


@pytest.fixture
def console(tmp_path):
    """Analyses a text as a job's console output."""

    def analyze(text):
        (tmp_path / "job.log").write_bytes(text if isinstance(text, bytes) else text.encode())
        return gedump.analyze(tmp_path / "job.log")

    return analyze
