import json
import shutil
import socket
import subprocess
import sys

import msgspec
import numpy as np
import pytest

import gedump
from synth.cluster import running_cluster
from synth.logs import LoggedJob
from synth.megamoe import Job
from synth.operators import step
from synth.profiles import write_profiles
from synth.timed_job import TimedJob, on

# Loaded into a worker, which is then killed on reaching the given function.
KILLER = """
import os, signal
from gedump.job.cluster import worker
def die(*arguments):
    open("died", "w").close()
    os.kill(os.getpid(), signal.SIGKILL)
worker.{function} = die
"""


@pytest.fixture
def cluster(tmp_path):
    with running_cluster(tmp_path / "dask") as running:
        yield running


def write_hang(root, hosts, culprit=6):
    """Arch22 files do not hold their rank, and those of two hosts may have one name."""
    job = Job("a3", world=8, faults=[(culprit, 3, 5)])
    for rank, path in job.write(root, lambda rank: f"{hosts[rank // 4]}/dumps/{rank % 4}").items():
        path.rename(path.with_name(f"mc2_exception_info_MegaMoe.1.1.2026010112000{rank % 4}000"))


def plain(findings):
    """A cluster leaves the tensors on their hosts, so it cannot say where in them the values lie."""
    for finding in findings.numerics:
        finding.spots = None
    return json.dumps(msgspec.to_builtins(findings), indent=1)


def doomed(tmp_path, function):
    (tmp_path / "killer.py").write_text(KILLER.format(function=function))
    return "--preload", tmp_path / "killer.py"


def test_the_findings_are_those_of_the_files_gathered_in_one_place(cluster, data, tmp_path, monkeypatch, cli):
    hosts = ["node9", "node10"]
    write_hang(tmp_path, hosts)
    for host in hosts:
        shutil.copytree(data / "operator-dumps", tmp_path / host / "dumps" / "model")
        shutil.copytree(tmp_path / host / "dumps", tmp_path / "gathered" / host)
        cluster.add_worker(tmp_path / host, "--name", host)
    cluster.wait()
    monkeypatch.chdir(tmp_path / "gathered")
    remote, local = gedump.analyze("dumps", scheduler=cluster.address), gedump.analyze(hosts)
    assert plain(remote).replace(":dumps/", "/") == plain(local)
    assert remote.incidents[0].culprit_ranks == [6]
    assert remote.numerics
    assert remote.exceptions

    servers = [
        {"server_id": host, "device": [{"device_id": at, "rank_id": first + at} for at in range(4)]}
        for host, first in (("node10", 0), ("node9", 4))
    ]
    (tmp_path / "table.json").write_text(json.dumps({"server_list": servers}))
    result = cli(
        "analyze", "dumps", "--scheduler", cluster.address, "--rank-table", tmp_path / "table.json", "--json"
    )
    ranks = result.json["incidents"][0]["ranks"]
    assert [rank["file"].partition(":")[0] for rank in ranks] == ["node10"] * 4 + ["node9"] * 4

    (problem,) = gedump.analyze("elsewhere", scheduler=cluster.address).problems
    assert problem.message == "no worker has such a file or folder"


def test_nameless_workers_read_shared_files_once_and_their_own_apart(cluster, tmp_path):
    write_hang(tmp_path, ["a", "b"])
    for folder in ("b", "a", "a", "idle"):
        cluster.add_worker(tmp_path / folder)
    cluster.wait()
    paths = [tmp_path / "a", tmp_path / "b"]
    assert plain(gedump.analyze(paths, scheduler=cluster.address)) == plain(gedump.analyze(paths))
    findings = gedump.analyze("dumps", scheduler=cluster.address)
    assert (findings.files, findings.incidents[0].culprit_ranks, findings.problems) == (8, [6], [])
    assert findings.notes == [f"dumps does not exist on {socket.gethostname()}"]


def test_a_killed_workers_share_is_read_by_another_that_sees_it(cluster, tmp_path):
    run = step(tmp_path / "dumps")
    for index in range(3000):
        run.op(f"op{index}", np.float32([np.nan if index == 2999 else 1]))
    cluster.add_worker(tmp_path / "a", *doomed(tmp_path, "read_batch"))
    cluster.add_worker(tmp_path / "b")
    cluster.wait()
    findings = gedump.analyze(tmp_path / "dumps", scheduler=cluster.address)
    assert (tmp_path / "a" / "died").exists()
    assert plain(findings) == plain(gedump.analyze(tmp_path / "dumps"))


@pytest.mark.parametrize(
    ("function", "what"), [("read_batch", "4 files not read"), ("list_files", "not listed")]
)
def test_files_that_only_a_killed_worker_saw_are_a_problem_and_no_missing_rank(
    cluster, tmp_path, function, what
):
    Job("a5", world=8, faults=[(6, 3, 4)]).write(tmp_path, lambda rank: f"node{rank // 4}/dumps/{rank % 4}")
    cluster.add_worker(tmp_path / "node0", "--name", "node0")
    cluster.add_worker(tmp_path / "node1", "--name", "node1", *doomed(tmp_path, function))
    cluster.wait()
    findings = gedump.analyze("dumps", scheduler=cluster.address)
    assert [problem.message for problem in findings.problems] == [f"{what}: the worker on node1 was lost"]
    assert (findings.incidents[0].kind, findings.exit_status) == ("undecided", 2)


def test_a_scheduler_without_workers_cannot_tell(cluster):
    assert (
        gedump.analyze(".", scheduler=cluster.address).problems[0].message == "the scheduler has no workers"
    )


@pytest.mark.parametrize("listens", [False, True])
def test_an_unreachable_scheduler_is_a_problem_and_the_process_ends(listens):
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        if listens:
            silent.listen()
        address = f"127.0.0.1:{silent.getsockname()[1]}"
        command = [sys.executable, "-m", "gedump", "analyze", ".", "--scheduler", address, "--json"]
        result = subprocess.run(command, capture_output=True, timeout=60)
    assert (result.returncode, result.stderr) == (2, b"")
    assert "cannot reach a Dask scheduler" in json.loads(result.stdout)["problems"][0]["message"]


def test_workers_read_their_archives_and_the_report_names_them(cluster, tmp_path, cli):
    write_hang(tmp_path, ["node0", "node1"])
    for host in "node0", "node1":
        shutil.make_archive(str(tmp_path / host / "dumps"), "gztar", tmp_path / host, "dumps")
        shutil.rmtree(tmp_path / host / "dumps")
        cluster.add_worker(tmp_path / host, "--name", host)
    cluster.wait()
    text = cli("analyze", "dumps.tar.gz", "--scheduler", cluster.address).stdout
    assert ("rank 6 (host node1, device 2)" in text, "Workers  node0, node1" in text) == (True, True)


def test_workers_read_their_logs(cluster, tmp_path):
    LoggedJob(tmp_path).hold_up(9)
    for host in "node0", "node1":
        cluster.add_worker(tmp_path / host, "--name", host)
    cluster.wait()
    found = gedump.analyze("ascend/log", scheduler=cluster.address).conclusion
    assert (found.culprit_ranks, found.culprit_hosts) == ([9], ["node1"])


def test_profiles_are_read_on_their_hosts(cluster, tmp_path):
    job = TimedJob(2, 2, 2, 3, card=on({5}, 1.5))
    write_profiles(job, tmp_path / "a/profiles", without=range(4, 8))
    second = write_profiles(job, tmp_path / "second", "database", without=range(4))
    shutil.make_archive(tmp_path / "b/profiles/all", "gztar", second)
    for host in "ab":
        cluster.add_worker(tmp_path / host, "--name", host)
    cluster.wait()
    findings = gedump.analyze("profiles", scheduler=cluster.address)
    assert (findings.conclusion.culprit_ranks, len(findings.rank_steps), findings.problems) == ([5], 8, [])
