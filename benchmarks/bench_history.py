"""The history: its launches on a device, and reading that of a large job. `history_cost.py` has its time."""

import importlib.util
import shutil
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Any

import gedump
from harness import GEDUMP, best, command, duration, peak_megabytes, row
from synth.histories import in_step, write_history

RANKS = 1024
WEIGHTS = [(f"layers.{number}.weight", range(RANKS)) for number in range(300)]


def bench_launches_between_recorded_steps(folder: Path) -> None:
    if not importlib.util.find_spec("torch"):
        return
    import torch

    from synth.device import usage

    model = torch.nn.Sequential(*(torch.nn.Linear(64, 64) for _ in range(150))).to("npu")
    optimizer, batch = torch.optim.AdamW(model.parameters()), torch.ones(8, 64).to("npu")

    def cost(block: AbstractContextManager[Any]) -> tuple[int, int]:
        with block:
            for _ in range(3):
                usage.reset()
                model(batch).square().mean().backward()
                optimizer.step()
                optimizer.zero_grad()
            return len(usage.launches), usage.waits

    plain, watched = cost(nullcontext()), cost(gedump.watch(model, folder, every=100))
    launches, waits = watched[0] - plain[0], watched[1] - plain[1]
    row("`watch`, launches in a step that is not recorded", str(launches), target="≤ 20", met=launches <= 20)
    row("`watch`, waits in such a step", str(waits), target="0", met=not waits)


def _write_job(folder: Path, steps: int) -> None:
    """The last rank has a changed value."""
    quantities = {
        "loss": lambda _, step: 2 + 9 / (1 + step / 20) + step * 7919 % 101 / 101,
        "grad_norm": lambda _, step: 0.5 + step * 104729 % 97 / 97,
        "learning_rate": lambda _, step: 3e-4 / (1 + step / 999),
        "step_seconds": lambda _, step: 1.5 + step % 7 / 100,
        "device_memory": lambda _, step: (50 << 30) + step % 5,
        "host_memory": lambda _, step: (9 << 30) + step % 3,
    }
    first = write_history(folder, 0, RANKS, steps, weights=WEIGHTS, sums=in_step, **quantities)
    content = first.read_bytes()
    for rank in range(1, RANKS - 1):
        first.with_name(f"rank{rank}.history.jsonl").write_bytes(
            content.replace(b'"rank":0', b'"rank":%d' % rank)
        )

    def changed(rank: int, step: int, number: int) -> int:
        return in_step(rank, step, number) + (number == 77 and step > steps // 2)

    write_history(folder, RANKS - 1, RANKS, steps, weights=WEIGHTS, sums=changed, **quantities)


def bench_a_large_history(folder: Path) -> None:
    figures = []
    for steps in 1000, 10_000:
        _write_job(job := folder / str(steps), steps)
        (seconds,) = best(command(GEDUMP, "analyze", job, status=[1]), runs=2)
        figures.append((seconds, peak_megabytes(GEDUMP, "analyze", job)))
        shutil.rmtree(job)
    (seconds, peak), (long_seconds, long_peak) = figures
    work = f"memory of `analyze`, the history of {RANKS:,} ranks and 1,000 steps"
    row(work, f"{peak:.0f} MB", target="≤ 500 MB", met=peak <= 500)
    ratio = long_peak / peak
    row(
        "the same for 10,000 steps",
        f"{long_peak:.0f} MB",
        f"{peak:.0f} MB",
        f"{ratio:.2f}x",
        "≤ 1x",
        ratio < 1.05,
    )
    ratio = long_seconds / seconds
    row(
        "its time",
        duration(long_seconds),
        f"1,000 steps: {duration(seconds)}",
        f"{ratio:.1f}x",
        "≤ 12x",
        ratio <= 12,
    )
