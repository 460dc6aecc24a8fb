"""What `watch` costs on a device, and the memory for reading its files. `watch_cost.py` has its times."""

import importlib.util
import json
import math
from pathlib import Path

import gedump
from harness import GEDUMP, peak_megabytes, row


def bench_watch_on_a_device(folder: Path) -> None:
    """On the test device, which counts its use."""
    if not importlib.util.find_spec("torch"):
        return
    import torch

    from synth.device import usage

    nn = torch.nn
    model = nn.Sequential(
        nn.Embedding(1, 4096), nn.Linear(4096, 64), *(nn.Linear(64, 64) for _ in range(100))
    )
    model = model.bfloat16().to("npu")
    model[0].weight = nn.Parameter(torch.ones(151_936, 4096, dtype=torch.bfloat16).to("npu"), False)
    ids = torch.arange(64).to("npu")

    def step() -> tuple[int, int]:
        model.zero_grad()
        usage.reset()
        before = usage.memory
        model(ids).sum().backward()
        return len(usage.launches), usage.peak_memory - before

    plain_launches, plain_memory = step()
    with gedump.watch(model, folder):
        _, memory = step()
    each = (len(usage.launches) - plain_launches) / len(list(gedump.load(folder).records()))
    # The test device has no workspace. A real kernel may widen all of its input to float32.
    given = (shape for name, tensors in usage.launches if "norm" in name for _, shape in tensors)
    extra = (memory - plain_memory + 4 * max(map(math.prod, given))) / 2**20
    row("`watch`, launches for each recorded tensor", f"{each:.1f}", target="≤ 6", met=each <= 6)
    row(
        "`watch`, device memory beside a weight of 1.2 GiB",
        f"{extra:.0f} MiB",
        target="≤ 128 MiB",
        met=extra <= 128,
    )
    row("`watch`, waits for the device in a step", str(usage.waits), target="≤ 2", met=usage.waits <= 2)


def _write_step(path: Path, count: int, first_nan: float) -> None:
    """Layers of a product and a sum, in one model, as `watch` writes them with `operators=True`."""

    def tensor(number: int) -> dict[str, object]:
        figures = {
            "Max": number + 1 / 3,
            "Min": -number / 7,
            "Mean": 1 / (number + 3),
            "Norm": number + 1 / 9,
        }
        figures = dict.fromkeys(figures, math.nan) if number >= first_nan else figures
        described = {
            "type": "torch.Tensor",
            "dtype": "torch.float32",
            "shape": [8, 512],
            "requires_grad": False,
        }
        return described | figures | {"address": 1 << 40 | number << 14, "nan": int(number >= first_nan)}

    def entry(at: int) -> str:
        name = (
            f"Aten.mm.{at}.forward" if at % 4 < 3 else f"Module.layers.{at % 256}.Block.forward.{at // 256}"
        )
        content = {"input_args": [tensor(at), tensor(0)], "output": [tensor(at + 1)]}
        return f'"{name}":{json.dumps(content, separators=(",", ":"))}'

    path.write_text('{"task": "statistics", "data": {' + ",".join(map(entry, range(count))) + "}}")


def bench_memory_for_a_dump_json(folder: Path) -> None:
    count, path = 300_000, folder / "dump.json"
    for what, first_nan in ("no bad value", math.inf), ("NaN from its middle on", count / 2):
        _write_step(path, count, first_nan)
        size, peak = path.stat().st_size / 2**20, peak_megabytes(GEDUMP, "analyze", folder)
        work = f"memory of `analyze`, a `dump.json` with {what}"
        row(
            work,
            f"{peak:.0f} MB",
            f"the file: {size:.0f} MB",
            f"{peak / size:.1f}x",
            "≤ 3x",
            peak <= 3 * size,
        )
