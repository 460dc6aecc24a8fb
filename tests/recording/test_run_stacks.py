"""Real gloo jobs under `gedump run`, in which rank 1 has a fault."""

import os
import signal
from pathlib import Path

import pytest

import gedump
from synth.launching import start
from torch_or_skip import torch

pytestmark = pytest.mark.torch
JOB = Path(__file__).parent.parent / "synth" / "stack_job.py"
STACKS = ["ddp", "fsdp2", "tensor_parallel", "pipeline"]
needs_gloos_recorder = pytest.mark.skipif(
    not hasattr(torch._C._distributed_c10d, "_dump_fr_trace_json"),
    reason="this torch has no recorder for gloo",
)


def findings_of(folder, stack, *faults, options=("--watch",)):
    if stack in ("fsdp2", "pipeline") and torch.__version__ < "2.6":
        pytest.skip("this torch does not run that stack on a CPU")
    job = start(folder, JOB, folder, stack, *faults, options=options)
    _, told = job.communicate(timeout=240)
    assert "stopped" not in told.replace("stopped by", ""), told
    return job.returncode, gedump.analyze(folder / "evidence")


@pytest.mark.parametrize("stack", STACKS)
def test_a_healthy_job_is_cleared(tmp_path, stack):
    status, findings = findings_of(tmp_path, stack, "none")
    assert (status, findings.exit_status, findings.operators > 50) == (0, 0, True)


@pytest.mark.parametrize("stack", STACKS)
def test_a_bad_weight_belongs_to_the_rank_that_holds_it(tmp_path, stack):
    _, findings = findings_of(tmp_path, stack, "nan weight")
    verdict = findings.verdict
    assert (findings.conclusion.culprit_ranks, verdict.is_weight, verdict.step) == ([1], True, 2)
    assert verdict.op_name.removeprefix("Module.").removeprefix("module.").startswith("2.")


@pytest.mark.parametrize(
    ("stack", "fault"), [("ddp", "nan batch"), ("fsdp2", "nan batch"), ("pipeline", "nan gradient")]
)
def test_ranks_that_only_receive_bad_values_are_not_blamed(tmp_path, stack, fault):
    _, findings = findings_of(tmp_path, stack, fault)
    assert (findings.conclusion.culprit_ranks, findings.verdict.step) == ([1], 2)


def test_a_partial_sum_is_marked(tmp_path):
    findings_of(tmp_path, "tensor_parallel", "none")
    step = gedump.load(tmp_path / "evidence", rank=1, step=1)
    assert [step[f"Module.{at}.Linear.forward.0"].outputs[0].is_partial for at in (0, 2)] == [False, True]


@pytest.mark.parametrize(
    "fault", ["raises", "is killed", pytest.param("times out", marks=needs_gloos_recorder)]
)
def test_a_job_that_fails_names_its_rank(tmp_path, fault):
    status, findings = findings_of(tmp_path, "ddp", fault)
    assert (status, findings.conclusion.culprit_ranks) == (1, [1])


def test_a_restart_keeps_the_first_attempt(tmp_path):
    status, findings = findings_of(tmp_path, "ddp", "nan weight", "none")
    assert (status, findings.conclusion.culprit_ranks, findings.verdict.run) == (0, [1], "1")
    assert "a later run in these files shows no failure" in findings.notes


@needs_gloos_recorder
@pytest.mark.parametrize("stack", ["ddp", "pipeline"])
def test_the_verdict_comes_while_the_job_still_hangs(tmp_path, stack):
    job = start(tmp_path, JOB, tmp_path, stack, "hangs", options=["--stall", "6"])
    try:
        assert next(line for line in job.stderr if line.startswith("Culprit")).startswith("Culprit  rank 1")
        assert job.poll() is None
        assert "save_checkpoint" in gedump.analyze(tmp_path / "evidence").failures[0].details["Where"][0]
    finally:
        os.killpg(job.pid, signal.SIGKILL)
        job.communicate()


@needs_gloos_recorder
def test_a_stall_that_the_job_got_past_blames_nobody(tmp_path):
    status, findings = findings_of(tmp_path, "ddp", "is slow", options=["--stall", "1"])
    assert list(tmp_path.glob("evidence/.gedump/passed-*"))
    assert (status, findings.conclusion.culprit_ranks) == (1, [0])
