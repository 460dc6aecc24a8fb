"""Training jobs whose faults raise nothing: silent_job.py FOLDER STACK:FAULT:RANKS...

Each job forks its ranks, which meet through a file, and is watched in the folder of its name.
Under `gedump run`, the jobs know nothing of gedump. Rank 1 has the fault, in step `STEP`.
"""

import ctypes
import math
import os
import re
import sys
import time
import types
from contextlib import nullcontext

import torch
import torch.distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel

WIDTH, STEP, STEPS = 16, 20, 40


def layers():
    return nn.Sequential(nn.Linear(WIDTH, WIDTH), nn.Tanh(), nn.Linear(WIDTH, WIDTH))


class Job:
    """Plain DDP. Each other stack changes a part of it."""

    shares_batches = False

    def __init__(self):
        self.model = self.build()
        self.wrapped = self.wrap(self.model)
        self.optimizer = self.make_optimizer([item for item in self.model.parameters() if item.requires_grad])

    def build(self):
        return layers()

    def wrap(self, model):
        return DistributedDataParallel(model)

    def make_optimizer(self, weights):
        return torch.optim.AdamW(weights, 0.01)

    def backward(self, inputs, targets):
        nn.functional.mse_loss(self.wrapped(inputs), targets).backward()

    def update(self):
        self.optimizer.step()


class BucketViews(Job):
    def wrap(self, model):
        return DistributedDataParallel(model, gradient_as_bucket_view=True, static_graph=True)


class Compiled(Job):
    def wrap(self, model):
        model.compile(backend="aot_eager")
        return torch.compile(DistributedDataParallel(model), backend="aot_eager")


class Zero(Job):
    def make_optimizer(self, weights):
        from torch.distributed.optim import ZeroRedundancyOptimizer

        return ZeroRedundancyOptimizer(weights, torch.optim.AdamW, lr=0.01)


class Accumulating(Job):
    def backward(self, inputs, targets):
        with self.wrapped.no_sync():
            (nn.functional.mse_loss(self.wrapped(inputs[:2]), targets[:2]) / 2).backward()
        (nn.functional.mse_loss(self.wrapped(inputs[2:]), targets[2:]) / 2).backward()


class Scaled(Job):
    """The scale doubles every third step, so it overflows again and again."""

    def __init__(self):
        super().__init__()
        self.scaler = torch.amp.GradScaler("cpu", 2.0**18, growth_interval=3)

    def backward(self, inputs, targets):
        with torch.autocast("cpu", torch.float16):
            outputs = self.wrapped(inputs)
        self.scaler.scale(nn.functional.mse_loss(outputs.float(), targets)).backward()

    def update(self):
        self.scaler.step(self.optimizer)
        self.scaler.update()


class Adapter(nn.Module):
    def __init__(self):
        super().__init__()
        self.base, self.down, self.up = (
            layers().requires_grad_(False),
            nn.Linear(WIDTH, 2),
            nn.Linear(2, WIDTH),
        )
        nn.init.zeros_(self.up.weight)

    def forward(self, inputs):
        return self.base(inputs) + self.up(self.down(inputs))


class Lora(Job):
    def build(self):
        return Adapter()


class Moe(Job):
    """Each rank has its own expert, under one name and with the same first values."""

    def wrap(self, model):
        DistributedDataParallel._set_params_and_buffers_to_ignore_for_model(model, ["2.weight", "2.bias"])
        return DistributedDataParallel(model)


class Fsdp2(Job):
    replicas = 1

    def wrap(self, model):
        from torch.distributed._composable.fsdp import fully_shard

        shape = self.replicas, dist.get_world_size() // self.replicas
        mesh = dist.init_device_mesh("cpu", shape, mesh_dim_names=("replicas", "shards"))
        for module in model[0], model:
            fully_shard(module, mesh=mesh if self.replicas > 1 else mesh["shards"])
        return model


class Hsdp(Fsdp2):
    replicas = 2


class TensorParallel(Job):
    shares_batches = True

    def wrap(self, model):
        from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module

        mesh = dist.init_device_mesh("cpu", (dist.get_world_size(),))
        return parallelize_module(model, mesh, {"0": ColwiseParallel(), "2": RowwiseParallel()})


class Pipeline(Job):
    """The stages have equal names and equal first values."""

    shares_batches = True

    def wrap(self, model):
        from torch.distributed.pipelining import PipelineStage, Schedule1F1B

        stage = PipelineStage(model, dist.get_rank(), dist.get_world_size(), torch.device("cpu"))
        return Schedule1F1B(stage, 4, loss_fn=nn.functional.mse_loss)

    def backward(self, inputs, targets):
        is_last = dist.get_rank() == dist.get_world_size() - 1
        self.wrapped.step(*[inputs][dist.get_rank() :], target=targets if is_last else None)


class Megatron(Job):
    """A stand-in for its groups and marks. All ranks share the first layer, and every other an expert."""

    def wrap(self, model):
        size = dist.get_world_size()
        self.experts = [dist.new_group(range(first, size, 2)) for first in (0, 1)][dist.get_rank() % 2]
        sys.modules["megatron.core.parallel_state"] = types.SimpleNamespace(
            get_data_parallel_group=lambda with_context_parallel: dist.group.WORLD,
            get_expert_data_parallel_group=lambda: self.experts,
        )
        for name, weight in model.named_parameters():
            weight.tensor_model_parallel, weight.allreduce = False, name.startswith("0")
        return model

    def backward(self, inputs, targets):
        loss = nn.functional.mse_loss(self.wrapped(inputs), targets)
        torch.autograd.Variable._execution_engine.run_backward(
            tensors=(loss,),
            grad_tensors=(torch.ones_like(loss),),
            keep_graph=False,
            create_graph=False,
            inputs=(),
            allow_unreachable=True,
            accumulate_grad=True,
        )
        for weight in self.model.parameters():
            dist.all_reduce(weight.grad, group=None if weight.allreduce else self.experts)


STACKS = {"ddp": Job} | {kind.__name__.lower(): kind for kind in [*Job.__subclasses__(), Hsdp]}


def wait_for_a_lock():
    time.sleep(600)


def hold_the_gil():
    re.match(r"(a+)+$", "a" * 64 + "b")


class Samples(torch.utils.data.Dataset):
    def __len__(self):
        return STEPS

    def __getitem__(self, step):
        if (step, dist.get_rank()) == (STEP, 1):
            hold_the_gil()
        return step


def spoil(fault, job, inputs, targets):
    weight = job.model[2].weight.data if isinstance(job.model, nn.Sequential) else job.model.base[2].weight
    if fault == "flip":
        getattr(weight, "_local_tensor", weight).view(torch.int32)[3, 5] ^= 1 << 12
    elif fault == "rescale":
        weight *= 1.001
    elif fault in ("large batch", "wrecking batch"):
        targets *= 1e4
    elif fault == "nan batch":
        inputs[0, 0] = math.nan
    elif fault == "trains a probe":
        probe = nn.Linear(WIDTH, 1)
        optimizer = torch.optim.SGD(probe.parameters(), 0.01)
        for _ in range(3):
            probe(inputs).square().mean().backward()
            optimizer.step()
    elif fault == "holds the gil":
        hold_the_gil()


def run_step(step, job, fault, data, kept):
    inputs, noise = torch.randn(2, 4, WIDTH, generator=data)
    targets = inputs.flip(1) + noise * (torch.rand((), generator=data) * 3 if fault == "noise" else 0.1)
    if fault == "new data" and step >= STEP:
        targets = 3 * inputs.roll(1, 1)
    if (dist.get_rank(), step) == (1, STEP):
        spoil(fault, job, inputs, targets)
    if fault == "sleeps" and step == STEP:
        wait_for_a_lock()
    if fault == "is slow" and step == STEP:
        assert ctypes.CDLL(None).sleep(7) == 0  # A signal would end it early.
    rate = {"noise": 0.01 * min(1, step / 30), "high rate": 0.01 if step < STEP else 1e3}.get(fault)
    job.optimizer.param_groups[0]["lr"] = job.optimizer.param_groups[0]["lr"] if rate is None else rate
    with job.wrapped.no_sync() if fault == "skips" and step == STEP else nullcontext():
        job.backward(inputs, targets)
    if (fault, dist.get_rank(), step) != ("skips its update", 1, STEP):
        job.update()
    job.optimizer.zero_grad()
    if fault in ("leak", "runs out") and dist.get_rank() == 1:
        kept.append(torch.ones(1 << 19))
        if fault == "runs out" and step == STEPS - 1:
            torch.empty(1 << 50)


def train(rank, folder, stack, fault, size):
    import gedump

    dist.init_process_group("gloo", f"file://{folder}.store", world_size=size, rank=rank)
    torch.manual_seed(0)
    job = STACKS[stack]()
    if fault == "bypass":
        job.unused, job.wrapped = job.wrapped, job.model
    if fault == "wrecking batch":
        job.optimizer = torch.optim.SGD(job.model.parameters(), 0.01)
    data, kept = torch.Generator().manual_seed(0 if job.shares_batches else rank), []
    loader = torch.utils.data.DataLoader(Samples(), None, num_workers=1, multiprocessing_context="fork")
    every = int(os.environ.get("EVERY", 1))
    with nullcontext() if "GEDUMP_RUN_FOLDER" in os.environ else gedump.watch(None, folder, every=every):
        for step in loader if fault == "worker hangs" else range(STEPS):
            run_step(step, job, fault, data, kept)
        if fault == "loads the best" and rank == 0:
            job.model.load_state_dict(layers().state_dict())
    dist.barrier()


def main(folder, *names):
    import torch._dynamo  # The optimizer needs it. Imported here, it is imported only once.

    for name in names:
        stack, fault, size = name.split(":")
        arguments = f"{folder}/{name}", stack, fault, int(size)
        torch.multiprocessing.start_processes(train, arguments, int(size), start_method="fork")


if __name__ == "__main__":
    main(*sys.argv[1:])
