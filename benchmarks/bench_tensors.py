from pathlib import Path

import ml_dtypes
import numpy as np
from numpy.typing import DTypeLike

from harness import GEDUMP, MSACCUCMP, at_most, best, cat, command, emptied, faster, simd_levels, under
from synth.operators import Step, Stored, dump_bytes, fractal_nz, fractal_z, nc1hwc0

KIB, MIB = 1 << 10, 1 << 20


def noise(size: int, dtype: DTypeLike = np.float16, seed: int = 0) -> np.ndarray:
    return (
        np.random.default_rng(seed)
        .standard_normal(size // np.dtype(dtype).itemsize, np.float32)
        .astype(dtype)
    )


def write_tree(folder: Path, tensor: np.ndarray | Stored, count: int) -> Path:
    step = Step(folder)
    for index in range(count):
        step.op(f"op{index}", tensor)
    return folder


def write_huge(folder: Path, part: np.ndarray, count: int) -> Path:
    """One tensor of `count` times `part`."""
    stated = Stored(np.broadcast_to(part, (count, part.size)), written=False)
    with Step(folder).path("Op", "huge").open("wb") as file:
        file.write(dump_bytes("huge", [], [stated]))
        for _ in range(count):
            file.write(part)
    return folder


def bench_analyze_large(folder: Path) -> None:
    for dtype in (np.float16, ml_dtypes.bfloat16, np.float32):
        emptied(folder)()
        write_tree(folder, noise(32 * MIB, dtype), 128)
        for level in simd_levels():
            times = best(command(GEDUMP, "analyze", folder, simd=level), cat(folder))
            at_most(f"`analyze`, 4 GiB of {np.dtype(dtype).name}, {level}", "`cat`", times, 1.3)


def bench_analyze_small(folder: Path) -> None:
    few, many = (write_tree(folder / str(count), noise(64 * KIB), count) for count in (2000, 20000))
    ours, theirs, tenth = best(command(GEDUMP, "analyze", many), cat(many), command(GEDUMP, "analyze", few))
    at_most("`analyze`, 20,000 files of 64 KiB", "`cat`", (ours, theirs), 2)
    at_most("`analyze`, 20,000 files of 64 KiB", "2,000 files", (ours, tenth), 11)


def bench_analyze_memory(folder: Path) -> None:
    under(300, "`analyze`, one 4 GiB tensor", "analyze", write_huge(folder, noise(32 * MIB), 128))


def bench_convert_small(folder: Path) -> None:
    if MSACCUCMP:
        tree, out = write_tree(folder / "in", noise(64 * KIB), 2000), folder / "out"
        works = (
            command(GEDUMP, "convert", tree, "-o", out),
            command(MSACCUCMP, "convert", "-d", tree, "-out", out),
        )
        faster("`convert`, 2,000 files of 64 KiB", "msaccucmp", best(*works, runs=3, before=emptied(out)), 8)


def bench_convert_layouts(folder: Path) -> None:
    values, out = noise(32 * MIB), folder / "out"
    for tile, shape, target in (
        (fractal_nz, (4096, 4096), "ND"),
        (nc1hwc0, (16, 256, 64, 64), "NCHW"),
        (fractal_z, (1820, 1024, 3, 3), "NCHW"),
    ):
        emptied(folder)()
        tensor = tile(values[: np.prod(shape)].reshape(shape))
        tree = write_tree(folder / "in", tensor, 32)
        ours = command(GEDUMP, "convert", tree, "-o", out, "-f", target)
        times = best(ours, command("cp", "-r", "--reflink=never", tree, out), runs=3, before=emptied(out))
        at_most(f"`convert -f {target}`, 1 GiB of {tensor.format}", "`cp`", times, 3)
