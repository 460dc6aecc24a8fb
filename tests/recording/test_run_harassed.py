import os
import subprocess
import sys
from pathlib import Path

import pytest

import gedump
from synth.launching import command_of

pytestmark = pytest.mark.torch
JOB = Path(__file__).parent.parent / "synth" / "harassed_job.py"


def outcome(*command):
    done = subprocess.run(command, capture_output=True, text=True, start_new_session=True, timeout=120)
    errors = done.stderr.partition("gedump: the job ended")[0].splitlines()
    return done.returncode, done.stdout, [line for line in errors if not line.startswith("gedump: ")]


@pytest.mark.parametrize("seed", map(str, range(int(os.environ.get("GEDUMP_TEST_SEEDS", "4")))))
def test_output_status_and_weights_are_those_of_the_plain_run(tmp_path, seed):
    plain = outcome(sys.executable, JOB, seed)
    assert len(plain[1].splitlines()) == 34
    assert (
        outcome(*command_of(tmp_path, "--watch"), sys.executable, JOB, seed, tmp_path / "evidence") == plain
    )
    assert gedump.analyze(tmp_path).exit_status == 2
