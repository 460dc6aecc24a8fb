import sys
from functools import partial
from pathlib import Path

import numpy as np

import gedump
from harness import GEDUMP, Work, at_most, best, command
from synth.windows import write_stuck_job

_PASTED = """\
Traceback (most recent call last):
  File "/job/train.py", line 42, in step
    loss.backward()
RuntimeError: ACL stream synchronize failed, error code:507011
EZ9999: there is an aivec error exception, core id is 18, error code = 0x800000
[ERROR] 2026-04-08-02:23:48 (PID:4105, Device:5, RankID:5) ERR00100 PTA call acl api failed
"""


def _repeated(work: Work, count: int) -> None:
    for _ in range(count):
        work()


def bench_gather(_: Path) -> None:
    # A copy in cache takes microseconds, so it needs many short runs to find a quiet one.
    for label, size, repeats, runs in (("256 KB", 256 << 10, 50, 300), ("256 MB", 256 << 20, 1, 9)):
        source = np.random.default_rng(0).integers(0, 256, 2 * size, np.uint8)
        out = np.empty(size, np.uint8)
        for length in (8, 16, 64, 512, 4096):
            count, stride = size // length, 2 * length
            views = [
                np.ndarray((count, length // 8), "u8", source, strides=(stride, 8)),
                np.ndarray((count,), f"V{length}", source, strides=(stride,)),
            ]
            works = [partial(gedump.gather, source, count, length, stride, out=out)]
            works += [partial(np.copyto, out.view(view.dtype).reshape(view.shape), view) for view in views]
            ours, *theirs = best(*(partial(_repeated, work, repeats) for work in works), runs=runs)
            times = ours / repeats, min(theirs) / repeats
            at_most(f"`gather`, {label} in blocks of {length}", "numpy", times, 1.1)


def bench_windows(folder: Path) -> None:
    for world in (384, 8):
        write_stuck_job(folder / str(world), world, culprit=5, cores=48)
    times = best(*(command(GEDUMP, "analyze", folder / world, status=[1]) for world in ("384", "8")), runs=9)
    at_most("`analyze`, 384 raw windows", "8 windows", times, 3)


def bench_startup(folder: Path) -> None:
    (log := folder / "pasted.txt").write_text(_PASTED)
    times = best(
        command(GEDUMP, "analyze", log, status=[1]), command(sys.executable, "-c", "import numpy"), runs=31
    )
    at_most("`analyze`, a pasted log", "`import numpy`", times, 1.2)
    times = best(command(GEDUMP, "--help"), command(sys.executable, "-c", "import numpy"), runs=15)
    at_most("`--help`", "`import numpy`", times, 1.5)
