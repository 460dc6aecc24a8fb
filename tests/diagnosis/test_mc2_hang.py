import json
import shutil
import struct
from collections import Counter

import numpy as np
import pytest

import gedump
from synth.hangs import STAGES, try_hang
from synth.megamoe import Job, file_name, never_launches, pack
from synth.operators import message
from synth.windows import write_stuck_job, write_window

SAMPLES = (
    "stuck-core execution-behind all-waiting two-hosts missing-rank missing-rank-raw execution-behind-a2 "
    "stuck-in-dispatch expert-count-mismatch"
)


def verdicts(path, **options):
    return [(item.kind, item.culprit_ranks) for item in gedump.analyze(path, **options).incidents]


def on_hosts(per_host, first_rank=0):
    return lambda rank: (
        f"node{(first_rank + rank) // per_host + 9}/extra-info/data-dump/{(first_rank + rank) % per_host}"
    )


@pytest.mark.parametrize("name", SAMPLES.split())
def test_each_sample_gives_its_truth(cli, data, name):
    folder = data / "mc2-incidents" / name
    truth = json.loads((folder / "truth.json").read_text())
    del truth["note"]
    result = cli("analyze", folder, "--json")
    (incident,) = result.json["incidents"]
    assert {key: incident[key] for key in truth} == truth
    assert (result.exit_code, result.json["problems"]) == (1, [])


def test_all_samples_in_one_tree_stay_apart(data):
    truths = [json.loads(path.read_text()) for path in (data / "mc2-incidents").glob("*/truth.json")]
    expected = [(truth["kind"], truth["culprit_ranks"]) for truth in truths]
    assert sorted(verdicts(data / "mc2-incidents")) == sorted(expected)


@pytest.mark.parametrize("world", [4, 12])
@pytest.mark.parametrize("soc", STAGES)
def test_a_core_frozen_anywhere_is_traced_to_its_rank(tmp_path, soc, world):
    for stage in STAGES[soc]:
        for core in 0, 1, 2, 7:
            # No barrier follows these stages, so the other cores go on and the frozen one stands out.
            stands_out = stage in ((None, 0, 2, 6) if soc.startswith("a5") else (None, 1))
            folder = tmp_path / f"{stage}-{core}"
            Job(soc, world, faults=[(2, core, stage)]).write(folder)
            (incident,) = gedump.analyze(folder).incidents
            if (soc, world, stage) == ("a3", 12, 9):
                # Cores that signal in turn hold each other, and A3 keeps no count for each core.
                assert incident.culprit_ranks == [2] or 2 in incident.suspect_ranks
                continue
            assert incident.culprit_ranks == [2], (stage, core, incident.evidence)
            assert incident.culprit_cores in ({}, {"2": [core]}), (stage, core)
            assert incident.culprit_cores or not stands_out, (stage, core)


@pytest.mark.parametrize(
    ("soc", "fault", "expected"),
    [
        ("a5", (1, 3, 2), ("stuck_core", {"1": [3]}, "SHARED_EXPERT_GMM1")),
        ("a5", (1, 3, 3), ("stuck_core", {"1": [3]}, "CROSS_RANK_SYNC_INPUT")),
        ("a5", (1, 5, 4), ("stuck_core", {"1": [5]}, "MOE_GMM1_ACTIVATION")),
        ("a5", (1, 0, None), ("stuck_core", {"1": [0]}, "NOT_STARTED")),
        ("a5", (1, 3, 1), ("stuck_rank", {}, "INPUT_PREPARE")),
        ("a5", (1, 3, 8), ("execution_behind", {"1": [3]}, "UNPERMUTE")),
        ("a3", (1, 0, 4), ("stuck_core", {"1": [0]}, "CUMSUM_TOKEN_PER_EXPERT")),
        ("a3", (1, 2, 8), ("execution_behind", {"1": [2]}, "RESET_TOKEN_PER_EXPERT")),
        ("a2", (1, 2, 6), ("stuck_rank", {}, "SWIGLU")),
        ("a3-flag", (1, 3, 10), ("execution_behind", {}, "UNPERMUTE")),
    ],
)
def test_the_core_and_stage_are_named_where_the_files_show_them(tmp_path, soc, fault, expected):
    Job(soc, faults=[fault]).write(tmp_path, exec_slots=2)
    (incident,) = gedump.analyze(tmp_path).incidents
    assert (incident.kind, incident.culprit_cores, incident.stage) == expected


@pytest.mark.parametrize(("soc", "stages"), [*((soc, 10) for soc in STAGES), ("a5", 9)])
def test_finished_ranks_are_healthy_only_if_all_are_there_and_their_end_is_recorded(
    cli, tmp_path, soc, stages
):
    paths = Job(soc, stages=stages).write(tmp_path)
    result = cli("analyze", tmp_path)
    if soc.startswith("a5") and stages == 10:
        assert (verdicts(tmp_path), result.exit_code) == ([("healthy", [])], 0)
    else:
        assert (result.exit_code, "failed in its last stage" in result.stdout) == (2, True)
    paths[3].unlink()
    assert (verdicts(tmp_path), cli("analyze", tmp_path).exit_code) == ([("undecided", [])], 2)


@pytest.mark.parametrize("soc", ["a5", "a2", "a3-flag"])
def test_lost_writes_blame_nobody(tmp_path, soc):
    paths = Job(soc, lose_writes=True).write(tmp_path)
    assert verdicts(tmp_path) == [("no_straggler", [])]
    paths[1].unlink()
    assert verdicts(tmp_path) == [("undecided", [])]


@pytest.mark.parametrize("soc", ["a5", "a2", "a3-flag"])
def test_only_the_absent_rank_that_is_waited_for_is_missing(tmp_path, soc):
    Job(soc, 8, faults=never_launches(5)).write(tmp_path, without=[1, 5])
    assert verdicts(tmp_path) == [("missing_rank", [5])]


def test_several_culprits_are_all_named(tmp_path):
    Job("a5", 8, faults=[(1, 2, 4), (1, 5, 4), (6, 4, 6)]).write(tmp_path)
    assert gedump.analyze(tmp_path).incidents[0].culprit_cores == {"1": [2, 5], "6": [4]}


@pytest.mark.parametrize("soc", ["a5", "a3"])
@pytest.mark.parametrize("size", [0, 30, 400, 1200, 2000])
def test_a_cut_file_is_a_problem_and_never_a_missing_rank(tmp_path, soc, size):
    job = Job(soc, faults=[(2, 1, 6)])
    for cut, allowed in (1, [[2]]), (2, [[2], []]):
        path = job.write(tmp_path)[cut]
        path.write_bytes(path.read_bytes()[:size])
        findings = gedump.analyze(tmp_path)
        (incident,) = findings.incidents
        assert incident.culprit_ranks in allowed
        assert incident.kind != "missing_rank"
        assert [problem.file for problem in findings.problems] == [str(path)]


@pytest.mark.parametrize(("seconds", "execution"), [(-86400, 3), (-900, 3), (-20, 9)])
def test_an_old_crash_in_the_same_folders_is_another_incident(tmp_path, seconds, execution):
    Job("a5", faults=[(1, 2, 4)]).write(tmp_path)
    Job("a5", faults=[(3, 2, 4)], execution=execution).write(tmp_path, seconds=seconds)
    assert verdicts(tmp_path) == [("stuck_core", [1]), ("stuck_core", [3])]


def test_timeouts_that_spread_over_minutes_are_one_incident(tmp_path):
    for rank, path in Job("a3", faults=[(1, 2, 6)]).write(tmp_path).items():
        path.rename(path.with_name(file_name("MegaMoe", 600 * rank)))
    assert verdicts(tmp_path) == [("stuck_rank", [1])]


@pytest.mark.parametrize("per_host", [2, 4, 8])
@pytest.mark.parametrize("soc", ["a5", "a3"])
def test_groups_that_all_count_from_zero_are_split(cli, tmp_path, soc, per_host):
    Job(soc).write(tmp_path, on_hosts(per_host))
    Job(soc, faults=[(1, 2, 6)]).write(tmp_path, on_hosts(per_host, 4))
    assert verdicts(tmp_path)[1:] == [("healthy" if soc == "a5" else "undecided", [])]
    text = cli("analyze", tmp_path).stdout
    assert "rank 1 (global rank 5" in text
    assert "assumed" in text
    assert on_hosts(per_host)(5) in text


def test_two_files_for_one_rank_are_never_merged(tmp_path):
    Job("a5", faults=[(1, 2, 4)]).write(tmp_path)
    Job("a5", faults=[(3, 2, 4)]).write(tmp_path, seconds=1)
    assert verdicts(tmp_path) == [("undecided", [])] * 2


def test_a_rank_table_overrules_the_order_of_host_names(cli, tmp_path):
    Job("a3", faults=[(1, 2, 6)]).write(tmp_path, lambda rank: f"10.0.0.{9 - rank // 2}/{rank % 2}")
    assert verdicts(tmp_path) == [("undecided", [])]
    servers = [
        {
            "server_id": f"10.0.0.{9 - host}",
            "device": [{"device_id": str(n), "rank_id": 2 * host + n} for n in (0, 1)],
        }
        for host in (0, 1)
    ]
    table = tmp_path / "hccl.json"
    table.write_text(json.dumps({"server_list": servers}, indent=1), encoding="utf-8-sig", newline="\r\n")
    assert verdicts(tmp_path, rank_table=table) == [("stuck_rank", [1])]
    table.write_text(json.dumps({"server_list": [servers[0], servers[0]]}))
    result = cli("analyze", tmp_path, "--rank-table", table)
    assert (result.exit_code, "rank 0 is listed twice" in result.stderr) == (2, True)


def test_an_unknown_operator_gets_stage_numbers_and_no_blame_for_a_low_stage(tmp_path):
    def write(rank, stages):
        (tmp_path / str(rank)).mkdir(exist_ok=True)
        records = [(stage, [10 + step if step <= stage else 0 for step in range(6)]) for stage in stages]
        (tmp_path / str(rank) / file_name("NewOp")).write_bytes(pack(records, [7]))

    for rank, stage in enumerate([4, 2, 4]):
        write(rank, [stage] * 4)
    (incident,) = gedump.analyze(tmp_path).incidents
    assert (incident.kind, incident.evidence[1]) == ("undecided", "rank 1 is in STAGE_2 of execution 7")
    write(2, [4, 1, 4, 4])
    assert gedump.analyze(tmp_path).incidents[0].culprit_cores == {"2": [1]}


@pytest.mark.parametrize("shifted", [False, True])
def test_a_window_held_in_dispatch_is_blamed_rather_than_an_absent_one(tmp_path, shifted):
    write_stuck_job(tmp_path, 16, culprit=11, shifted=shifted)
    shutil.rmtree(tmp_path / "host0" / "4")
    assert verdicts(tmp_path) == [("stuck_rank", [11])]


@pytest.mark.parametrize(
    ("usual", "odd", "expected"),
    [
        ({"counts": (5, 5), "over": True}, {}, ("undecided", [])),
        ({"counts": (5, 5), "a2": [2] * 8}, {}, ("healthy", [])),
        ({"counts": (5, 5)}, {}, ("no_straggler", [])),
        ({"counts": (5, 4), "absent": [2]}, {"absent": []}, ("stuck_rank", [2])),
        ({"counts": (5, 4), "absent": [2]}, None, ("missing_rank", [2])),
        ({"counts": (5, 4), "absent": [2]}, {"counts": (4, 4)}, ("execution_behind", [2])),
        (
            {"counts": (5, 4), "absent": [2], "a2": [4] * 8},
            {"absent": [], "a2": [3] * 7 + [1]},
            ("stuck_core", [2]),
        ),
        ({"counts": (5, 4)}, {"experts": 32}, ("parameter_mismatch", [2])),
        ({"counts": (5, 4), "experts": 16}, {"world": 8}, ("parameter_mismatch", [2])),
        ({"counts": (5, 2)}, {}, ("undecided", [])),
    ],
)
def test_the_rules_for_windows(tmp_path, usual, odd, expected):
    for rank in range(4):
        if rank != 2 or odd is not None:
            options = {"world": 4} | usual | (odd if rank == 2 else {})
            write_window(tmp_path, rank, options.pop("world"), *options.pop("counts"), **options)
    assert verdicts(tmp_path) == [expected]


@pytest.mark.slow
def test_a_large_job_fits_one_screen(cli, tmp_path):
    Job("a5", 384, faults=[(rank, 2, 4) for rank in range(3, 384, 7)], execution=1).write(
        tmp_path, on_hosts(8)
    )
    lines = cli("analyze", tmp_path).stdout.splitlines()
    assert len(lines) <= 24
    assert lines[2].startswith("Culprit  rank 3 (host node9, device 3), core 2")


def test_a_rank_that_died_while_sending_is_blamed_rather_than_the_peers_it_holds(tmp_path):
    for rank in 0, 1, 2, 3, 4, 6, 7:
        write_window(tmp_path, rank, 8, 5, 5 if rank < 3 else 4, experts=8)
    assert verdicts(tmp_path) == [("missing_rank", [5])]


def test_a_wrong_parameter_of_combine_alone_is_a_mismatch(tmp_path):
    paths = [write_window(tmp_path, rank, 4, 5, 5) for rank in range(4)]
    words = np.fromfile(paths[2], "<u4")
    words[818 * 256 + 3 :][: 8 * 128 : 128] = 64
    words.tofile(paths[2])
    assert verdicts(tmp_path) == [("parameter_mismatch", [2])]


def test_a_stale_record_of_a_core_that_passed_the_sync_is_not_blamed(tmp_path):
    job = Job("a5", faults=[(1, 2, 4)])
    job.ranks[3].records[5][0] = 6
    job.write(tmp_path)
    assert verdicts(tmp_path) == [("stuck_core", [1])]


def test_one_group_on_the_middle_devices_of_a_host_stays_whole(tmp_path):
    Job("a3", faults=[(1, 2, 6)]).write(tmp_path, lambda rank: str(rank + 2), without=[2])
    assert verdicts(tmp_path) == [("stuck_rank", [1])]


def test_a_rank_table_keeps_the_halves_of_two_groups_apart(tmp_path):
    Job("a5", faults=[(1, 2, 4)]).write(tmp_path / "a", without=[2, 3])
    Job("a5", faults=[(3, 2, 4)]).write(tmp_path / "a", lambda rank: str(rank + 4), without=[0, 1])
    servers = [{"server_id": "a", "device": [{"device_id": n, "rank_id": n} for n in range(8)]}]
    (tmp_path / "table.json").write_text(json.dumps({"server_list": servers}))
    found = verdicts(tmp_path, rank_table=tmp_path / "table.json")
    assert sorted(found) == [("stuck_core", [1]), ("stuck_core", [3])]


@pytest.mark.parametrize("soc", ["a2", "a3-flag"])
def test_the_second_host_alone_does_not_take_the_blame_of_the_first(tmp_path, soc):
    Job(soc, 8, faults=[(1, 2, 7)]).write(tmp_path, on_hosts(4), without=range(4))
    Job(soc, 8, faults=[(1, 2, 9)]).write(tmp_path, on_hosts(4), without=range(4), seconds=86400)
    Job(soc, 8, faults=never_launches(1)).write(tmp_path, on_hosts(4), without=range(4), seconds=-86400)
    incidents = gedump.analyze(tmp_path).incidents
    assert [incident.kind for incident in incidents] == ["undecided"] * 3
    assert "whole host" in incidents[0].notes[-1]


def test_files_of_one_host_more_than_an_hour_apart_are_two_incidents(tmp_path):
    job = Job("a5", faults=[(1, 2, 4)])
    job.write(tmp_path, without=[2, 3])
    job.write(tmp_path, without=[0, 1], seconds=3700)
    assert len(verdicts(tmp_path)) == 2


@pytest.mark.parametrize(("slow", "expected"), [(3, ("no_straggler", [])), (1, ("stuck_rank", [1]))])
def test_alltoall_matmul_waits_in_its_communication(tmp_path, slow, expected):
    for rank in range(3):
        stage = 1 if rank == slow else 2
        records = [(stage, [10 + step if step <= stage else 0 for step in range(5)])] * 4
        (tmp_path / str(rank)).mkdir()
        (tmp_path / str(rank) / file_name("AlltoAllMatmul")).write_bytes(pack(records, [0, 7], op_type=1))
    assert verdicts(tmp_path) == [expected]


def test_the_layered_form_of_a2_proves_no_wait(tmp_path):
    for rank in range(4):
        path = write_window(tmp_path, rank, 4, 5, 4, a2=[4] * 8, absent=[2])
        words = np.fromfile(path, "<u4")
        words[768 * 256 + 11 :][: 8 * 128 : 128] = 1
        words.tofile(path)
    assert (gedump.open(path).dispatch.layered, verdicts(tmp_path)) == (True, [("undecided", [])])


def test_ranks_held_by_an_absent_one_are_not_blamed_for_being_behind(tmp_path):
    write_window(tmp_path, 0, 4, 5, 4, absent=[2])
    for rank in 1, 3:
        write_window(tmp_path, rank, 4, 5, 5)
    assert verdicts(tmp_path) == [("missing_rank", [2])]
    write_window(tmp_path, 2, 4, 5, 5)
    assert verdicts(tmp_path) == [("undecided", [])]


@pytest.mark.parametrize(
    ("folder", "without"),
    [
        pytest.param(lambda rank: f"node{rank // 4}/{rank}", [], id="numbered across the job"),
        pytest.param(on_hosts(4), [3, 7], id="the last device of each host left no file"),
        pytest.param(on_hosts(4), [0, 4], id="the first device of each host left no file"),
    ],
)
def test_assumed_ranks_survive_odd_trees(tmp_path, folder, without):
    Job("a3", 8, faults=[(6, 2, 6)]).write(tmp_path, folder, without=without)
    assert verdicts(tmp_path) == [("stuck_rank", [6])]


def test_groups_on_hosts_of_their_own_are_split_whatever_the_order_of_devices(tmp_path):
    Job("a5", faults=[(1, 2, 4)]).write(tmp_path, lambda rank: f"a/{3 - rank}")
    Job("a5", faults=[(2, 2, 4)]).write(tmp_path, lambda rank: f"b/{3 - rank}")
    assert sorted(verdicts(tmp_path)) == [("stuck_core", [1]), ("stuck_core", [2])]


@pytest.mark.parametrize("name", ["kernel.1.2.20261017014900000.core", file_name("MoeEp") + ".region.bin"])
def test_an_unsupported_file_prevents_an_all_clear_and_is_a_note_beside_a_finding(tmp_path, name):
    Job("a5").write(tmp_path)
    (tmp_path / "0" / name).write_bytes(b"unknown")
    findings = gedump.analyze(tmp_path)
    assert (findings.exit_status, "not supported" in findings.problems[0].message) == (2, True)
    Job("a5", faults=[(1, 2, 4)]).write(tmp_path)
    findings = gedump.analyze(tmp_path)
    assert (findings.exit_status, findings.problems, "1 file skipped" in findings.notes[0]) == (1, [], True)


@pytest.mark.slow
def test_the_culprits_are_always_among_the_planted_ones(tmp_path):
    outcomes = Counter(try_hang(seed, tmp_path / str(seed), [2, 3, 4, 8, 12, 16]) for seed in range(240))
    assert outcomes["wrong"] == 0
    assert outcomes["exact"] > 120


@pytest.mark.parametrize("soc", ["a3", "a5"])
def test_a_rank_that_no_core_gets_to_signal_is_a_victim(tmp_path, soc):
    job = Job(soc, 12, 4, [(1, 2, 6)], execution=2)
    job.write(tmp_path / "stalled")
    job.write(tmp_path / "killed", without=[1])
    assert [ranks for _, ranks in verdicts(tmp_path / "stalled") + verdicts(tmp_path / "killed")] == [
        [1],
        [1],
    ]


def test_unfinished_combines_are_suspects_unless_a_rank_is_absent(tmp_path):
    paths = [write_window(tmp_path, rank, 8, 5 + (rank not in (0, 5)), 5, absent=[0, 5]) for rank in range(8)]
    (incident,) = gedump.analyze(tmp_path).incidents
    assert (incident.culprit_ranks, incident.suspect_ranks) == ([], [0, 5])
    paths[5].unlink()
    assert verdicts(tmp_path) == [("missing_rank", [5])]


def test_idle_ranks_do_not_hide_a_missing_one(tmp_path):
    job = Job("a3", 8, faults=never_launches(5))
    for state in job.ranks:
        state.rows[2] = state.rows[3] = 0
    job.write(tmp_path, without=[5])
    assert verdicts(tmp_path) == [("missing_rank", [5])]


def test_a_wrong_rank_id_is_a_mismatch(tmp_path):
    paths = [write_window(tmp_path, rank, 4, 1, 0) for rank in range(4)]
    words = np.fromfile(paths[2], "<u4")
    words[768 * 256 :][: 8 * 128].reshape(8, 128)[:, [2, 8, 9]] = 0, 2, 4
    words.tofile(paths[2])
    assert verdicts(tmp_path) == [("parameter_mismatch", [2])]


@pytest.mark.parametrize("records_at", [(768, 818), (950, 975)], ids=["CANN 9", "CANN 8.5"])
def test_a_window_at_the_end_of_a_workspace_is_diagnosed(tmp_path, records_at):
    for rank in range(4):
        path = write_window(tmp_path, rank, 4, 9, 9 - (rank == 2))
        window, tail = path.read_bytes(), bytearray(1 << 20)
        path.unlink()
        for old, new in zip((768, 818), records_at, strict=True):
            tail[new << 10 : (new + 8) << 10] = window[old << 10 : (old + 8) << 10]
        header = message((1, "2.0"), (8, message((3, 512 + len(tail)), (4, 0))))
        content = struct.pack("<Q", len(header)) + header + bytes(512) + tail
        path.with_name("exception_info.2.77.20261017014900000").write_bytes(content)
    conclusion = gedump.analyze(tmp_path).conclusion
    assert (conclusion.cause, conclusion.culprit_ranks) == ("stuck_rank", [2])


def test_the_raw_window_of_megamoe_is_not_supported(tmp_path):
    (tmp_path / file_name("MegaMoe")).write_bytes(bytes(1 << 20))
    assert "not supported" in gedump.analyze(tmp_path).problems[0].message
