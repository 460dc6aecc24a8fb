"""Prints what `gedump.watch` costs on distilgpt2, as a ratio to a plain run. Needs torch and transformers.

The targets for forward, training and decode are 1.15x, 1.15x and 1.3x for module statistics; 1.4x, 1.4x
and 2x for operator statistics; and 1.4x, 1.6x and 2x for module tensors.

msprobe gets rows too, if mindstudio-probe is installed. Its release 26.2.0 runs on torch 2.9, not on 2.16.
"""

import importlib.util
import multiprocessing
import os
import statistics
import sys
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from typing import Any

import torch
from torch import nn

import gedump
from harness import Work
from models import distilgpt2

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
PAIRS = 15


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


def seconds(*works: Work) -> float:
    start = time.perf_counter()
    for work in works:
        work()
    return time.perf_counter() - start


def ratios_of_watch(level: str, model: nn.Module, folder: str) -> Iterator[float]:
    """The median over pairs of a plain and a recorded step, since the machine's speed drifts."""
    watch = gedump.watch(model, folder, keep=1, **WATCH_OPTIONS[level])
    for work in works_of(model):
        pairs = []
        for _ in range(1 + PAIRS):
            plain = seconds(work)
            with watch:
                pairs.append(seconds(work, watch.step) / plain)
        yield statistics.median(pairs[1:])


def ratios_of_msprobe(level: str, model: nn.Module, folder: str) -> Iterator[float]:
    """msprobe patches torch for good, so all plain steps come first."""
    works = works_of(model)
    plain = [statistics.median(seconds(work) for _ in range(5)) for work in works]
    from msprobe.pytorch import PrecisionDebugger

    debugger = PrecisionDebugger(dump_path=folder, **MSPROBE_OPTIONS[level])
    for work, own in zip(works, plain, strict=True):
        step = partial(debugger.start, model), work, debugger.stop, debugger.step
        yield statistics.median(seconds(*step) for _ in range(5)) / own


TOOLS = {"gedump": ratios_of_watch, "msprobe": ratios_of_msprobe}


def ratios(tool: str, level: str) -> list[float]:
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())  # msprobe's messages stay out of the table.
    with tempfile.TemporaryDirectory() as folder:
        return list(TOOLS[tool](level, distilgpt2("sdpa")[0], folder))


if __name__ == "__main__":
    tools = [tool for tool in TOOLS if importlib.util.find_spec(tool)]
    print("| Recorded | Tool | forward | training | decode |\n|---|---|---|---|---|")
    for level in WATCH_OPTIONS:
        for tool in tools:
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
                cells = [f"{ratio:.2f}x" for ratio in process.submit(ratios, tool, level).result()]
            print(f"| {level} | {tool} | {' | '.join(cells)} |", flush=True)
