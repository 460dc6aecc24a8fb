import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

import gedump

JOB = Path(__file__).parent.parent / "synth" / "ddp_job.py"


def start(folder, *arguments, options=(), **environ):
    command = [
        sys.executable,
        "-m",
        "gedump",
        "run",
        "-o",
        folder / "evidence",
        *options,
        "--",
        sys.executable,
        *arguments,
    ]
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    return subprocess.Popen(
        command,
        env=os.environ | {"GLOO_SOCKET_IFNAME": "lo"} | environ,
        text=True,
        start_new_session=True,
        **pipes,
    )


def test_input_settings_start_up_hooks_and_the_status_pass_through(tmp_path):
    (tmp_path / "sitecustomize.py").write_text("print('their hook')")
    script = (
        "import os; print(input(), os.environ['TORCH_FR_BUFFER_SIZE'], "
        "'ASCEND_DUMP_PATH' in os.environ); {}[1]"
    )
    path = os.pathsep.join([str(tmp_path), os.environ.get("PYTHONPATH", "")])
    job = start(tmp_path, "-c", script, PYTHONPATH=path, TORCH_FR_BUFFER_SIZE="7")
    out, err = job.communicate("typed\n", 60)
    assert (job.returncode, out.count("their hook"), "typed 7 True" in out) == (1, 2, True)
    assert gedump.analyze(tmp_path / "evidence").conclusion.headline in err


def test_a_signal_reaches_the_job(tmp_path):
    job = start(tmp_path, "-c", "import time; print('up'); time.sleep(60)")
    job.stdout.readline()
    job.terminate()
    job.communicate(timeout=60)
    assert job.returncode == 128 + signal.SIGTERM


@pytest.mark.torch
@pytest.mark.parametrize("fault", ["none", "raises", "is killed", "nan"])
def test_a_real_job_names_its_rank(tmp_path, fault):
    job = start(tmp_path, JOB, tmp_path / "store", fault, options=["--watch"] * (fault == "nan"))
    _, err = job.communicate(timeout=180)
    conclusion = gedump.analyze(tmp_path / "evidence").conclusion
    assert (job.returncode == 0) == (fault in ("none", "nan")), err
    assert (conclusion.culprit_ranks if conclusion else []) == ([] if fault == "none" else [1]), err


@pytest.mark.torch
def test_the_verdict_comes_while_the_job_still_hangs(tmp_path):
    job = start(tmp_path, JOB, tmp_path / "store", "sleeps", options=["--stall", "3"])
    try:
        assert any(line.startswith("Culprit  rank 1") for line in job.stderr)
        assert job.poll() is None
        assert "ddp_job.py" in gedump.analyze(tmp_path / "evidence").failures[0].details["Where"][0]
    finally:
        os.killpg(job.pid, signal.SIGKILL)
        job.communicate()


@pytest.mark.parametrize(
    ("ending", "expected"), [("pass", 0), ("os._exit(3)", 2), ("os.kill(os.getpid(), 9)", 1)]
)
def test_how_a_silent_job_ended_is_kept(tmp_path, ending, expected):
    start(tmp_path, "-c", f"import os; print('[INFO] up'); {ending}").communicate(timeout=60)
    assert gedump.analyze(tmp_path / "evidence").exit_status == expected
