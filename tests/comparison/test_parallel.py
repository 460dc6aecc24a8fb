"""Real gloo jobs that divide one model in different ways."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

import gedump
from torch_or_skip import torch

pytestmark = [pytest.mark.torch, pytest.mark.skipif(torch.__version__ < "2.6", reason="no FSDP2 on a CPU")]
JOB = Path(__file__).parent.parent / "synth" / "parallel_job.py"
STACKS = ["tensor_parallel-1-none", "tensor_parallel-4-none", "fsdp2-2-none", "ddp-2-none", "ddp-2-gradient"]
STACKS += [f"tensor_parallel-2-{fault}" for fault in ("none", "bias", "shard", "activation")]


@pytest.fixture(scope="module", params=["statistics", "tensors", "operators"])
def record(request):
    return request.param


@pytest.fixture(scope="module")
def compare(tmp_path_factory, record):
    folder, runs = tmp_path_factory.mktemp("runs"), [f"{stack}-{record}" for stack in STACKS]
    subprocess.run(
        [sys.executable, JOB, folder, *runs], check=True, env=os.environ | {"OMP_NUM_THREADS": "1"}
    )
    return lambda *sides: gedump.compare(*(folder / f"{side}-{record}" for side in sides))


@pytest.mark.parametrize(("mine", "golden"), [(2, 1), (1, 2), (4, 2), (4, 1)])
def test_a_healthy_model_agrees_however_it_is_divided(compare, mine, golden):
    result = compare(f"tensor_parallel-{mine}-none", f"tensor_parallel-{golden}-none")
    assert (result.exit_status, len({tensor.device for tensor in result.tensors})) == (0, mine)
    assert any(
        item.op_name == "Module.3.Linear.forward.0" and item.role == "output" for item in result.tensors
    )


def test_a_doubled_bias_is_named(compare):
    assert compare("tensor_parallel-2-bias", "tensor_parallel-1-none").first_divergence.parameter == "bias"


def test_a_wrong_shard_has_its_rank_if_the_values_show_it(compare, record):
    first = compare("tensor_parallel-2-shard", "tensor_parallel-1-none").first_divergence
    assert (first.parameter, first.device) == ("weight", None if record == "statistics" else 1)


def test_a_fault_between_two_divided_layers_is_found(compare):
    first = compare("tensor_parallel-2-activation", "tensor_parallel-1-none").first_divergence
    assert first.op_name == "Module.2.GELU.forward.0"


def test_fsdp2_agrees_with_ddp_in_every_gradient(compare):
    result = compare("fsdp2-2-none", "ddp-2-none")
    gradients = [tensor for tensor in result.tensors if "parameters_grad" in tensor.op_name]
    assert (result.exit_status, len(gradients)) == (0, 6 * 2 * 2)  # Parameters, ranks and steps.
    first = compare("fsdp2-2-none", "ddp-2-gradient").first_divergence
    # The optimizer's operators come before the entries of the gradients.
    assert (first.step, first.op_name.startswith(("Module.3.FSDPLinear.parameters_grad", "Aten.add_"))) == (
        0,
        True,
    )
