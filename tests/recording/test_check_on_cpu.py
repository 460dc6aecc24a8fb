"""`check` without the test device, which the oldest torch that it supports cannot have."""

import subprocess
import sys

import pytest

import gedump
from torch_or_skip import nn, torch

pytestmark = [pytest.mark.torch, pytest.mark.filterwarnings("ignore:gedump")]
LIBRARY = """
import torch

@torch.library.custom_op("cpulib::double", mutates_args=())
def double(x: torch.Tensor) -> torch.Tensor:
    return x * (2 if x.shape[1] < 5 else 3)

def reference(x):
    return 2 * x
"""
JOB = """
import gedump, torch, library
with gedump.check(None, ".", references={"cpulib::double": library.reference}):
    library.double(torch.ones(30, 40))
"""


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_training_is_cleared_with_only_its_random_calls_left_out(tmp_path, dtype):
    torch.manual_seed(0)
    model, x = nn.TransformerEncoderLayer(64, 4, 96).to(dtype), torch.randn(37, 2, 64).to(dtype)
    optimizer = torch.optim.AdamW(model.parameters())
    with gedump.check(model, tmp_path, calls="all"):
        model(x).mul(x).sum().backward()
        optimizer.step()
    findings = gedump.analyze(tmp_path)
    assert findings.exit_status == 0
    assert findings.notes[0].partition("; ")[2] == "random, and left out: aten::bernoulli_"


@pytest.mark.parametrize("references", [{}, {"aten::neg": lambda x: x}], ids=["right", "wrong"])
def test_the_job_can_still_resize_its_tensors(tmp_path, references):
    x = torch.ones(4, 8)
    with gedump.check(None, tmp_path, references=references):
        y = x.neg()
    assert gedump.analyze(tmp_path).exit_status == len(references)
    assert (x.untyped_storage().resizable(), y.untyped_storage().resizable()) == (True, True)


def test_shrink_takes_a_custom_operator_and_its_reference_only_from_the_users_modules(tmp_path):
    def python(*arguments):
        return subprocess.run([sys.executable, *arguments], cwd=tmp_path, capture_output=True, text=True)

    (tmp_path / "library.py").write_text(LIBRARY)
    python("-c", JOB)
    assert gedump.analyze(tmp_path).conclusion.op_name == "cpulib::double"
    refused = python("-m", "gedump", "shrink", ".")
    assert (refused.returncode, "add --import" in refused.stderr) == (2, True)
    assert "[1, 5]" in python("-m", "gedump", "shrink", ".", "--import", "library").stdout
    (script,) = tmp_path.glob("checks/*/shrunk/reproduce.py")
    assert python(script).returncode == 1
