"""A real job of four gloo ranks: slow_job.py FOLDER LAYOUT FAULT. It sleeps where a device would compute."""

import sys
import time

import torch
import torch.distributed as dist

SIZE, STEPS, WORK = 4, 24, 0.02


def work(rank, step, fault):
    is_slow = {"none": False, "rank 2": rank == 2, "stage": rank >= 2, "in turn": rank == step % SIZE}[fault]
    time.sleep(WORK * (2 if is_slow else 1))


def groups(rank, *sets):
    return next(group for ranks, group in [(own, dist.new_group(own)) for own in sets] if rank in ranks)


def tensor_parallel(rank, fault):
    tp, dp = groups(rank, [0, 1], [2, 3]), groups(rank, [0, 2], [1, 3])
    for step in range(STEPS):
        for _ in range(3):
            work(rank, step, fault)
            dist.all_reduce(torch.ones(128), group=tp)
        dist.all_reduce(torch.ones(256), group=dp)
        if step % 4 == 0:
            dist.all_reduce(torch.ones(1))


def pipeline(rank, fault):
    """Ranks 0 and 1 are the first stage. All sends use the default group."""
    dp, is_first, peer = groups(rank, [0, 1], [2, 3]), rank < 2, rank ^ 2
    for step in range(STEPS):
        for sends in [is_first] * 3 + [not is_first] * 3:
            if not sends:
                dist.recv(torch.ones(128), peer)
            work(rank, step, fault)
            if sends:
                dist.send(torch.ones(128), peer)
        dist.all_reduce(torch.ones(256), group=dp)


def one_forward_one_backward(rank, fault):
    """torch's schedule waits for its sends only much later."""
    from torch.distributed.pipelining import PipelineStage, Schedule1F1B

    layer = torch.nn.Linear(16, 16)
    layer.register_forward_hook(lambda *_: work(rank, 0, fault))
    layer.weight.register_hook(lambda _: work(rank, 0, fault))
    stage = PipelineStage(layer, rank, SIZE, torch.device("cpu"))
    schedule, batch = Schedule1F1B(stage, 6, loss_fn=torch.nn.MSELoss()), torch.ones(48, 16)
    for _ in range(10):
        schedule.step(*[batch] * (rank == 0), target=batch if rank == SIZE - 1 else None)
        dist.all_reduce(torch.ones(256))


def ddp(rank, fault):
    """Its buckets are summed while the backward pass goes on. Each rank is a little late in turn."""
    model = torch.nn.Sequential(*(torch.nn.Linear(32, 32) for _ in range(8)))
    wrapped = torch.nn.parallel.DistributedDataParallel(model, bucket_cap_mb=0.004)
    for layer in model:
        layer.weight.register_hook(lambda _: time.sleep(0.012))
    for step in range(STEPS):
        work(rank, step, fault)
        work(rank, step, fault)
        time.sleep(0.005 * (rank == step % SIZE))
        wrapped(torch.ones(2, 32)).sum().backward()


def main(rank, folder, layout, fault):
    dist.init_process_group("gloo", init_method=f"file://{folder}/store", rank=rank, world_size=SIZE)
    {"tensor parallel": tensor_parallel, "pipeline": pipeline, "1F1B": one_forward_one_backward, "ddp": ddp}[
        layout
    ](rank, fault)
    dist.destroy_process_group()


if __name__ == "__main__":
    torch.multiprocessing.start_processes(main, tuple(sys.argv[1:]), SIZE, start_method="fork")
