"""Prints what `gedump.watch` costs on distilgpt2, as a ratio to a plain run. Needs torch and transformers.

msprobe gets rows too, if mindstudio-probe is installed. Its release 26.2.0 runs on torch 2.9, not on 2.16.
"""

import importlib.util
import multiprocessing
import os
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from typing import Any

import torch
from torch import nn

import gedump
from harness import Work
from models import distilgpt2

Recorder = Callable[[Work], None]

WATCH_OPTIONS: dict[str, dict[str, Any]] = {
    "module statistics": {},
    "operator statistics": {"operators": True},
    "module tensors": {"tensors": True},
}
MSPROBE_OPTIONS = {
    "module statistics": {"task": "statistics", "level": "L0"},
    "operator statistics": {"task": "statistics", "level": "mix"},
    "module tensors": {"task": "tensor", "level": "L0"},
}
TURNS = {"gedump": 5, "msprobe": 1}
"""msprobe patches torch for good, so no plain run can follow it."""


def works_of(model: Any) -> list[Work]:
    tokens = torch.randint(50_000, (2, 128), generator=torch.Generator().manual_seed(0))

    def forward() -> None:
        with torch.no_grad():
            model(tokens)

    def training() -> None:
        model.zero_grad()
        model(tokens, labels=tokens).loss.backward()

    def decode() -> None:
        model.generate(tokens[:1, :8], max_new_tokens=8, min_new_tokens=8, do_sample=False)

    return [forward, training, decode]


@contextmanager
def recording(tool: str, level: str, model: nn.Module) -> Iterator[Recorder]:
    """Gives a function that records a work as one step."""

    def with_watch(work: Work) -> None:
        work()
        watch.step()

    def with_msprobe(work: Work) -> None:
        debugger.start(model)
        work()
        debugger.stop()
        debugger.step()

    with tempfile.TemporaryDirectory() as folder:
        if tool == "gedump":
            with gedump.watch(model, folder, keep=1, **WATCH_OPTIONS[level]) as watch:
                yield with_watch
        else:
            from msprobe.pytorch import PrecisionDebugger

            debugger = PrecisionDebugger(dump_path=folder, **MSPROBE_OPTIONS[level])
            yield with_msprobe


def seconds(work: Work, record: Recorder) -> float:
    """The fastest of some steps, after one in which the weights are read."""
    times = []
    for _ in range(4):
        start = time.perf_counter()
        record(work)
        times.append(time.perf_counter() - start)
    return min(times[1:])


def ratios(tool: str, level: str) -> list[float]:
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())  # msprobe's messages stay out of the table.
    model, _ = distilgpt2("sdpa")
    works, plain, recorded = works_of(model), [], []
    for _ in range(TURNS[tool]):
        plain.append([seconds(work, lambda work: work()) for work in works])
        with recording(tool, level, model) as record:
            recorded.append([seconds(work, record) for work in works])
    return [min(turn[at] for turn in recorded) / min(turn[at] for turn in plain) for at in range(len(works))]


if __name__ == "__main__":
    tools = [tool for tool in TURNS if importlib.util.find_spec(tool)]
    print("| Recorded | Tool | forward | training | decode |\n|---|---|---|---|---|")
    for level in WATCH_OPTIONS:
        for tool in tools:
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
                cells = [f"{ratio:.2f}x" for ratio in process.submit(ratios, tool, level).result()]
            print(f"| {level} | {tool} | {' | '.join(cells)} |", flush=True)
