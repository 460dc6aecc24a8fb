from contextlib import ExitStack
from functools import partial
from pathlib import Path

import psutil

import gedump
from bench_tensors import KIB, MIB, noise, write_tree
from harness import best, duration, row
from synth.cluster import running_cluster
from synth.windows import write_stuck_job


def _start(stack: ExitStack, folder: Path, workers: int) -> str:
    """Each worker is held to a core of its own, where it would otherwise use them all."""
    cluster = stack.enter_context(running_cluster(folder / f"cluster{workers}"))
    for core in range(workers):
        cluster.add_worker(folder, prefix=["taskset", "--cpu-list", str(core)])
    cluster.wait()
    return cluster.address


def _analyze(tree: Path, address: str) -> int:
    findings = gedump.analyze(tree, scheduler=address)
    assert not findings.problems
    return findings.files


def _loopback_bytes() -> int:
    return psutil.net_io_counters(pernic=True)["lo"].bytes_sent


def bench_cluster(folder: Path) -> None:
    large = write_tree(folder / "large", noise(32 * MIB), 256)
    small = write_tree(folder / "small", noise(64 * KIB), 20000)
    write_stuck_job(windows := folder / "windows", 384, culprit=5, cores=48)
    with ExitStack() as stack:
        one, two = (_start(stack, folder, workers) for workers in (1, 2))
        for tree, label in (large, "8 GiB in 32 MiB files"), (small, "20,000 files of 64 KiB"):
            pair, single = best(partial(_analyze, tree, two), partial(_analyze, tree, one))
            peer, ratio = f"one worker: {duration(single)}", f"{single / pair:.3g}x faster"
            row(f"`analyze` on two workers, {label}", duration(pair), peer, ratio)
        for tree, label in (small, "operator dump"), (windows, "raw window"):
            before = _loopback_bytes()
            files = _analyze(tree, two)
            row(f"network traffic per {label}, two workers", f"{(_loopback_bytes() - before) / files:,.0f} B")
