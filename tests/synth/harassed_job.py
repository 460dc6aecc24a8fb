"""A small training job: harassed_job.py SEED [EVIDENCE]. It prints its losses and its final weights.

In steps that the seed chooses, it gets signals and, with EVIDENCE, does harm to gedump.
"""

import hashlib
import os
import random
import resource
import shutil
import signal
import sys
import time
import warnings

import torch
from torch import nn

STEPS = 30


def fill_the_disk(_):
    """A limit on the size of files, for all that write evidence."""
    import psutil

    launcher = psutil.Process().parent()
    for process in launcher, *launcher.children():
        resource.prlimit(process.pid, resource.RLIMIT_FSIZE, (300, 300))


def remove_the_folder(_):
    shutil.rmtree(sys.argv[2], ignore_errors=True)


def break_a_hook(choose):
    from gedump.recording.pytorch import faults, gradients, observer, own_record, recorder

    def fail(*_, **__):
        raise choose([MemoryError, KeyError, RecursionError, UserWarning, BaseException])("planted")

    owner, name = choose(
        [
            (observer, "describe"),
            (faults.Faults, "judge"),
            (gradients, "true_gradient"),
            (own_record.OwnRecord, "end_step"),
            (recorder.Recorder, "after_optimizer"),
            (recorder.Recorder, "close"),
        ]
    )
    setattr(owner, name, fail)


def send_a_signal(choose, signals):
    """To the whole group, or to the process that a scheduler started."""
    number, count = choose([signal.SIGTERM, signal.SIGINT, signal.SIGUSR1]), len(signals)
    choose([os.kill, os.killpg])(os.getpgrp(), number)
    deadline = time.monotonic() + 10
    while len(signals) == count and time.monotonic() < deadline:
        time.sleep(0.01)
    time.sleep(0.4)  # A second copy would come by now.
    print("signals:", signals[count:])


def main(seed, *evidence):
    plan, of_harm, signals = random.Random(seed), random.Random(seed), []
    for number in signal.SIGTERM, signal.SIGINT, signal.SIGUSR1:
        signal.signal(number, lambda number, _: signals.append(number))
    harms = dict(
        zip(plan.sample(range(STEPS), 3), (fill_the_disk, remove_the_folder, break_a_hook), strict=True)
    )
    with_signals = plan.sample(range(STEPS), 3)
    torch.manual_seed(int(seed))
    model = nn.Sequential(nn.Linear(8, 8), nn.Dropout(0.2), nn.BatchNorm1d(8), nn.Linear(8, 1))
    optimizer = torch.optim.Adam(model.parameters())
    warnings.simplefilter("error")
    warnings.simplefilter("ignore", ResourceWarning)  # torch 2.5 leaves a temporary folder.
    for step in range(STEPS):
        loss = model(torch.randn(4, 8)).square().mean()
        if step in harms and evidence:
            harms[step](of_harm.choice)
        if step in with_signals:
            send_a_signal(plan.choice, signals)
        loss.backward()
        optimizer.step()
        print(step, loss.item())
        print("done with", step, file=sys.stderr)
    weights = torch.cat([value.flatten().float() for value in model.state_dict().values()])
    print(hashlib.sha256(weights.numpy().tobytes()).hexdigest())
    return plan.choice([0, 3])


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
