"""Prints what `gedump run --watch --every 100` costs a training run of distilgpt2. Needs transformers.

The machine's speed drifts by more than that cost. So a plain job and a watched one run side by side, and
take their steps in turns.
"""

import subprocess
import sys
import tempfile
import time

from harness import GEDUMP

STEPS = 100


def train() -> None:
    """A step for each line of input. Prints its time."""
    import torch

    from models import distilgpt2

    model = distilgpt2("sdpa")[0].train()
    optimizer, data = torch.optim.AdamW(model.parameters(), 1e-5), torch.Generator().manual_seed(0)
    print("ready", flush=True)
    for _ in sys.stdin:
        start = time.perf_counter()
        tokens = torch.randint(50_000, (2, 128), generator=data)
        model(tokens, labels=tokens).loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        optimizer.zero_grad()
        print(time.perf_counter() - start, flush=True)


def step_of(job: subprocess.Popen[str]) -> float:
    assert job.stdout
    print(file=job.stdin, flush=True)
    return float(job.stdout.readline())


def main(folder: str) -> None:
    plain = [sys.executable, __file__, "train"]
    watched = [GEDUMP, "run", "-o", folder, "--watch", "--every", "100", "--", *plain]
    jobs = [
        subprocess.Popen(item, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
        for item in (plain, watched)
    ]
    assert all(job.stdout and job.stdout.readline() for job in jobs)
    totals = [0.0, 0.0]
    for step in range(STEPS):
        for at in (0, 1) if step % 2 else (1, 0):
            totals[at] += step_of(jobs[at])
    for job in jobs:
        job.communicate()
    print(f"{STEPS} steps: {totals[1]:.1f} s against {totals[0]:.1f} s, {totals[1] / totals[0]:.3f}x")


if __name__ == "__main__":
    if sys.argv[1:]:
        train()
    else:
        with tempfile.TemporaryDirectory() as own:
            main(own)
