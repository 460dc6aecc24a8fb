import json
import pickle

import pytest

import gedump
from synth.collectives import RecordedJob
from synth.logs import OUT_OF_MEMORY, traceback
from synth.megamoe import Job, never_launches

ALL = range(8)


def blame(folder):
    conclusion = gedump.analyze(folder).conclusion
    return conclusion and (conclusion.cause, conclusion.culprit_ranks)


def keep(entries):
    return lambda dump: dump | {"entries": entries(dump["entries"])}


def as_old_gloo(entries):
    return [entry | {"state": "scheduled", "retired": True} for entry in entries]


FORMS = {
    "as written": {},
    "JSON": {"name": "dump_{}.json"},
    "bare names on hosts": {"name": "node{host}/trace/{0}"},
    "wrapped": {"change": keep(lambda entries: entries[-2:])},
    "open entries alone": {"change": keep(lambda entries: [item for item in entries if not item["retired"]])},
    "timed out, without states": {"change": keep(as_old_gloo)},
}


@pytest.mark.parametrize("is_npu", [False, True])
@pytest.mark.parametrize("form", FORMS)
def test_the_straggler_is_the_end_of_the_chain_in_every_form(tmp_path, form, is_npu):
    job = RecordedJob(is_npu=is_npu).hold_up(6)
    if form == "open entries alone":
        job.is_npu = False
    assert blame(job.write(tmp_path, **FORMS[form])) == ("straggler", [6])


def test_the_report_names_the_users_line_and_where_the_culprit_is(cli, tmp_path):
    RecordedJob(is_npu=True).hold_up(6).write(tmp_path)
    stack = 'pid: 1\nthread <_MainThread(MainThread, started 1)>:\n  File "/job/data.py", line 7, in load\n'
    (tmp_path / "hccl_trace_rank_6_py_traceback").write_text(stack)
    text = cli(
        "analyze", tmp_path, "--html", tmp_path / "page.html", "--trace", tmp_path / "out.trace"
    ).stdout
    assert text.startswith("Rank 6 blocks all_reduce 4 of group_name_2")
    assert "/job/model.py:10 in forward" in text
    assert "is now at /job/data.py:7 in load" in text
    assert "Who waits for whom" in (tmp_path / "page.html").read_text()
    events = json.loads((tmp_path / "out.trace").read_text())["traceEvents"]
    assert sum(event["name"] == "all_reduce 4 (queued)" for event in events) == 7
    assert "queued" in cli("show", tmp_path / "hccl_trace_rank_5").stdout


@pytest.mark.parametrize(
    ("without", "expected"),
    [
        ([6], ("missing_rank", [6])),
        ([1], ("straggler", [6])),
        ([5], ("straggler", [6])),
        ([5, 6], ("missing_rank", [])),
    ],
)
def test_a_rank_without_a_file_is_blamed_only_if_nothing_else_can_hold_it(tmp_path, without, expected):
    assert blame(RecordedJob().hold_up(6).write(tmp_path, without)) == expected


def test_a_cut_dump_is_no_missing_rank_and_a_stale_one_is(tmp_path):
    job = RecordedJob().hold_up(6)
    path = job.write(tmp_path) / "hccl_trace_rank_6"
    path.write_bytes(path.read_bytes()[:300])
    assert blame(tmp_path) == ("undecided", [])
    old = keep(lambda entries: [entry | {"time_created_ns": 10**18} for entry in entries[:2]])
    path.write_bytes(pickle.dumps(old(job.dump(6))))
    assert blame(tmp_path) == ("missing_rank", [6])


@pytest.mark.parametrize(
    ("calls", "expected"),
    [
        ([], None),
        ([([0, 1, 3], "tp"), ([2], "tp", "broadcast")], ("collective_mismatch", [2])),
        ([([0, 1, 3], "tp"), ([2], "tp", "all_reduce", "scheduled", 65)], ("collective_mismatch", [2])),
        ([([0], "dp"), ([4], "dp", "barrier")], ("collective_mismatch", [])),
        ([([0, 1, 3], "tp", "all_to_all"), ([2], "tp", "all_to_all", "scheduled", 65)], ("no_straggler", [])),
        ([(ALL, "tp"), (ALL, "dp")], ("no_straggler", [])),
        ([(set(ALL) - {2}, "tp", "all_reduce", "started"), ([2], "tp")], ("straggler", [2])),
        ([([2], "tp"), (set(ALL) - {2}, "tp", "all_reduce", "completed"), (ALL, "dp")], ("straggler", [2])),
        ([([0], "tp", "all_reduce", "completed")], ("undecided", [])),
        ([([0], "dp", "recv 0<-1")], ("straggler", [4])),
        ([([0], "dp", "recv 0<-1"), ([4], "dp", "recv 1<-0")], ("deadlock", [])),
        ([([0, 1, 3, 4, 5, 6, 7], "tp"), ([2], "dp"), ([6], "dp", "send 1->0")], ("deadlock", [2])),
    ],
)
def test_each_rule(tmp_path, calls, expected):
    job = RecordedJob()
    for call in calls:
        job.call(*call)
    assert blame(job.write(tmp_path)) == expected


def test_a_rank_in_the_first_call_of_a_group_is_waiting(tmp_path):
    job = RecordedJob(2, 2, is_npu=True).call([1], "tp").write(tmp_path)
    path = job / "hccl_trace_rank_0"
    dump = pickle.loads(path.read_bytes())
    dump["pg_config"]["group_name_77"] = {"desc": "", "ranks": "[0, 3]"}
    path.write_bytes(pickle.dumps(dump))
    assert blame(tmp_path) == ("straggler", [3])


def test_status_files_show_the_device_that_has_not_started(tmp_path):
    for rank in range(4):
        last = {"pg_id": "0", "comm_ids": "all", "op_type": "ALLREDUCE", "seq": 9, "status": "start"}
        last |= {"seq": 8, "status": "end"} if rank == 2 else {}
        name = f"torch_hccl_status-{rank}_192.0.2.1_{rank}_4_77_1775610000000.log"
        (tmp_path / name).write_text(json.dumps({"last_comm_op": [last]}))
    RecordedJob(4, 1, is_npu=True).call(range(4), "tp").write(tmp_path)
    assert blame(tmp_path) == ("straggler", [2])


def test_logs_and_mc2_dumps_of_the_same_job_are_joined(tmp_path):
    RecordedJob().hold_up(6).write(tmp_path, without=[6])
    Job("a5", 8, faults=never_launches(5)).write(tmp_path / "mc2", without=[5])
    assert blame(tmp_path) == ("missing_rank", [6])
    (tmp_path / "job.log").write_text(traceback(OUT_OF_MEMORY.format(57, 58), "[rank6]: "))
    assert blame(tmp_path) == ("out_of_memory", [6])


def test_a_pickle_is_never_run(tmp_path):
    class Writes:
        def __reduce__(self):
            return open, (str(tmp_path / "ran"), "w")

    (tmp_path / "hccl_trace_rank_0").write_bytes(pickle.dumps({"version": "2.4", "pg_config": Writes()}, 2))
    findings = gedump.analyze(tmp_path)
    assert (findings.exit_status, "more than plain data" in findings.problems[0].message) == (2, True)
    assert not (tmp_path / "ran").exists()


@pytest.mark.slow
def test_4096_ranks_fit_one_screen(cli, tmp_path):
    lines = cli("analyze", RecordedJob(8, 512, 1).hold_up(777).write(tmp_path)).stdout.splitlines()
    assert (len(lines) <= 24, lines[2]) == (True, "Culprit  rank 777")
