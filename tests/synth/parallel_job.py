"""Records one model as it trains in several ways: parallel_job.py FOLDER RUN...

A run is named STACK-RANKS-FAULT-RECORD, and has a folder of that name.
"""

import os
import sys

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module

import gedump

RECORDS = {"statistics": {}, "tensors": {"tensors": True}, "operators": {"tensors": True, "operators": True}}


def tensor_parallel(model, mesh):
    if mesh.size() > 1:
        parallelize_module(model, mesh, {"1": ColwiseParallel(), "3": RowwiseParallel()})
    return model


def fsdp2(model, mesh):
    for module in model[1], model[3], model:
        fully_shard(module, mesh=mesh)
    return model


def ddp(model, mesh):
    return nn.parallel.DistributedDataParallel(model)


def spoil(model, fault, rank):
    if fault == "bias":
        model[3].bias.data.mul_(2)
    elif fault == "shard" and rank == 1:
        model[1].weight.data._local_tensor.mul_(1.1)
    elif fault == "activation":
        model[2].forward = torch.relu
    elif fault == "gradient":
        model[3].weight.register_hook(lambda gradient: 2 * gradient)


def train(rank, folder, stack, size, fault, record):
    dist.init_process_group("gloo", f"file://{folder}.store", world_size=int(size), rank=rank)
    torch.manual_seed(0)
    layers = nn.Sequential(nn.LayerNorm(16), nn.Linear(16, 64), nn.GELU(), nn.Linear(64, 16), nn.Tanh())
    model = globals()[stack](layers, dist.init_device_mesh("cpu", (int(size),)))
    spoil(layers, fault, rank)
    optimizer = torch.optim.SGD(model.parameters(), 0.1, foreach=False)
    torch.manual_seed(0 if stack == "tensor_parallel" else rank)
    with gedump.watch(model, folder, **RECORDS[record]):
        for _ in range(2):
            model(torch.randn(4, 16)).square().mean().backward()
            optimizer.step()
            optimizer.zero_grad()
    dist.barrier()


if __name__ == "__main__":
    import torch._dynamo  # The optimizer needs it. Imported here, it is imported only once.

    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    for run in sys.argv[2:]:
        arguments = os.path.join(sys.argv[1], run), *run.split("-")
        torch.multiprocessing.start_processes(train, arguments, int(arguments[2]), start_method="fork")
