"""Reduces the tasks of a device to a profile, whichever file they came from."""

from __future__ import annotations

import re
import sys
from collections.abc import Sequence

import numpy as np

from gedump.records.profiles import CALL_ROW, NO_STEP, CallKind, KernelSum, Profile, StepSplit
from gedump.records.where import Moment
from gedump.values.intervals import Array, Intervals

TASK_ROW = np.dtype([("label", "<i8"), ("step", "<i8"), ("start", "<i8"), ("end", "<i8")])
Label = tuple[str, str]
"""A task's name and the shapes of its inputs."""

MAX_STEP = 2**31 - 1
_KEPT_KERNELS = 256
_LAUNCH_GAP = 10**6
"""A device that starts its next kernel so soon, while a call runs on, was not waiting for that call."""
_CALL = re.compile(r"hcom_([A-Za-z]{1,40})_+(\d{1,3})_(\d{1,9})(?:_(\d{1,9}))?")
# The MC2 kernels communicate by themselves, so they take longer on a rank that waits.
_WAITS = re.compile(
    r"hcom|hccl|all_?reduce|all_?gather|reduce_?scatter|all_?to_?all|allto|aicpukernel|moedistribute"
    r"|dispatchffncombine|megamoe",
    re.IGNORECASE,
)


def add_tasks(profile: Profile, labels: Sequence[Label], tasks: Array) -> None:
    if not len(tasks):
        return
    tasks = _in_order(tasks)
    is_call = add_calls(profile, labels, tasks)
    waits = np.array([bool(_WAITS.search(name)) for name, _ in labels])
    is_wait = waits[tasks["label"]]
    kernels = np.compress(~is_wait, tasks)
    _add_steps(profile, tasks, kernels, tasks[is_wait])
    profile.kernels = _heaviest(labels, kernels)
    profile.kernel_time = int((tasks["end"] - tasks["start"])[~is_call].sum())


def _in_order(tasks: Array) -> Array:
    """A task without a step gets that of the task before it."""
    tasks = np.take(tasks, np.argsort(tasks["start"], kind="stable"))
    is_known = (tasks["step"] > NO_STEP) & (tasks["step"] <= MAX_STEP)
    steps = np.append(tasks["step"][is_known], NO_STEP)
    tasks["step"] = steps[np.maximum(np.cumsum(is_known) - 1, 0)]
    return tasks


def add_calls(profile: Profile, labels: Sequence[Label], tasks: Array) -> Array:
    """Returns which of the tasks are calls."""
    kinds: dict[tuple[str, str], int] = {}
    kind_of, number_of = [-1] * len(labels), [0] * len(labels)
    for at, (name, _) in enumerate(labels):
        if found := _CALL.fullmatch(name):
            op, group, index, iteration = found.groups()
            kind_of[at] = kinds.setdefault((group, op), len(kinds))
            number_of[at] = int(iteration or 0) << 32 | int(index)
    is_call: Array = np.array(kind_of, int)[tasks["label"]] >= 0
    own = tasks[is_call]
    own = own[np.argsort(own["start"], kind="stable")]
    calls = np.empty(len(own), CALL_ROW)
    calls["kind"], calls["number"] = np.take(kind_of, own["label"]), np.take(number_of, own["label"])
    calls["step"], calls["start"], calls["end"] = own["step"], own["start"], own["end"]
    profile.call_kinds = [CallKind(int(group), op) for group, op in kinds]
    profile.calls = calls.tobytes()
    profile.at = Moment(int(tasks["end"].max(initial=0)) // 1000)
    return is_call


def _add_steps(profile: Profile, tasks: Array, kernels: Array, waits: Array) -> None:
    """A step begins where the one before it ends, so the wait for its batch belongs to it."""
    numbers, step_of = np.unique(tasks["step"], return_inverse=True)
    bounds = np.full(len(numbers) + 1, tasks["start"][0])
    np.maximum.at(bounds, step_of + 1, tasks["end"])
    bounds = np.maximum.accumulate(bounds)

    computing = Intervals(kernels["start"], kernels["end"])
    launching = computing.joined(*_launch_gaps(computing, waits))
    busy = launching.joined(waits["start"], waits["end"])
    compute, waiting = computing.covered(bounds), busy.covered(bounds) - launching.covered(bounds)
    running = computing.joined(waits["start"], waits["end"])
    before_calls = np.isin(running.starts[1:], waits["start"])
    unclear = Intervals(running.ends[:-1][before_calls], running.starts[1:][before_calls]).covered(bounds)
    idle = np.diff(bounds) - compute - waiting
    rows = np.stack([numbers, compute, waiting, idle, np.maximum(idle - unclear, 0)], axis=1)
    profile.steps = [StepSplit(*row) for row in rows.tolist()]


def _launch_gaps(computing: Intervals, waits: Array) -> tuple[Array, Array]:
    starts, ends, wait_ends = computing.ends[:-1], computing.starts[1:], np.sort(waits["end"])
    is_wait = np.searchsorted(wait_ends, ends, "right") > np.searchsorted(wait_ends, starts, "right")
    is_launch = ~is_wait & (ends - starts < _LAUNCH_GAP)
    return starts[is_launch], ends[is_launch]


def _heaviest(labels: Sequence[Label], kernels: Array) -> list[KernelSum]:
    counts = np.bincount(kernels["label"])
    times = np.bincount(kernels["label"], kernels["end"] - kernels["start"])
    sums = []
    for at in np.argsort(-times, kind="stable")[:_KEPT_KERNELS].tolist():
        name, shapes = labels[at][0], labels[at][1].strip('"').removeprefix("N/A")
        if times[at] > 0:
            sums.append(KernelSum(sys.intern(name), sys.intern(shapes), int(counts[at]), int(times[at])))
    return sums
