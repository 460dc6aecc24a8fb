import csv
import shutil
import sqlite3
from contextlib import closing

import pytest

import gedump
from gedump.formats.profiles.summaries import group_hash
from synth.profiles import FORMS, write_database, write_kernel_details, write_profiles
from synth.timed_job import START, Task, TimedJob, on

JOB = TimedJob(2, 2, 2, 3, card=on({5}, 1.5))
SUMS = [sum(task.end - task.start for task in own if not task.group) / 3e6 for own in JOB.tasks]


def culprits(path):
    findings = gedump.analyze(path)
    return findings.conclusion.culprit_ranks, findings.problems


def test_the_hash_of_a_group_is_that_of_a_real_profile():
    assert group_hash("group_name_0") == 5862276093215481612


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_times_also_in_an_archive(tmp_path, form):
    archive = shutil.make_archive(tmp_path / "job", "gztar", write_profiles(JOB, tmp_path / "job", form))
    for path in tmp_path / "job", archive:
        findings = gedump.analyze(path)
        assert (findings.conclusion.culprit_ranks, findings.problems) == ([5], [])
        assert [item.compute for item in findings.rank_steps] == pytest.approx(SUMS, abs=1e-5)
        assert [item.stage for item in findings.rank_steps] == [0] * 4 + [1] * 4


@pytest.mark.parametrize("write", [write_kernel_details, lambda path, tasks: write_database(path, 0, tasks)])
def test_tasks_that_overlap_count_once(tmp_path, write):
    times = [("A", 0, 100), ("B", 50, 200), ("allReduce", 150, 5000), ("C", 300, 400), ("D", 5100, 5200)]
    tasks = [
        Task(1, name, START + start, START + end, group="g" * (len(name) > 1), number=1)
        for name, start, end in times
    ]
    write(tmp_path / "renamed", tasks)
    (step,) = gedump.describe(tmp_path / "renamed").steps
    # The gap before C is one between launches, although the collective runs meanwhile.
    assert (step.compute, step.waiting, step.idle) == pytest.approx((400e-6, 4600e-6, 200e-6))


def test_the_tables_alone_are_enough_if_their_names_or_folders_have_the_rank(tmp_path):
    for rank, tasks in enumerate(JOB.tasks):
        (tmp_path / f"nested/rank_{rank}").mkdir(parents=True)
        (tmp_path / "flat").mkdir(exist_ok=True)
        for path in f"nested/rank_{rank}/kernel_details.csv", f"flat/rank{rank}.csv":
            write_kernel_details(tmp_path / path, tasks)
    assert culprits(tmp_path / "nested") == culprits(tmp_path / "flat") == ([5], [])


def test_profiles_without_a_rank_are_a_problem(tmp_path):
    for path in write_profiles(JOB, tmp_path).glob("*/profiler_info*"):
        path.unlink()
    ranks, problems = culprits(tmp_path)
    assert (ranks, len(problems), "profiler_info" in problems[0].message) == ([], 8, True)


def test_a_table_that_was_sorted_and_saved_in_a_spreadsheet_gives_the_same(tmp_path):
    for path in write_profiles(JOB, tmp_path).rglob("kernel_details.csv"):
        header, *rows = csv.reader(path.read_text().splitlines())
        with path.open("w", encoding="utf-8-sig", newline="") as file:
            csv.writer(file, quoting=csv.QUOTE_ALL).writerows(
                [header, *([f"{step}.0", *rest] for step, *rest in sorted(rows)), [""] * len(header)]
            )
    assert culprits(tmp_path) == ([5], [])
    assert [item.compute for item in gedump.analyze(tmp_path).rank_steps] == pytest.approx(SUMS, abs=1e-5)


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("kernel_details.csv", lambda data: data[: len(data) // 2 - 7], "is cut short"),
        ("kernel_details.csv", lambda data: data[: data.index(b"\n11,") + 1], "lacks some of its tasks"),
        (
            "kernel_details.csv",
            lambda data: data.replace(b",1792", b",1.79E+15", 1),
            "row 2 is cut short or has a wrong time",
        ),
        ("kernel_details.csv", lambda data: data + b'"' + b"x" * (3 << 20), "is cut short"),
        ("kernel_details.csv", lambda data: b"", 'no column "Name"'),
        ("step_trace_time.csv", lambda data: data + b"13,nan,1,1,1,1\n", "nan is no time"),
        ("communication_matrix.json", lambda data: data[:-9], "truncated"),
        ("profiler_info_0.json", lambda data: b'{"rank_id": 99999999999}', "rank_id"),
    ],
)
def test_a_damaged_file_is_a_problem_and_makes_no_culprit(tmp_path, name, change, message):
    path = min(write_profiles(JOB, tmp_path).rglob(name))
    path.write_bytes(change(path.read_bytes()))
    ranks, problems = culprits(tmp_path)
    assert (ranks, [message in item.message for item in problems if item.file == str(path)]) == ([5], [True])


FOREVER = (
    "WITH RECURSIVE r(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM r) SELECT n AS freq FROM r WHERE n < 0"
)
COUNT = "WITH RECURSIVE r(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM r LIMIT 50000)"


@pytest.mark.parametrize(
    "script",
    [
        f"DROP TABLE AICORE_FREQ; CREATE VIEW AICORE_FREQ AS {FOREVER}",
        "ALTER TABLE HOST_INFO RENAME hostName TO x; ALTER TABLE HOST_INFO ADD hostName AS (zeroblob(9e8))",
        "DROP TABLE COMPUTE_TASK_INFO; CREATE TABLE COMPUTE_TASK_INFO(name, globalTaskId, inputShapes);"
        f"{COUNT} INSERT INTO COMPUTE_TASK_INFO SELECT 1, 1, 1 FROM r;"
        f"{COUNT} INSERT INTO TASK SELECT 1, 2, 1 FROM r",
        "ALTER TABLE TASK DROP COLUMN endNs",
        "UPDATE TASK SET startNs = 'soon'",
    ],
)
def test_a_database_runs_none_of_its_code_and_no_endless_query(tmp_path, script):
    path = min(write_profiles(JOB, tmp_path, "database").rglob("*.db"))
    with closing(sqlite3.connect(path)) as database:
        database.executescript(script)
    ranks, problems = culprits(tmp_path)
    assert (ranks, str(path) in [problem.file for problem in problems]) == ([5], True)


def test_a_database_is_not_touched_and_another_kind_is_ignored(tmp_path):
    for path in [*write_profiles(JOB, tmp_path, "database").rglob("*.db"), tmp_path / "mlflow.db"]:
        with closing(sqlite3.connect(path)) as database:
            database.executescript("PRAGMA journal_mode = WAL; CREATE TABLE other(x)")

    def state():
        return {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*")}

    before, findings = state(), gedump.analyze(tmp_path)
    assert (findings.conclusion.culprit_ranks, findings.problems, findings.ignored) == ([5], [], 1)
    assert state() == before


def test_ls_lists_each_profile_once_and_show_opens_each_file(cli, tmp_path):
    write_profiles(JOB, tmp_path, metadata=True)
    listed = cli("ls", tmp_path, "--json").json["others"]
    assert [item["holds"] for item in listed] == [f"profile of rank {rank}: 3 steps" for rank in range(8)]
    shown = {path.name: cli("show", path).stdout for path in min(tmp_path.iterdir()).rglob("*.*")}
    assert "MatMul" in shown["kernel_details.csv"]
    assert "HCCS: 19.5 to 19.5 GB/s" in shown["communication_matrix.json"]
    assert "default_group, dp, embd, pp, tp" in shown["profiler_metadata.json"]
    assert f"Calls    {sum(bool(task.group) for task in JOB.tasks[0])}" in shown["communication.json"]
