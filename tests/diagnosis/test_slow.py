import random
from pathlib import Path

import pytest

import gedump
from synth.launching import start
from synth.profiles import FORMS, hash_of, write_dumps, write_profiles
from synth.timed_job import TimedJob, on

JOB = Path(__file__).parent.parent / "synth" / "slow_job.py"


def simulated(folder, seed, plant):
    """`plant` gets the random numbers, the number of ranks and that of stages. It returns the faults."""
    choose = random.Random(seed)
    tp, pp, dp = choose.choice([1, 2]), choose.choice([1, 2, 3]), choose.choice([2, 3, 4])
    form, skew = choose.choice([*FORMS, "dumps", "dumps", "dumps"]), choose.choice([0, 7e6])
    steps, noise = (
        choose.randint(8, 12) if form == "dumps" else choose.randint(3, 5),
        choose.uniform(0.01, 0.15),
    )
    job = TimedJob(tp, pp, dp, steps, noise=noise, seed=seed, **plant(choose, tp * pp * dp, pp))
    if form == "dumps":
        return job, gedump.analyze(write_dumps(job, folder, skew=skew))
    return job, gedump.analyze(write_profiles(job, folder, form, metadata=choose.random() < 0.5, skew=skew))


def named(findings):
    return {rank for failure in findings.failures for rank in failure.conclusion.culprit_ranks}


@pytest.mark.parametrize("seed", range(15))
def test_an_even_job_gets_no_finding(tmp_path, seed):
    job, findings = simulated(tmp_path, seed, lambda *_: {})
    assert (findings.exit_status, len(findings.rank_steps)) == (0, job.size)


@pytest.mark.parametrize("seed", range(100, 130))
def test_a_planted_rank_is_named_and_no_other(tmp_path, seed):
    planted = set()

    def plant(choose, size, stages):
        planted.add(choose.randrange(size))
        faults = [
            ("card", 1.6, 1),
            ("work", 1.6, 1),
            ("experts", 3, 1),
            ("pause", 90_000, 0),
            ("launch", 300, 1),
        ]
        name, value, otherwise = choose.choice(faults)
        return {name: on(planted, value, otherwise)}

    assert named(simulated(tmp_path, seed, plant)[1]) == planted


@pytest.mark.parametrize("seed", range(200, 215))
def test_a_heavy_stage_is_named_whole(tmp_path, seed):
    def plant(choose, size, stages):
        return {"layers": choose.sample([4, 2, 2][:stages], stages)}

    job, findings = simulated(tmp_path, seed, plant)
    assert named(findings) == set(job.stage(job.layers.index(4)) if job.pp > 1 else ())


@pytest.mark.parametrize(
    ("layout", "fault", "mended"),
    [
        ((2, 1, 2), {"card": on({1}, 1.5)}, {}),
        ((1, 1, 4), {"pause": on({1}, 50_000, 0)}, {}),
        ((1, 2, 2), {"layers": [2, 6]}, {"layers": [4, 4]}),
    ],
)
def test_the_step_would_take_what_the_mended_job_takes(tmp_path, layout, fault, mended):
    slow, sound = (TimedJob(*layout, micro_batches=8, **faults) for faults in (fault, mended))
    words = gedump.analyze(write_profiles(slow, tmp_path)).conclusion.headline.split()
    assert float(words[-7]) / 1000 == pytest.approx(slow.step_seconds, rel=0.03)
    assert float(words[-2]) / 1000 == pytest.approx(sound.step_seconds, rel=0.06)


def test_each_window_is_judged_by_itself_and_the_latest_leads(tmp_path):
    for name, rank, skew in ("monday", 1, 0), ("tuesday", 6, 86_400e6):
        job = TimedJob(1, 1, 4 if rank == 1 else 8, card=on({rank}, 1.5))
        job.tasks = [
            [task._replace(start=task.start + skew, end=task.end + skew) for task in own] for own in job.tasks
        ]
        write_profiles(job, tmp_path / name)
    assert [item.conclusion.culprit_ranks for item in gedump.analyze(tmp_path).failures] == [[6], [1]]


def test_each_job_of_one_launch_is_judged_by_itself(tmp_path):
    write_dumps(TimedJob(1, 1, 6, card=on({5}, 1.5)), tmp_path)
    later = TimedJob(card=on({1}, 1.5))
    later.tasks = [
        [task._replace(start=task.start + 9e6, end=task.end + 9e6) for task in own] for own in later.tasks
    ]
    write_dumps(later, tmp_path, name="gloo_times.2_rank_{}")
    assert [item.conclusion.culprit_ranks for item in gedump.analyze(tmp_path).failures] == [[1], [5]]


def test_groups_whose_three_digits_collide_are_told_apart_by_their_ends(tmp_path):
    job = TimedJob(2, 2, 2, layers=[2, 4], noise=0.1)
    one, other = (f"__{hash_of(job.groups_of[rank]['tp']) % 1000:03}_" for rank in (0, 7))
    for table in write_profiles(job, tmp_path, "level0").rglob("kernel_details.csv"):
        table.write_text(table.read_text().replace(one, other))
    findings = gedump.analyze(tmp_path)
    assert (findings.conclusion.rule, named(findings)) == ("heavy_stage", set(job.stage(1)))


def test_the_steps_can_be_selected(tmp_path):
    write_profiles(TimedJob(card=lambda rank, step: 1.5 if rank == 2 and step >= 4 else 1), tmp_path)
    assert gedump.analyze(tmp_path, step="10-13").exit_status == 0
    assert named(gedump.analyze(tmp_path, step="14-17")) == {2}


def test_dumps_of_the_users_own_are_timed_too_even_with_a_rank_table(tmp_path):
    write_dumps(TimedJob(card=on({2}, 1.5)), tmp_path / "dumps", name="trace_{}")
    (table := tmp_path / "table.json").write_text(
        '{"server_list": [{"server_id": "a", "device": [{"device_id": "0", "rank_id": "0"}]}]}'
    )
    assert named(gedump.analyze(tmp_path / "dumps", rank_table=table)) == {2}


def test_buffers_that_have_wrapped_at_different_steps_hide_no_stage(tmp_path):
    job = TimedJob(2, 3, 2, 30, layers=[4, 2, 2], noise=0.005)
    assert named(gedump.analyze(write_dumps(job, tmp_path, kept=600))) == set(job.stage(0))


def test_the_page_of_1024_ranks_draws_all_and_lists_few(tmp_path):
    job = TimedJob(8, 4, 32, 1, layers=[1] * 4, micro_batches=1, card=on({700}, 3))
    findings = gedump.analyze(write_profiles(job, tmp_path, "sums", metadata=True))
    page = gedump.html_page(findings)
    assert (named(findings), len(findings.rank_steps)) == ({700}, 1024)
    assert (page.count('<td class="bar">'), page.count('<path class="pointer"')) == (5, 1)
    assert "culprit ▶ rank 700" in page
    assert len(page) < 100_000


@pytest.mark.torch
@pytest.mark.parametrize(
    ("layout", "fault", "verdict"),
    [
        ("tensor parallel", "rank 2", ("slow_rank", [2])),
        ("tensor parallel", "in turn", ("uneven_work", [])),
        ("pipeline", "none", None),
        ("pipeline", "rank 2", ("slow_rank", [2])),
        ("pipeline", "stage", ("uneven_work", [2, 3])),
        ("1F1B", "none", None),
        ("1F1B", "rank 2", ("uneven_work", [2])),
        ("ddp", "none", None),
        ("ddp", "rank 2", ("slow_rank", [2])),
    ],
)
def test_real_processes_under_run(tmp_path, layout, fault, verdict):
    job = start(tmp_path, JOB, tmp_path, layout, fault)
    errors = job.communicate(timeout=180)[1]
    assert job.returncode == 0, errors
    assert errors.endswith("looks for a slow one\n")
    findings = gedump.analyze(tmp_path / "evidence")
    told = findings.conclusion
    assert (told and (told.cause, told.culprit_ranks), len(findings.rank_steps)) == (verdict, 4)
