from pathlib import Path

import numpy as np

import gedump
from bench_tensors import KIB, MIB, noise, write_huge, write_tree
from harness import GEDUMP, MSACCUCMP, Work, at_most, best, cat, command, emptied, faster, simd_levels, under
from synth.minilm import INPUTS, download
from synth.modules import tensor, write_step
from synth.operators import fractal_nz


def _near(values: np.ndarray) -> np.ndarray:
    return values + noise(values.nbytes, seed=1) / 1000


def _trees(folder: Path, size: int, count: int) -> tuple[Path, Path]:
    golden = noise(size)
    return write_tree(folder / "mine", _near(golden), count), write_tree(folder / "golden", golden, count)


def _vendors(trees: tuple[Path, Path], out: Path, algorithms: str) -> Work:
    mine, golden = trees
    return command(MSACCUCMP, "compare", "-m", mine, "-g", golden, "-out", out, "-alg", algorithms)


def bench_compare_large(folder: Path) -> None:
    trees = _trees(folder, 32 * MIB, 64)
    for level in simd_levels():
        times = best(command(GEDUMP, "compare", *trees, simd=level), cat(*trees))
        at_most(f"`compare`, 2 x 2 GiB of float16, {level}", "`cat`", times, 2)


def bench_compare_all_metrics(folder: Path) -> None:
    if MSACCUCMP:
        trees, out, levels = _trees(folder, 32 * MIB, 16), folder / "out", simd_levels()
        works = [command(GEDUMP, "compare", *trees, "--all-metrics", simd=level) for level in levels]
        *ours, theirs = best(*works, _vendors(trees, out, "all"), runs=3, before=emptied(out))
        for level, seconds in zip(levels, ours, strict=True):
            faster(f"`compare --all-metrics`, 2 x 512 MiB, {level}", "msaccucmp", (seconds, theirs), 50)


def bench_compare_small(folder: Path) -> None:
    if MSACCUCMP:
        trees, out = _trees(folder, 64 * KIB, 2000), folder / "out"
        theirs = _vendors(trees, out, "CosineSimilarity,RelativeEuclideanDistance")
        times = best(command(GEDUMP, "compare", *trees), theirs, runs=3, before=emptied(out))
        faster("`compare`, 2 x 2,000 files of 64 KiB", "msaccucmp", times, 20)


def _calls(folder: Path, sizes: list[int], layers: int) -> Path:
    outputs = (tensor(1.0, shape=[size]) for size in sizes * layers)
    write_step(folder, {f"Torch.add.{at}.forward": {"output": [item]} for at, item in enumerate(outputs)})
    return folder


def bench_compare_alignment(folder: Path) -> None:
    """The extra call of each layer has a shape that golden has too, so nothing rules it out beforehand."""
    works = []
    for layers in 10_000, 1000:
        sides = (
            _calls(folder / f"mine{layers}", [1, 1, 2], layers),
            _calls(folder / f"golden{layers}", [1, 2], layers),
        )
        works.append(command(GEDUMP, "compare", *sides, status=(0, 2)))
    at_most("`compare`, aligning 30,000 calls with 20,000", "3,000 with 2,000", best(*works, runs=3), 15)


def bench_compare_memory(folder: Path) -> None:
    part = noise(32 * MIB)
    trees = write_huge(folder / "mine", _near(part), 64), write_huge(folder / "golden", part, 64)
    under(300, "`compare --all-metrics`, two 2 GiB tensors", "compare", *trees, "--all-metrics")


def bench_compare_layouts(folder: Path) -> None:
    values = np.tile(noise(32 * MIB), 32).reshape(-1, 16384)
    trees = write_tree(folder / "mine", fractal_nz(values), 1), write_tree(folder / "golden", values, 1)
    under(300, "`compare`, FRACTAL_NZ against ND, two 1 GiB tensors", "compare", *trees)


def bench_capture(folder: Path) -> None:
    import onnx
    import onnxruntime

    path = download("model")

    def plain() -> None:
        model = onnx.load(path)
        names = [name for node in model.graph.node for name in node.output]
        del model.graph.output[:]
        model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names)
        options = onnxruntime.SessionOptions()
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        session = onnxruntime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])
        for number, value in enumerate(session.run(names, INPUTS)):
            np.save(folder / f"{number}.npy", value)

    times = best(lambda: gedump.capture(path, INPUTS, output=folder), plain, before=emptied(folder))
    at_most("`capture`, all outputs of MiniLM", "onnxruntime and `numpy.save`", times, 2)
