import os
import subprocess
import sys
from pathlib import Path

import pytest

import gedump

pytestmark = pytest.mark.torch
SCRIPT = Path(__file__).parent.parent / "synth" / "gloo_job.py"


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        ("none", None),
        ("sleeps", "straggler"),
        ("dies", "missing_rank"),
        ("broadcasts", "collective_mismatch"),
        ("reorders", "deadlock"),
    ],
)
def test_real_processes_that_hang(tmp_path, fault, cause):
    (tmp_path / "dumps").mkdir()
    environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo", "TORCH_FR_BUFFER_SIZE": "2000"}
    ranks = [
        subprocess.Popen([sys.executable, "-I", SCRIPT, tmp_path, str(rank), fault], env=environment)
        for rank in range(4)
    ]
    try:
        for rank in ranks:
            rank.wait(180)
    finally:
        for rank in ranks:
            rank.kill()
    conclusion = gedump.analyze(tmp_path / "dumps").conclusion
    assert (conclusion and (conclusion.cause, conclusion.culprit_ranks)) == (cause and (cause, [2]))
