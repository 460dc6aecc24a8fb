"""Runs some work under `gedump.check`, on the test device."""

import json
import sys

import pytest

import gedump
from torch_or_skip import ACCELERATOR, torch

if ACCELERATOR != "npu":
    pytest.skip("faults can be planted only in the test device", allow_module_level=True)

from synth.wrong_kernels import FAULTS, planted, spoiling, times

__all__ = ["DTYPES", "FAULTS", "MARKS", "blamed", "checked", "noise", "planted", "spoiling", "times"]
DTYPES = torch.float32, torch.float16, torch.bfloat16
MARKS = [pytest.mark.torch, pytest.mark.filterwarnings("ignore:gedump")]
KERNELS = sys.modules["synth.device"].KERNELS


def noise(*shape, dtype=torch.bfloat16, seed=0, device="npu"):
    generator = torch.Generator().manual_seed(seed + sum(shape))
    return torch.randn(shape, generator=generator).to(dtype).to(device)


def checked(folder, work, model=None, **options):
    with gedump.check(model, folder, **options):
        work()
    return gedump.analyze(folder)


def blamed(findings):
    return [failure.conclusion.op_name for failure in findings.failures]


def tallies(folder):
    (path,) = folder.glob("checks/*.record.json")
    return {tally["operator"]: tally for tally in json.loads(path.read_text())["check"]["tallies"]}
