"""Files as people gather them: renamed, copied twice, unfinished, and from hosts whose clocks differ."""

import os
import pickle
import shutil
import time

import numpy as np
import pytest

import gedump
from synth.megamoe import Job
from synth.operators import EPOCH, Step, step
from synth.windows import write_stuck_job

CLEAN, NAN = np.float32([1, 2]), np.float32([1, np.nan])
STATISTICS = "Input/Output,Index,Data Size,Data Type,Format,Shape,Avg Value\nOutput,0,8,DT_FLOAT,ND,2,nan\n"
HOUR = 3600


def on_hosts(first=0):
    return lambda rank: f"node{(first + rank) // 4}/extra-info/data-dump/{(first + rank) % 4}"


def blame(path, **options):
    found = gedump.analyze(path, **options).conclusion
    return found.cause, found.culprit_ranks, found.culprit_hosts, found.culprit_devices


def write_chain(root, *outputs, **options):
    folder = step(root, **options)
    return [folder.op(f"op{at}", output) for at, output in enumerate(outputs)]


RENAMINGS = {
    "browser": lambda name: f"{name} (1)",
    "Chinese Windows": lambda name: f"{name} - 副本",
    "before the last dot": lambda name: " - 副本.".join(name.rsplit(".", 1)),
    "backup": lambda name: f"{name}.bak",
    "false ending": lambda name: f"{name}.gz",
}


@pytest.mark.parametrize("rename", RENAMINGS.values(), ids=RENAMINGS)
def test_a_renamed_dump_keeps_its_place_and_a_renamed_copy_counts_once(tmp_path, rename):
    origin = write_chain(tmp_path / "nan", CLEAN, NAN, NAN)[1]
    stuck = Job("a5", faults=[(2, 1, 4)]).write(tmp_path / "hang")[2]
    for path in origin, stuck:
        shutil.copy(path, path.with_name(rename(path.name)))
    for _ in "with the original", "without it":
        numeric, hang = gedump.analyze(tmp_path / "nan"), gedump.analyze(tmp_path / "hang")
        assert (numeric.conclusion.op_name, numeric.operators, numeric.problems) == ("op1", 3, [])
        assert (hang.conclusion.culprit_ranks, len(hang.incidents), hang.problems) == ([2], 1, [])
        origin.unlink(missing_ok=True)
        stuck.unlink(missing_ok=True)


@pytest.mark.parametrize("name", [f"Op.b.2.7.{EPOCH} (1).csv", f"Op.b.2.7.{EPOCH}.CSV", "table.txt"])
def test_renamed_statistics_are_read(tmp_path, name):
    (tmp_path / name).write_text(STATISTICS)
    assert blame(tmp_path)[0] == "nan"


@pytest.mark.parametrize(
    ("pattern", "cause"), [("Opdebug.*", "overflow_record"), ("exception_info.*", "exception")]
)
def test_the_header_tells_what_a_nameless_file_is(data, tmp_path, pattern, cause):
    for original in (data / "operator-dumps").rglob(pattern):
        shutil.copy(original, tmp_path / "record.bin")
        assert blame(tmp_path)[0] == blame(tmp_path / "record.bin")[0] == cause


@pytest.mark.parametrize("unfinished", ["{}.filepart", "{}.crdownload", ".{}.Xy3zQ9"])
def test_an_unfinished_copy_is_a_problem_and_moves_no_blame(tmp_path, unfinished):
    origin = write_chain(tmp_path / "nan", CLEAN, NAN, NAN)[1]
    stuck = Job("a5", faults=[(2, 1, 4)]).write(tmp_path / "hang")[2]
    for path in origin, stuck:
        path.rename(path.with_name(unfinished.format(path.name)))
    numeric = gedump.analyze(tmp_path / "nan")
    assert (numeric.conclusion.op_name, "did not finish" in numeric.problems[0].message) == (None, True)
    assert blame(tmp_path / "hang")[:2] == ("undecided", [])


def zero_second_half(path, at=None):
    size = path.stat().st_size
    os.truncate(path, at or size // 2)
    os.truncate(path, size)


@pytest.mark.parametrize("soc", ["a5", "a2", "a3"])
def test_a_zero_filled_tail_blames_no_rank(tmp_path, soc):
    path = Job(soc, lose_writes=True).write(tmp_path)[0]
    zero_second_half(path)
    findings = gedump.analyze(tmp_path)
    assert (findings.conclusion.culprit_ranks, [problem.file for problem in findings.problems]) == (
        [],
        [str(path)],
    )


def test_a_zero_filled_tail_is_told_from_padding_and_masks(tmp_path):
    dense = np.random.default_rng(0).normal(size=(64, 100)).astype(np.float16)
    padded, masked = dense.copy(), dense.copy()
    padded[40:], masked[40:], masked[:, 13:] = 0, 0, 0
    paths = write_chain(tmp_path, padded, masked, padded.ravel(), dense.clip(0), dense)
    assert gedump.analyze(tmp_path).exit_status == 0
    zero_second_half(paths[-1], 4096)
    assert "may be incomplete" in gedump.analyze(tmp_path).problems[0].message


def test_sidecars_and_other_files_are_counted_as_ignored(cli, tmp_path):
    (path,) = write_chain(tmp_path, CLEAN)
    path.with_name(f"._{path.name}").write_bytes(b"\0\5\x16\7".ljust(4096, b"\0"))
    (tmp_path / "train.py").write_text("print()")
    (tmp_path / "zeros.dat").write_bytes(bytes(1 << 20))
    findings = gedump.analyze(tmp_path)
    assert (findings.exit_status, findings.files, findings.ignored) == (0, 1, 3)
    assert "Ignored  3 files" in cli("analyze", tmp_path).stdout
    assert gedump.analyze([tmp_path, tmp_path / "train.py"]).exit_status == 2


def test_with_nothing_found_the_message_says_what_is_there_and_what_is_read(tmp_path):
    for name in "a.py", "b.py", "c.yaml":
        (tmp_path / name).write_text("x = 1")
    (problem,) = gedump.analyze(tmp_path).problems
    assert "among 3 files (2 .py, 1 .yaml)" in problem.message
    assert "MC2 dumps" in problem.message


@pytest.mark.parametrize("copy", ["node0 (1)", "node0_bak", "backup/node0", "extra"])
def test_a_host_that_was_copied_twice_counts_once(tmp_path, copy):
    Job("a3", 12, faults=[(9, 2, 6)]).write(tmp_path, on_hosts())
    shutil.copytree(tmp_path / "node0", tmp_path / copy)
    assert blame(tmp_path) == ("stuck_rank", [9], ["node2"], [1])
    assert gedump.analyze(tmp_path).files == 12


@pytest.mark.parametrize("hours", [-8, 3, 20])
def test_hosts_whose_clocks_differ_stay_one_incident(tmp_path, hours):
    job = Job("a3", 8, faults=[(6, 2, 6)])
    job.write(tmp_path, on_hosts(), without=range(4))
    job.write(tmp_path, on_hosts(), without=range(4, 8), seconds=hours * HOUR)
    assert (blame(tmp_path), len(gedump.analyze(tmp_path).incidents)) == (
        ("stuck_rank", [6], ["node1"], [2]),
        1,
    )


def test_a_rank_whose_clock_is_days_off_is_not_missing(tmp_path):
    write_stuck_job(tmp_path, 16, culprit=11)
    for path in (tmp_path / "host0").rglob("mc2_*"):
        path.rename(path.with_name(path.name.replace("20261017", "20261117")))
    assert "missing_rank" not in [incident.kind for incident in gedump.analyze(tmp_path).incidents]


@pytest.mark.parametrize("absent", [["node0"], ["node2"], ["node0", "node5"]])
def test_an_absent_host_shifts_no_blame_to_a_rank_that_waits(tmp_path, absent):
    stuck = {("node1", 1), ("node2", 3), ("node5", 2)}
    for first, rank in (0, 5), (8, 3), (16, 6):
        Job("a3", 8, faults=[(rank, 2, 6)]).write(tmp_path, on_hosts(first))
    for host in absent:
        shutil.rmtree(tmp_path / host)
    for incident in gedump.analyze(tmp_path).incidents:
        named = {
            (rank.host, rank.device)
            for rank in incident.ranks
            if rank.file and rank.rank in incident.culprit_ranks
        }
        assert named <= stuck


def test_the_order_across_hosts_follows_the_program_and_not_the_clocks(cli, tmp_path):
    first, second = step(tmp_path / "node0", time=EPOCH - 10**6), step(tmp_path / "node1")
    first.op("summary", CLEAN)
    for at, name in enumerate(["embed", "matmul", "mix", "norm"]):
        first.op(name, NAN if at >= 2 else CLEAN)
        second.op(name, NAN if at >= 1 else CLEAN)
    assert cli("analyze", tmp_path).stdout.startswith("NaN begins in matmul (Op), host node1, device 0")


def test_where_only_clocks_order_two_hosts_no_operator_is_blamed(tmp_path):
    step(tmp_path / "node0").op("encoder", NAN)
    step(tmp_path / "node1", time=EPOCH + 10**6).op("decoder", NAN)
    conclusion = gedump.analyze(tmp_path).conclusion
    assert (conclusion.op_name, "clocks" in conclusion.evidence[-1].text) == (None, True)


def test_a_collective_is_not_blamed_for_what_an_absent_host_may_have_sent(tmp_path):
    step(tmp_path).op("sum", NAN, op_type="HcomAllReduce", inputs=[CLEAN])
    assert gedump.analyze(tmp_path).conclusion.certainty == "unknown"


def test_an_unreadable_operator_moves_no_blame_to_the_next(tmp_path):
    paths = write_chain(tmp_path, CLEAN, CLEAN, NAN, NAN)
    os.truncate(paths[0], 0)
    assert gedump.analyze(tmp_path).conclusion.op_name == "op2"
    os.truncate(paths[2], 0)
    assert gedump.analyze(tmp_path).conclusion.op_name is None


def test_of_several_runs_the_latest_failure_leads(cli, tmp_path):
    write_chain(tmp_path, NAN, started="20250101120000", time=EPOCH - 10**13)
    write_chain(tmp_path, CLEAN, NAN, started="20260101120000")
    findings = gedump.analyze(tmp_path)
    assert [(item.op_name, item.run) for item in findings.numerics] == [
        ("op1", "20260101120000"),
        ("op0", "20250101120000"),
    ]
    assert "Also     NaN begins in op0 (Op), run 20250101120000" in cli("analyze", tmp_path).stdout


@pytest.mark.parametrize(("days", "cause"), [(-30, "stuck_core"), (0, "stuck_core"), (30, "nan")])
def test_text_json_and_page_lead_with_the_latest_kind_of_failure(cli, tmp_path, days, cause):
    Job("a5", faults=[(1, 2, 4)]).write(tmp_path / "job")
    hang = 1792201740 * 10**6
    write_chain(tmp_path / "job", NAN, time=hang + days * 24 * HOUR * 10**6)
    conclusion = cli("analyze", tmp_path / "job", "--json").json["conclusion"]
    assert conclusion["cause"] == cause
    assert cli("analyze", tmp_path / "job").stdout.splitlines()[0] == conclusion["headline"]
    assert f"<h1>{conclusion['headline']}</h1>" in gedump.html_page(gedump.analyze(tmp_path / "job"))
    assert conclusion["evidence"][-1]["text"].startswith("an earlier failure" if days else "also")


def test_hosts_that_all_use_one_folder_name_are_told_apart(tmp_path):
    write_chain(tmp_path / "node0" / "dumps", CLEAN)
    write_chain(tmp_path / "node1" / "dumps", NAN)
    assert blame(tmp_path)[2] == ["node1"]


def test_local_time_is_not_labelled_utc(cli, tmp_path, monkeypatch):
    monkeypatch.setenv("TZ", "CST-8")
    time.tzset()
    try:
        cli("demo", tmp_path)
    finally:
        monkeypatch.undo()
        time.tzset()
    findings = gedump.analyze(tmp_path / "hang")
    assert findings.incidents[0].time[:14] == findings.exceptions[0].time[:14]
    # Format version 1 stamped MC2 files in local time too.
    for path in (tmp_path / "hang").rglob("mc2_*"):
        stamp = next(path.parent.glob("exception_info.*")).suffix
        path.rename(path.with_suffix(stamp))
    assert gedump.analyze(tmp_path / "hang").incidents[0].time[:14] == findings.exceptions[0].time[:14]


def test_the_number_of_a_job_is_no_device(tmp_path):
    Step(tmp_path / "48213").op("x", NAN)
    assert gedump.analyze(tmp_path / "48213").verdict.device is None


def test_a_packed_dump_can_be_sent_to_another_process(tmp_path):
    dump = gedump.open(Job("a3").write(tmp_path)[0])
    assert pickle.loads(pickle.dumps(dump)).cores == dump.cores


@pytest.mark.parametrize("command", ["analyze .", "compare . .", "show x", "ls ."])
def test_an_internal_error_exits_2_and_json_stays_json(cli, monkeypatch, command):
    for module in "sources", "opening":
        monkeypatch.setattr(f"gedump.job.{module}.list_files", lambda *_: 1 / 0)
    monkeypatch.setattr("gedump.job.opening.enclosing_file", lambda path: path)
    result = cli(*command.split(), "--json", may_crash=True)
    assert (result.exit_code, "internal error (ZeroDivisionError" in str(result.json["problems"])) == (
        2,
        True,
    )
    assert "Traceback" not in cli(*command.split(), may_crash=True).stderr
    with pytest.raises(AssertionError, match="internal error"):
        cli(*command.split())


def test_wide_characters_keep_a_table_aligned(cli, tmp_path):
    folder = step(tmp_path)
    folder.op("算子", CLEAN)
    folder.op("abcd", CLEAN)
    wide, plain = cli("ls", tmp_path).stdout.splitlines()[-2:]
    assert wide[1:] == plain[1:].replace("abcd", "算子")
