"""Real gloo jobs whose faults raise nothing, and healthy ones that look odd."""

import importlib.util
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

import gedump
from synth.launching import start
from torch_or_skip import torch

pytestmark = pytest.mark.torch
JOB = Path(__file__).parent.parent / "synth" / "silent_job.py"
IS_OLD = torch.__version__ < "2.6"
STACKS = ["ddp", "bucketviews", "zero", "accumulating", "scaled", "lora", "moe", "tensorparallel"]
STACKS += [] if IS_OLD else ["fsdp2", "pipeline"]
HEALTHY = [f"{stack}:{course}:2" for stack in STACKS for course in ("noise", "new data")]
HEALTHY += [
    "megatron:none:4",
    "ddp:loads the best:2",
    "ddp:trains a probe:2",
    "ddp:large batch:3",
    "ddp:leak:2",
]
ONE_VALUE, MANY, NEVER = "one changed value", "an all-reduce was left out", "never synchronised"
# The cause, the culprits, the suspects and some words of the evidence.
FAULTS = {
    "ddp:flip:3": ("replica_drift", [1], [], ONE_VALUE),
    "ddp:flip:2": ("replica_drift", [], [0, 1], ONE_VALUE),
    "lora:flip:3": ("replica_drift", [1], [], ONE_VALUE),
    "zero:flip:3": ("replica_drift", [1], [], ONE_VALUE),
    "megatron:flip:4": ("replica_drift", [], [1, 3], ONE_VALUE),
    "ddp:rescale:3": ("replica_drift", [1], [], MANY),
    "ddp:skips its update:3": ("replica_drift", [1], [], MANY),
    "ddp:skips:3": ("replica_drift", [], [], MANY),
    "ddp:bypass:3": ("replica_drift", [], [], NEVER),
    "ddp:nan batch:3": ("nan_loss", [1], [], "step 20 on rank 1"),
    "ddp:wrecking batch:3": ("loss_spike", [1], [], "its weight had grown"),
    "ddp:high rate:2": ("nan_loss", [], [], "step 21 on ranks 0-1"),
}
if not IS_OLD:
    FAULTS["compiled:flip:3"] = "replica_drift", [1], [], ONE_VALUE
    FAULTS["hsdp:flip:4"] = "replica_drift", [], [1, 3], ONE_VALUE


@pytest.fixture(scope="module")
def jobs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("jobs")
    environ = os.environ | {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1", "EVERY": "15"}
    done = subprocess.run(
        [sys.executable, JOB, folder, *HEALTHY, *FAULTS], env=environ, capture_output=True, text=True
    )
    assert (done.returncode, "stopped recording" in done.stderr) == (0, False), done.stderr
    return folder


@pytest.mark.parametrize("name", HEALTHY)
def test_a_healthy_job_is_cleared(jobs, name):
    findings = gedump.analyze(jobs / name)
    assert (findings.conclusion, any("grows by" in note for note in findings.notes)) == (None, "leak" in name)


@pytest.mark.parametrize("name", FAULTS)
def test_a_fault_is_named(jobs, name):
    findings, (*wanted, words) = gedump.analyze(jobs / name), FAULTS[name]
    conclusion = findings.conclusion
    assert [conclusion.cause, conclusion.culprit_ranks, findings.failures[0].suspect_ranks] == wanted
    assert any(words in item.text for item in conclusion.evidence)


def test_a_spike_that_recovers_names_its_step_and_its_rank(jobs):
    assert any("at step 20 on rank 1;" in note for note in gedump.analyze(jobs / "ddp:large batch:3").notes)


def test_the_norm_of_ddp_is_each_ranks_own(jobs):
    norms = [line["grad_norm"] for line in gedump.load(jobs / "ddp:large batch:3", step=20).history()]
    assert norms[1] > 1000 * max(norms[0], norms[2])


def test_a_leak_explains_why_the_job_ran_out_of_memory(tmp_path):
    start(tmp_path, JOB, tmp_path, "ddp:runs out:2", options=["--watch", "--every", "100"]).communicate(
        timeout=120
    )
    conclusion = gedump.analyze(tmp_path / "evidence").conclusion
    assert (conclusion.cause, "host memory of rank 1 grows by 2" in conclusion.evidence[-1].text) == (
        "out_of_memory",
        True,
    )
    assert [path.name for path in tmp_path.glob("evidence/*/step*")] == ["step0"]


@pytest.mark.parametrize(
    ("fault", "who", "function"),
    [
        ("sleeps", "ranks 0-1", "wait_for_a_lock"),
        ("holds the gil", "rank 1", "hold_the_gil"),
        ("worker hangs", "1 worker of rank 1", "hold_the_gil"),
    ],
)
def test_the_stacks_are_printed_while_the_job_still_hangs(tmp_path, fault, who, function):
    job = start(tmp_path, JOB, tmp_path, f"ddp:{fault}:2", options=["--stall", "3"])
    try:
        assert any(line.startswith("Stacks") for line in job.stderr)
        assert job.poll() is None
        lines = gedump.analyze(tmp_path / "evidence").failures[0].details["Stacks"]
        assert any(line.endswith(function) for line in lines[lines.index(who) :][:3])
    finally:
        os.killpg(job.pid, signal.SIGKILL)
        job.communicate()


def test_a_pause_leaves_no_stall_and_a_plain_run_has_its_set_up(tmp_path):
    job = start(tmp_path, JOB, tmp_path, "ddp:is slow:2", options=["--stall", "1"])
    assert "has made no step for 1 s" in job.communicate(timeout=120)[1]
    assert (job.returncode, gedump.analyze(tmp_path / "evidence").exit_status) == (0, 0)
    assert sum('"lr": "0.01"' in path.read_text() for path in tmp_path.glob("evidence/*/setups/*")) == 2


def test_hugging_faces_trainer_is_cleared(tmp_path):
    if not importlib.util.find_spec("accelerate"):
        pytest.skip("the Trainer needs accelerate")
    job = start(tmp_path, JOB.with_name("trainer_job.py"), tmp_path, options=["--watch", "--every", "10"])
    told = job.communicate(timeout=240)[1]
    findings = gedump.analyze(tmp_path / "evidence")
    assert (job.returncode, findings.exit_status) == (0, 0), told
    assert "the copies of 40 weights were equal on all their ranks" in findings.notes
