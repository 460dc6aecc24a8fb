"""Times gedump beside a peer, in turns and in one run, and prints each ratio as a row of a table."""

import os
import shutil
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path

GEDUMP = str(Path(sys.executable).with_name("gedump"))
MSACCUCMP = os.environ.get("MSACCUCMP") or shutil.which("msaccucmp")

Work = Callable[[], object]


def command(*arguments: object, status: Sequence[int] = (0,), simd: str = "") -> Work:
    """`simd` is a level from `simd_levels`."""
    environ = os.environ | {"GEDUMP_SIMD": simd.lower()} if simd else None

    def run() -> None:
        result = subprocess.run(
            list(map(str, arguments)), stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, env=environ
        )
        if result.returncode not in status:
            raise RuntimeError(f"{arguments} exited {result.returncode}: {result.stderr.decode()[-500:]}")

    return run


def simd_levels() -> list[str]:
    """Those of this processor that are worth a row each."""
    flags = Path("/proc/cpuinfo").read_text().split()
    levels = {"AVX-512": "avx512f", "AVX2": "avx2", "NEON": "asimd"}
    return [level for level, flag in levels.items() if flag in flags]


def cat(*folders: Path) -> Work:
    return command("find", *folders, "-type", "f", "-exec", "cat", "{}", "+")


def emptied(folder: Path) -> Work:
    def empty() -> None:
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir()
        os.sync()

    return empty


def best(*works: Work, runs: int = 5, before: Work | None = None) -> list[float]:
    """The fastest of `runs` for each. `before` is not timed."""
    times: list[list[float]] = [[] for _ in works]
    for _ in range(runs):
        for work, taken in zip(works, times, strict=True):
            if before:
                before()
            start = time.perf_counter()
            work()
            taken.append(time.perf_counter() - start)
    return [min(taken) for taken in times]


def peak_megabytes(*arguments: object) -> float:
    # A small parent of its own, because a child's peak starts at its parent's.
    probe = (
        "import resource, subprocess, sys; job = subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL);"
        "assert job.returncode in (0, 1), job; print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
    )
    return int(subprocess.check_output([sys.executable, "-c", probe, *map(str, arguments)])) / 1024


def duration(seconds: float) -> str:
    scale, unit = (1, "s") if seconds >= 0.1 else (1e3, "ms") if seconds >= 1e-3 else (1e6, "µs")
    return f"{seconds * scale:.3g} {unit}"


def row(work: str, ours: str, peer: str = "", ratio: str = "", target: str = "", met: bool = True) -> None:
    print(f"| {work} | {ours} | {peer} | {ratio} | {target}{'' if met else ' (missed)'} |", flush=True)


def at_most(work: str, peer: str, times: Sequence[float], limit: float) -> None:
    ours, theirs = times
    ratio = ours / theirs
    row(
        work,
        duration(ours),
        f"{peer}: {duration(theirs)}",
        f"{ratio:.3g}x",
        f"≤ {limit:g}x",
        ratio <= limit,
    )


def faster(work: str, peer: str, times: Sequence[float], factor: float) -> None:
    ours, theirs = times
    ratio = theirs / ours
    peer = f"{peer}: {duration(theirs)}"
    row(work, duration(ours), peer, f"{ratio:.3g}x faster", f"≥ {factor:g}x", ratio >= factor)


def under(limit: int, work: str, *arguments: object) -> None:
    peak = peak_megabytes(GEDUMP, *arguments)
    row(work, f"{peak:.0f} MB", target=f"< {limit} MB", met=peak < limit)
