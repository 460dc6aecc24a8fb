"""Training jobs that know nothing of gedump: stack_job.py FOLDER STACK FAULT.

Each forks its ranks, which meet through a file. Rank 1 has the fault, in step 2.
"""

import datetime
import math
import os
import sys
import time
from contextlib import suppress

import torch
import torch.distributed as dist
from torch import nn

WIDTH = 8


def layers():
    return nn.Sequential(nn.Linear(WIDTH, WIDTH), nn.Tanh(), nn.Linear(WIDTH, WIDTH))


def plain_step(model):
    return lambda batch: model(batch).square().mean().backward()


def ddp():
    model = layers()
    return model, plain_step(nn.parallel.DistributedDataParallel(model))


def fsdp2():
    from torch.distributed._composable.fsdp import fully_shard

    model, mesh = layers(), dist.init_device_mesh("cpu", (dist.get_world_size(),))
    for module in model[0], model[2], model:
        fully_shard(module, mesh=mesh)
    return model, plain_step(model)


def tensor_parallel():
    from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module

    model, mesh = layers().append(nn.Tanh()), dist.init_device_mesh("cpu", (dist.get_world_size(),))
    parallelize_module(model, mesh, {"0": ColwiseParallel(), "2": RowwiseParallel()})
    return model, plain_step(model)


def pipeline():
    """The stages have equal names and shapes, which tells them apart least."""
    from torch.distributed.pipelining import PipelineStage, Schedule1F1B

    model, rank, size = layers(), dist.get_rank(), dist.get_world_size()
    example = {"input_args": torch.ones(1, WIDTH)} if torch.__version__ < "2.6" else {}
    stage = PipelineStage(model, rank, size, torch.device("cpu"), **example)
    schedule = Schedule1F1B(stage, 4, loss_fn=nn.functional.mse_loss)
    return model, lambda batch: schedule.step(
        *[batch][rank:], target=torch.ones(4, WIDTH) if rank == size - 1 else None
    )


def save_checkpoint(seconds):
    time.sleep(seconds)


def spoil(fault, model, batch):
    weight = model[2].weight.data
    if fault == "nan weight":
        getattr(weight, "_local_tensor", weight)[0, 0] = math.nan
    elif fault == "nan batch":
        batch[0, 0] = math.nan
    elif fault == "nan gradient":
        model[1].register_forward_hook(lambda *given: given[2] + (given[2] * 0).sqrt())
    elif fault in ("hangs", "times out", "is slow"):
        save_checkpoint(4 if fault == "is slow" else 600)
    elif fault == "raises":
        raise KeyError("no such sample")
    elif fault == "is killed":
        os.kill(os.getpid(), 9)


def train(rank, store, size, stack, fault):
    timeout = datetime.timedelta(seconds=12 if fault == "times out" else 300)
    dist.init_process_group("gloo", f"file://{store}", timeout, size, rank)
    torch.manual_seed(0)
    torch.use_deterministic_algorithms(True)  # Unwritten memory then holds NaN, as it may by chance.
    model, run_step = globals()[stack]()
    optimizer = torch.optim.SGD(model.parameters(), 0.01)
    workers = {"num_workers": 2, "multiprocessing_context": "fork"} if stack == "ddp" else {}
    for step, batch in enumerate(torch.utils.data.DataLoader(torch.randn(20, WIDTH), 4, **workers)):
        if (rank, step) == (1, 2):
            spoil(fault, model, batch)
        run_step(batch)
        optimizer.step()
        optimizer.zero_grad()
    if fault == "is slow" and rank == 0:
        raise OSError("cannot upload")
    dist.barrier()  # The group is not destroyed, since torch 2.5 can hang in that.


def main(folder, stack, fault, then=None):
    """With `then`, the job is restarted with that fault."""
    import torch._dynamo  # The optimizer needs it. Imported here, it is imported only once.

    size = 3 if stack == "pipeline" else 2
    arguments = f"{folder}/store-{fault}", size, stack, fault
    with suppress(*[Exception] * bool(then)):
        torch.multiprocessing.start_processes(train, arguments, size, start_method="fork")
    if then:
        main(folder, stack, then)


if __name__ == "__main__":
    main(*sys.argv[1:])
