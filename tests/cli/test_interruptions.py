"""Ctrl-C, closed pipes and folders that cannot be read."""

import os
import shutil
import signal
import subprocess
import sys
import time

import numpy as np
import pytest

import gedump
from synth.megamoe import Job
from synth.operators import Stored, dump_bytes, step

GEDUMP = [sys.executable, "-m", "gedump"]


@pytest.fixture
def endless(tmp_path):
    """A tensor of a tebibyte in a sparse file, which takes minutes to read."""
    tensor = Stored(np.broadcast_to(np.float16(0), (1 << 19, 1 << 20)), written=False)
    path = step(tmp_path / "dumps").path("Op", "endless")
    path.write_bytes(dump_bytes("endless", [], [tensor]))
    os.truncate(path, path.stat().st_size + tensor.array.nbytes)
    return path


def bytes_read(process):
    with open(f"/proc/{process.pid}/io") as counters:
        return int(counters.readline().split()[1])


@pytest.mark.skipif(sys.platform != "linux", reason="watches the process through /proc")
@pytest.mark.parametrize(
    "command",
    [
        "analyze dumps --html out/page.html",
        "compare dumps dumps --csv out/result.csv",
        "convert dumps -o out",
        "show {file}",
    ],
)
def test_ctrl_c_stops_a_command_inside_a_tensor_and_leaves_no_file(endless, tmp_path, command):
    (tmp_path / "out").mkdir()
    arguments = [word.format(file=endless) for word in command.split()]
    with subprocess.Popen(
        [*GEDUMP, *arguments],
        cwd=tmp_path,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        # A job that a script starts in the background inherits an ignored SIGINT.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        try:
            while process.poll() is None and bytes_read(process) < 64 << 20:
                time.sleep(0.005)
            process.send_signal(signal.SIGINT)
            output, _ = process.communicate(timeout=10)
        finally:
            process.kill()
    assert (process.returncode, output) == (130, b"")
    assert [path for path in (tmp_path / "out").rglob("*") if path.is_file()] == []


@pytest.mark.parametrize("command", ["analyze .", "analyze . --json", "schema show"])
def test_a_closed_pipe_is_quiet_and_no_finding(tmp_path, command):
    Job("a5").write(tmp_path)
    reader, writer = os.pipe()
    os.close(reader)
    with open(writer) as pipe:
        result = subprocess.run(
            [*GEDUMP, *command.split()], cwd=tmp_path, stdout=pipe, stderr=subprocess.PIPE
        )
    assert (result.returncode, result.stderr) == (141, b"")


@pytest.fixture
def lock(monkeypatch):
    """File modes do not stop root, which tests often run as."""
    locked, scandir = [], os.scandir

    def refusing(path):
        if path in map(str, locked):
            raise PermissionError(13, "Permission denied", path)
        return scandir(path)

    monkeypatch.setattr(os, "scandir", refusing)
    return locked.append


@pytest.mark.parametrize(
    "obstacle", ["locked device", "locked host", "dangling host", "dangling file", "fifo"]
)
def test_a_rank_behind_an_obstacle_is_not_blamed_as_missing(tmp_path, lock, obstacle):
    file = Job("a5", faults=[(2, 1, 4)]).write(tmp_path, lambda rank: f"host{rank // 2}/{rank % 2}")[2]
    kind, _, level = obstacle.partition(" ")
    path = {"host": file.parent.parent, "device": file.parent}.get(level, file)
    if kind == "locked":
        lock(path)
    else:
        shutil.rmtree(path) if path.is_dir() else path.unlink()
        os.mkfifo(path) if kind == "fifo" else path.symlink_to("unmounted")
    findings = gedump.analyze(tmp_path)
    assert [problem.file for problem in findings.problems] == [str(path)]
    assert (findings.incidents[0].kind, findings.exit_status) == ("undecided", 2)


def test_an_unreadable_host_keeps_its_place_among_assumed_ranks(tmp_path, lock):
    Job("a3", world=12, faults=[(9, 3, 5)]).write(tmp_path, lambda rank: f"host{rank // 4}/{rank % 4}")
    lock(tmp_path / "host1")
    assert gedump.analyze(tmp_path).incidents[0].culprit_ranks == [9]


def test_a_stray_fifo_hides_no_rank(tmp_path):
    Job("a5", faults=[(2, 1, 4)]).write(tmp_path, without=[2])
    os.mkfifo(tmp_path / "log.pipe")
    assert gedump.analyze(tmp_path).incidents[0].kind == "missing_rank"


@pytest.mark.parametrize(
    "command",
    ["analyze {}", "show {}", "compare {} {}", "convert {} -o out", "analyze {}/.."],
)
def test_a_fifo_is_reported_and_not_waited_for(tmp_path, command):
    os.mkfifo(fifo := step(tmp_path).path("Op", "pipe"))
    arguments = [os.path.normpath(word.format(fifo)) for word in command.split()]
    result = subprocess.run([*GEDUMP, *arguments], cwd=tmp_path, capture_output=True, text=True, timeout=60)
    assert result.returncode == 2
    assert "not a regular file" in result.stdout + result.stderr
