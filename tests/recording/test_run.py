"""A job under `gedump run` behaves as it does alone. None of these tests needs torch."""

import fcntl
import os
import pty
import resource
import signal
import struct
import subprocess
import sys
import termios
import time

import pytest

import gedump
from synth.launching import command_of, start

pytestmark = pytest.mark.slow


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


@pytest.mark.parametrize(
    ("ending", "expected"), [("pass", 0), ("os._exit(3)", 2), ("os.kill(os.getpid(), 9)", 1)]
)
def test_how_a_silent_job_ended_is_kept(tmp_path, ending, expected):
    start(tmp_path, "-c", f"import os; print('[INFO] up'); {ending}").communicate(timeout=60)
    assert gedump.analyze(tmp_path / "evidence").exit_status == expected


COUNTS_SIGNALS = """
import signal, sys, time
got = []
signal.signal(int(sys.argv[1]), lambda *_: got.append(1))
print("up")
time.sleep(1)
print(len(got))
"""


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT, signal.SIGUSR1])
@pytest.mark.parametrize("send", [os.kill, os.killpg])
def test_a_signal_to_us_or_to_the_group_is_one_signal_to_the_job(tmp_path, number, send):
    job = start(tmp_path, "-c", COUNTS_SIGNALS, str(int(number)))
    job.stdout.readline()
    send(job.pid, number)
    assert (job.communicate(timeout=60)[0], job.returncode) == ("1\n", 0)


@pytest.mark.parametrize(
    ("script", "around"),
    [
        ("echo a; echo b >&2; echo c; echo d >&2", "{} 2>&1"),
        ("echo a >&2; echo b > /dev/stderr; echo c > /dev/stdout", "{} 2>&1"),
        ("echo a; echo $? >&2; exit 4", "{} 2>&1 >&-"),
        ("echo a; exit 4", "{} 2>&-"),
        ("cat", "{} 2>&1 <&-"),
        ("yes", "{} | head -2"),
        ("sleep 0.3; echo a", "{} | true"),
        ("echo a; sleep 0.3; exit 3", "{} 2>&1 | grep -m1 -x a"),
        ("(sleep 1.5; echo late) & echo early", "{}"),
        ("kill -HUP $$; echo alive", "trap '' HUP; {}"),
        (
            "exit 7",
            "python3 -c 'import os, sys, signal as s; s.signal(s.SIGCHLD, s.SIG_IGN); "
            "os.execvp(sys.argv[1], sys.argv[1:])' {}",
        ),
        ("seq 300000", "{} | (sleep 1; tail -1)"),
    ],
)
def test_output_and_status_are_those_of_the_job_alone(tmp_path, script, around):
    def outcome(*command):
        line = around.format('"$@"') + "; exit ${PIPESTATUS[0]}"
        done = subprocess.run(
            ["bash", "-c", line, "bash", *command], capture_output=True, text=True, timeout=60
        )
        lines = done.stdout.partition("gedump: the job ended")[0].splitlines()
        return done.returncode, [line for line in lines if not line.startswith("gedump: ")]

    assert outcome(*command_of(tmp_path), "sh", "-c", script) == outcome("sh", "-c", script)


def test_a_job_gets_a_terminal_if_it_had_one(tmp_path):
    ours, theirs = pty.openpty()
    fcntl.ioctl(theirs, termios.TIOCSWINSZ, struct.pack("4H", 31, 97, 0, 0))
    script = "import os; print(os.get_terminal_size(1).columns, os.isatty(2))"
    subprocess.run(
        [*command_of(tmp_path), sys.executable, "-c", script], stdout=theirs, stderr=subprocess.DEVNULL
    )
    assert os.read(ours, 100) == b"97 False\r\n"
    assert next(tmp_path.rglob("stdout.log")).read_bytes() == b"97 False\n"


@pytest.mark.parametrize("limit", [0, 10_000])
def test_a_full_disk_cuts_only_our_copy(tmp_path, limit):
    done = subprocess.run(
        [*command_of(tmp_path), "seq", "50000"],
        capture_output=True,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (limit, limit)),
    )
    assert (done.returncode, done.stdout.count(b"\n")) == (0, 50000)
    assert gedump.analyze(tmp_path).exit_status == 2


def test_the_job_outlives_a_killed_gedump_whose_record_is_then_unfinished(tmp_path):
    job = start(tmp_path, "-c", "import time; print('[INFO] up'); time.sleep(0.5); print('on')")
    job.stdout.readline()
    job.kill()
    assert job.communicate(timeout=60)[0] == "on\n"
    findings = gedump.analyze(tmp_path)
    assert (findings.exit_status, findings.conclusion.cause) == (2, "unfinished")


def test_each_launch_reports_its_own_failure_and_the_latest_leads(tmp_path):
    told = [start(tmp_path, "-c", f"raise {name}(1)").communicate()[1] for name in ("KeyError", "OSError")]
    assert "KeyError" not in told[1]
    conclusion = gedump.analyze(tmp_path).conclusion
    assert "OSError" in conclusion.headline
    assert conclusion.evidence[-1].text.startswith("an earlier failure")


def test_new_logs_in_the_users_own_place_are_read_and_old_ones_are_not(tmp_path):
    old = tmp_path / "theirs" / "debug" / "plog" / "plog-7_20261017014947932.log"
    old.parent.mkdir(parents=True)
    line = "[ERROR] RUNTIME(7,python):2026-10-17-01:49:47.932.000 [a.cc:1]7 Run:{}\n"
    old.write_text(line.format("there is an exception of aivec error, core id is 3"))
    os.utime(old, (time.time() - 60,) * 2)
    new, text = (
        old.with_name("plog-8_20261017014947932.log"),
        line.format("halMemAlloc failed: out of memory"),
    )
    script = f"open({str(new)!r}, 'w').write({text!r}); exit(1)"
    _, told = start(tmp_path, "-c", script, ASCEND_PROCESS_LOG_PATH=str(tmp_path / "theirs")).communicate()
    assert ("plog-8" in told, "plog-7" in told) == (True, False)


def test_status_files_are_written_outside_the_evidence_and_copied_into_it(tmp_path):
    name = "torch_hccl_status-0_192.0.2.1_0_1_77_1775610000000.log"
    script = "import os; print(folder := os.environ['TORCH_HCCL_STATUS_SAVE_PATH']); os.chdir(folder)"
    folder = start(tmp_path, "-c", f"{script}; open('{name}', 'w').write('{{}}')").communicate()[0].strip()
    assert (folder.startswith(str(tmp_path)), os.path.exists(folder)) == (False, False)
    assert [path.read_text() for path in tmp_path.glob(f"evidence/*/{name}")] == ["{}"]


def test_an_import_of_torch_that_fails_still_fails_as_usual(tmp_path):
    script = """
import sys
sys.path[:] = [folder for folder in sys.path if "-packages" not in folder]
sys.meta_path.append(type("Old", (), {"find_module": lambda *_: None})())
import torch
"""
    assert "ModuleNotFoundError" in start(tmp_path, "-c", script).communicate()[1]


def test_a_job_that_dies_of_ctrl_c_takes_us_with_it(tmp_path):
    assert subprocess.run([*command_of(tmp_path), "sh", "-c", "kill -INT $$"]).returncode == -signal.SIGINT


@pytest.mark.parametrize(("mode", "status"), [(None, 127), (0o644, 126), (0o755, 5)])
def test_a_command_starts_as_in_a_shell(tmp_path, mode, status):
    if mode:
        (tmp_path / "script").write_text("exit 5")
        (tmp_path / "script").chmod(mode)
    assert subprocess.run([*command_of(tmp_path), tmp_path / "script"]).returncode == status


@pytest.mark.parametrize(
    ("options", "script"), [(["--watch"], "true"), ([], 'rm "$GEDUMP_RUN_FOLDER"/*.log')]
)
def test_evidence_that_was_asked_for_and_is_not_there_is_no_all_clear(tmp_path, options, script):
    subprocess.run([*command_of(tmp_path, *options), "sh", "-c", script], check=True)
    assert gedump.analyze(tmp_path).conclusion.cause == "unfinished"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--every", "5"], "--every needs --watch"),
        (["--check", "--keep", "5"], "--keep needs --watch"),
        (["--steps", "5"], "--steps needs --watch or --check"),
        (["--watch", "--steps", "5,6"], 'joined by "|"'),
    ],
)
def test_an_option_that_would_do_nothing_is_refused_before_the_job_starts(tmp_path, options, message):
    done = subprocess.run([*command_of(tmp_path, *options), "echo", "ran"], capture_output=True, text=True)
    assert (done.returncode, done.stdout, message in done.stderr) == (2, "", True)
