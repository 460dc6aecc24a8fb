"""The times of a slow job.

Set MSPROF_ANALYZE to have the vendor's tool timed too, and PROFILES to add a folder of real profiles.
"""

import os
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

from harness import GEDUMP, at_most, best, cat, command, duration, faster, peak_megabytes, row, under
from synth.profiles import write_dumps, write_profiles
from synth.timed_job import Task, TimedJob, on

MSPROF_ANALYZE = os.environ.get("MSPROF_ANALYZE") or shutil.which("msprof-analyze")
KERNELS = 100_000


def _pieces(task: Task, count: int) -> list[Task]:
    length = (task.end - task.start) / count
    starts = enumerate(task.start + number * length for number in range(count))
    return [Task(task.step, f"{task.name}{at}", start, start + length, task.shapes) for at, start in starts]


def _write_two_ranks(folder: Path, form: str) -> None:
    """Five steps with 2,000 collectives. Rank 0 is slow."""
    job = TimedJob(2, 1, 1, 5, layers=[50], card=on({0}, 1.5))
    for tasks in job.tasks:
        count = -(-KERNELS // sum(not task.group for task in tasks))
        tasks[:] = [piece for task in tasks for piece in ([task] if task.group else _pieces(task, count))]
    write_profiles(job, folder, form)
    for path in folder.rglob("*.db"):
        with closing(sqlite3.connect(path)) as database:
            database.execute("DROP TABLE RANK_DEVICE_MAP")


def _widened(two_ranks: Path, folder: Path, ranks: int) -> Path:
    """The further ranks are hard links to the files of rank 1."""
    slow, sound = sorted(two_ranks.glob("*/ASCEND_PROFILER_OUTPUT"))
    for rank in range(ranks):
        output = folder / f"node_{rank}_20261017094900123_ascend_pt" / sound.name
        output.mkdir(parents=True)
        for path in (sound if rank else slow).iterdir():
            os.link(path, output / path.name.replace("_1.db", f"_{rank}.db"))
        (output.parent / f"profiler_info_{rank}.json").write_text(
            (slow.parent / "profiler_info_0.json").read_text().replace('"rank_id": 0', f'"rank_id": {rank}')
        )
    return folder


def _against_the_vendor(work: str, profiles: Path) -> None:
    """`cluster` reads only the profiler's sums, and gives no verdict. Both write into the working folder."""
    (ours,) = best(command(GEDUMP, "analyze", profiles, status=[0, 1]))
    for mode in "advisor all", "cluster":
        theirs = command(
            "env", "-C", profiles.parent, MSPROF_ANALYZE, *mode.split(), "-d", profiles, "--force"
        )
        (seconds,) = best(theirs, runs=1)
        shutil.rmtree(profiles / "cluster_analysis_output", ignore_errors=True)
        faster(work, f"`msprof-analyze {mode}`", [ours, seconds], 20)


def bench_profiles_against_the_vendor(folder: Path) -> None:
    if not MSPROF_ANALYZE:
        return
    _write_two_ranks(folder / "two", "8.3")
    made = _widened(folder / "two", folder / "made", 16)
    _against_the_vendor(f"`analyze`, profiles of 16 ranks with {KERNELS:,} kernels each", made)
    if real := os.environ.get("PROFILES"):
        _against_the_vendor("`analyze`, real profiles", Path(shutil.copytree(real, folder / "real")))


def bench_profiles_of_a_large_job(folder: Path) -> None:
    for form, name in ("8.3", "text"), ("database", "SQLite"):
        _write_two_ranks(two := folder / form, form)
        large, small = (_widened(two, folder / f"{form}-{ranks}", ranks) for ranks in (256, 25))
        works = [command(GEDUMP, "analyze", job, status=[1]) for job in (large, small)]
        ours, of_small, reading = best(*works, cat(large), runs=2)
        work = f"`analyze`, profiles of 256 ranks with {KERNELS:,} kernels each, as {name}"
        row(work, duration(ours), f"`cat`: {duration(reading)}", f"{ours / reading:.3g}x")
        at_most("the same", "25 ranks", [ours, of_small], 12)
        under(500, "the same, peak memory", "analyze", large)


def bench_the_times_of_a_large_job(folder: Path) -> None:
    write_dumps(TimedJob(8, 4, 32, 60, card=on({3}, 1.5)), folder, skew=7e6)
    ours, reading = best(command(GEDUMP, "analyze", folder, status=[1]), cat(folder), runs=2)
    peak, work = (
        peak_megabytes(GEDUMP, "analyze", folder),
        "`analyze`, 2,000 timed calls of each of 1,024 ranks",
    )
    row(work, f"{duration(ours)}, {peak:.0f} MB", f"`cat`: {duration(reading)}", f"{ours / reading:.3g}x")
