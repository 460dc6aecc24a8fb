"""Simulates the clock of a job with tensor, pipeline and data parallelism. Times are in microseconds."""

import random
from collections import Counter
from typing import NamedTuple

START = 1_792_201_740 * 10**6
FIRST_STEP = 10


class Task(NamedTuple):
    step: int
    name: str
    start: float
    end: float
    shapes: str = ""
    group: str = ""
    """Empty for a kernel."""
    number: int = 0
    elements: int = 0
    peer: int | None = None


def even(rank, step):
    return 1


class TimedJob:
    """Ranks count as in Megatron: first within a TP group, then over the replicas, then over the stages.

    `card` scales the time of the kernels, `work` the size of the batch, `experts` the time of one kernel,
    and `launch` the gaps between kernels. `pause` is the host's time before a step. Each takes rank and step.
    A rank sees the end of a call up to `wake_up` late.
    """

    def __init__(
        self, tp=1, pp=1, dp=4, steps=8, *, layers=None, noise=0.02, seed=0, micro_batches=4, **faults
    ):
        self.tp, self.pp, self.dp, self.size = tp, pp, dp, tp * pp * dp
        self.layers, self.micro_batches = layers or [2] * pp, micro_batches
        scales = (faults.pop(name, even) for name in ("card", "work", "experts", "launch"))
        self.card, self.work, self.experts, self.launch = scales
        self.pause = faults.pop("pause", lambda rank, step: 0)
        self._wake_up = faults.pop("wake_up", 40)
        assert not faults
        self._random, self._noise = random.Random(seed), noise
        self.now = [START + self._random.uniform(0, 3000) for _ in range(self.size)]
        self.tasks = [[] for _ in range(self.size)]
        self.members, self._counts = {}, Counter()
        self._name_groups()
        for self._step in range(FIRST_STEP, FIRST_STEP + steps):
            self._run_step()
        self.step_seconds = (max(self.now) - START) / steps / 1e6

    def stage(self, number):
        return list(range(number * self.tp * self.dp, (number + 1) * self.tp * self.dp))

    def stage_of(self, rank):
        return rank // (self.tp * self.dp)

    def _name_groups(self):
        width = self.tp * self.dp
        groups = {("default_group", tuple(range(self.size))): None}
        for rank in range(self.size):
            first = rank - rank % width
            groups["tp", tuple(range(rank - rank % self.tp, rank - rank % self.tp + self.tp))] = None
            groups["dp", tuple(range(first + rank % self.tp, first + width, self.tp))] = None
            groups["pp", tuple(range(rank % width, self.size, width))] = None
            if self.pp > 1:
                groups["embd", (rank % width, self.size - width + rank % width)] = None
        self.groups_of = [{} for _ in range(self.size)]
        for number, (role, members) in enumerate(groups):
            self.members[f"group_name_{number}"] = members
            for rank in members:
                self.groups_of[rank][role] = f"group_name_{number}"

    def _kernel(self, rank, name, time, rows):
        time *= self.card(rank, self._step - FIRST_STEP) * self._random.lognormvariate(0, self._noise)
        start = self.now[rank] + 5 * self.launch(rank, self._step - FIRST_STEP)
        self.now[rank] = start + time
        self.tasks[rank].append(Task(self._step, name, start, start + time, f"{round(rows)},1024;1024,1024"))

    def _meet(self, calls, group, elements):
        """`calls` has for each rank the call's name and its peer."""
        end = max(self.now[rank] for rank in calls) + 200
        for rank, (name, peer) in calls.items():
            self._counts[rank, group] += 1
            own_end, number = end + self._random.uniform(0, self._wake_up), self._counts[rank, group]
            task = Task(self._step, name, self.now[rank], own_end, "", group, number, elements, peer)
            self.tasks[rank].append(task)
            self.now[rank] = own_end

    def _all_reduce(self, role, ranks, elements):
        for group in dict.fromkeys(filter(None, (self.groups_of[rank].get(role) for rank in ranks))):
            if len(self.members[group]) > 1:
                self._meet(dict.fromkeys(self.members[group], ("allReduce", None)), group, elements)

    def _pass(self, stages, cost):
        step = self._step - FIRST_STEP
        for stage, following in zip(stages, [*stages[1:], None], strict=True):
            ranks = self.stage(stage)
            for _ in range(self.layers[stage]):
                for rank in ranks:
                    work, experts = self.work(rank, step), self.experts(rank, step)
                    self._kernel(rank, "MatMul", 3000 * cost * work, 4096 * work)
                    self._kernel(rank, "RmsNorm", 500 * cost * work, 4096 * work)
                    self._kernel(rank, "GroupedMatmul", 1500 * cost * work * experts, 4096 * work)
                self._all_reduce("tp", ranks, 1 << 22)
            for rank, peer in zip(ranks, [] if following is None else self.stage(following), strict=False):
                calls = {rank: ("send", following), peer: ("receive", stage)}
                self._meet(calls, self.groups_of[rank]["pp"], 1 << 22)

    def _run_step(self):
        everyone, stages = range(self.size), list(range(self.pp))
        for rank in everyone:
            self.now[rank] += self.pause(rank, self._step - FIRST_STEP)
        for order, cost in (stages, 1), (stages[::-1], 2):
            for _ in range(self.micro_batches):
                self._pass(order, cost)
        self._all_reduce("embd", everyone, 1 << 24)
        self._all_reduce("dp", everyone, 1 << 26)
        self._all_reduce("default_group", everyone, 1)
        for rank in everyone:
            self._kernel(rank, "ApplyAdamW", 2000, 4096)


def on(ranks, value, otherwise=1):
    """A fault of some ranks in every step."""
    return lambda rank, step: value if rank in ranks else otherwise
