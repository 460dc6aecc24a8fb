"""Histories of many steps and ranks, and those that are damaged."""

import math
import random
import shutil

import pytest

import gedump
from synth.histories import in_step, write_histories, write_history, write_setup

WEIGHTS = [(f"w{number}", range(3)) for number in range(24)]


def noisy(seed, spread):
    """A falling loss, with the heavy tail of small batches."""
    rng = random.Random(seed)
    return lambda rank, step: (1 + 9 / (1 + step / 20)) * rng.lognormvariate(0, spread)


def rate(rank, step):
    return min(step / 50, 1) * 0.01


@pytest.mark.parametrize("spread", [0.05, 0.4, 0.8])
@pytest.mark.parametrize("steps", [30, 400, 3000])
def test_noise_is_no_finding(tmp_path, spread, steps):
    write_histories(
        tmp_path, 16, steps, loss=noisy(1, spread), grad_norm=noisy(2, spread), learning_rate=rate
    )
    assert gedump.analyze(tmp_path).conclusion is None


@pytest.mark.parametrize("factor", [2, 3, 10])
@pytest.mark.parametrize("steps", [400, 3000])
def test_new_data_is_no_finding(tmp_path, factor, steps):
    loss = noisy(3, 0.2)
    changed = lambda rank, step: loss(rank, step) * (factor if step > 300 else 1)  # noqa: E731
    write_histories(tmp_path, 4, steps, loss=changed, learning_rate=rate)
    assert gedump.analyze(tmp_path).conclusion is None


@pytest.mark.parametrize("seed", range(8))
def test_only_the_planted_rank_is_blamed_however_long_the_job(tmp_path, seed):
    rng, loss = random.Random(seed), noisy(seed, 0.3)
    steps, culprit = rng.choice([100, 2000, 6000]), rng.randrange(4)
    first, bad = rng.randrange(20, steps - 10), rng.choice([math.nan, 1e9])
    spoiled = lambda rank, step: bad if step >= first + (rank != culprit) else loss(rank, step)  # noqa: E731
    write_histories(tmp_path, 4, steps, loss=spoiled, learning_rate=rate)
    conclusion = gedump.analyze(tmp_path).conclusion
    assert (conclusion.culprit_ranks, f"step {first}," in conclusion.headline) == ([culprit], True)


@pytest.mark.parametrize(
    ("loss", "headline"),
    [
        (lambda step: 1e35, "The loss became 1e+35 at step 0"),
        (lambda step: 1e9 if step == 59 else 2, "The loss rose from 2 to 1e+09 at step 59"),
        (lambda step: 10.0**step if step < 9 else 1e9, "The loss rose from 1 to 10 at step 1"),
        (lambda step: [2.3, 0.05, 500, 2.2][min(step // 10, 3)], "The loss rose from 0.05 to 500 at step 20"),
        (lambda step: [23, 0.05, 1232, 7][min(step // 10, 3)], None),
        (lambda step: 1.5 if step > 57 else 2 / (1 + step) ** 2, None),
    ],
)
def test_the_first_loss_is_a_measure_of_an_explosion_and_of_a_recovery(tmp_path, loss, headline):
    write_histories(tmp_path, 1, 60, loss=lambda _, step: loss(step), learning_rate=lambda *_: 1)
    conclusion = gedump.analyze(tmp_path).conclusion
    assert (conclusion and conclusion.headline.partition(",")[0]) == headline


def test_a_long_history_of_a_large_job_gives_a_span_that_holds_the_step(tmp_path):
    def sums(rank, step, number):
        return in_step(rank, step, number) + ((rank, number) == (1, 17) and step >= 1234)

    for rank, steps in enumerate([3000, 3001, 2999]):
        write_history(tmp_path, rank, 4096, steps, weights=WEIGHTS, sums=sums)
    conclusion = gedump.analyze(tmp_path).conclusion
    differs, equal = (
        int(word.strip(",")) for word in conclusion.evidence[0].text.split() if word[0].isdigit()
    )
    assert (conclusion.culprit_ranks, "w17" in conclusion.headline) == ([1], True)
    assert equal < 1234 <= differs < equal + 400


def test_equal_names_in_other_groups_are_not_compared(tmp_path):
    for rank in range(4):
        weights = [("expert", (rank % 2, rank % 2 + 2))]
        write_history(tmp_path, rank, 4, 9, weights=weights, sums=lambda rank, step, _: rank % 2 * step)
    findings = gedump.analyze(tmp_path)
    assert (findings.exit_status, findings.notes) == (
        0,
        ["the copies of 1 weight were equal on all their ranks"],
    )


def test_a_drift_names_the_settings_that_differ(tmp_path):
    write_histories(tmp_path, 3, 9, weights=WEIGHTS, sums=lambda rank, step, _: (rank == 2) * step * 0x10001)
    for rank in range(3):
        write_setup(tmp_path, rank, "node", {"seed": str(rank), "optimizer": "SGD", "lr": str(rank // 2)})
    assert gedump.analyze(tmp_path).conclusion.evidence[-1].text == "the ranks' optimizers differ in lr"


@pytest.mark.parametrize(
    ("memory", "is_a_leak"),
    [
        (lambda step: step << 18, True),
        (lambda step: (step << 20) + (step % 3 << 28), True),
        (lambda step: max(step - 90, 0) << 20, True),
        (lambda step: max(step - 140, 0) << 20, True),
        (lambda step: min(step, 120) << 20, False),
        (lambda step: (step > 150) << 30, False),
        (lambda step: step % 50 << 22, False),
        (lambda step: step << 8, False),
    ],
)
def test_a_leak_is_steady_growth(tmp_path, memory, is_a_leak):
    write_histories(
        tmp_path, 1, 200, loss=lambda *_: 1, device_memory=lambda _, step: (1 << 30) + memory(step)
    )
    findings = gedump.analyze(tmp_path)
    assert (findings.exit_status, any("grows by" in note for note in findings.notes)) == (0, is_a_leak)


@pytest.fixture
def spoiled(tmp_path):
    """The history of rank 0."""
    loss = lambda rank, step: math.nan if (rank, step) == (1, 5) else 2.0  # noqa: E731
    return write_histories(tmp_path / "job", 3, 9, loss=loss, weights=WEIGHTS, sums=in_step)[0]


def test_a_line_that_a_kill_has_cut_is_no_problem(spoiled):
    spoiled.write_bytes(spoiled.read_bytes()[:-30])
    findings = gedump.analyze(spoiled.parent)
    assert (findings.problems, findings.conclusion.culprit_ranks) == ([], [1])


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"step":3', '"step":-3', "line 6 is damaged"),
        ('"step":3,"loss":2.0', '"step":3,"loss":"high"', "line 6 is damaged"),
        ('"groups":[[0,1,2]]', '"groups":[]', "list of weights is damaged"),
        ('"format":3', '"format":4', "use a later gedump"),
        ('"rank":0', '"rank":4000000000', "first line"),
        ('{"format"', "\0\0", "first line"),
    ],
)
def test_damage_is_a_problem_and_the_other_ranks_are_read(spoiled, old, new, message):
    spoiled.write_text(spoiled.read_text().replace(old, new))
    findings = gedump.analyze(spoiled.parent)
    assert (message in findings.problems[0].message, findings.conclusion.cause) == (True, "nan_loss")


def test_load_gives_every_step_from_an_archive(spoiled, tmp_path):
    archive = shutil.make_archive(tmp_path / "packed", "gztar", tmp_path / "job")
    with gedump.load(archive, rank=1, step="4-5") as job:
        sound, bad = job.history()
    assert (sound["rank"], sound["step"], sound["loss"], math.isnan(bad["loss"])) == (1, 4, 2.0, True)
    assert sound["checksums"]["w9"] == f"{7 * 4 + 9:016x}"


def test_steps_that_are_not_selected_are_not_judged(spoiled):
    assert gedump.analyze(spoiled.parent, step="0-4").exit_status == 0


def test_the_page_has_whole_lines_for_a_few_ranks_and_an_area_for_all(cli, tmp_path):
    loss = lambda rank, step: math.nan if step >= 501 - (rank == 17) else 2.0 + step % 2 / 9  # noqa: E731
    write_histories(tmp_path / "job", 20, 600, loss=loss, host_memory=lambda *_: 1 << 30)
    cli("analyze", tmp_path / "job", "--html", tmp_path / "page.html")
    page = (tmp_path / "page.html").read_text()
    assert (page.count('class="area"'), page.count("<title>rank 17</title>"), "…" in page) == (2, 2, False)
    assert "<li>the loss became nan at step 500, and did not recover</li>" in page
