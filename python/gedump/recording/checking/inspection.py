"""The check of one call, from the copy of its inputs to its outcome."""

from __future__ import annotations

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import torch

from gedump.recording.checking.call import Call
from gedump.recording.checking.faults import fault_of
from gedump.recording.checking.judge import Wrong, judge
from gedump.recording.checking.limits import NotChecked
from gedump.recording.checking.snapshot import Snapshot
from gedump.recording.pytorch.guard import is_the_jobs, one_line
from gedump.recording.pytorch.own_record import is_in_a_group
from gedump.records.checks import Fault, Remark

_REPEATS_OF_A_STRAY_WRITE = 3


@dataclass
class Outcome:
    call: Call
    side_effect: Fault | None = None
    wrong: Wrong | None = None
    remarks: set[Remark] = field(default_factory=set)

    @property
    def is_wrong(self) -> bool:
        return bool(self.wrong or self.side_effect)

    @cached_property
    def fault(self) -> Fault:
        fault = fault_of(self.wrong) if self.wrong else self.side_effect
        assert fault
        return fault


@contextmanager
def apart_from_the_job() -> Iterator[None]:
    """Hides our operators from the job's modes, such as its default device. A failure leaves one call out."""
    keys, set_excluded = torch._C.DispatchKey, torch._C._SetExcludeDispatchKeyGuard
    try:
        # Inside a mode, torch would ignore the mark that `conj` puts on a tensor.
        with (
            torch.utils._python_dispatch._disable_current_modes(),
            torch._C.DisableTorchFunction(),
            set_excluded(keys.Conjugate, False),
            set_excluded(keys.Negative, False),
        ):
            yield
    except Exception as error:
        if isinstance(error, NotChecked) or is_the_jobs(error):
            raise
        raise NotChecked("failed", one_line(error)) from error


def inspect(snapshot: Snapshot, result: Any) -> Outcome:
    outcome = Outcome(
        snapshot.call, snapshot.side_effect(), remarks={"in_part"} if snapshot.is_part else set()
    )
    verdict = judge(snapshot.call, snapshot.outputs(result))
    outcome.wrong, outcome.remarks = verdict.wrong, outcome.remarks | verdict.remarks
    if (
        outcome.side_effect
        and outcome.side_effect.kind == "stray_write"
        and not _is_the_writer(snapshot.call)
    ):
        outcome.side_effect = None
        outcome.remarks.add("busy_memory")
    return outcome


def run_again(call: Call) -> tuple[Snapshot, Any]:
    """On copies of its inputs."""
    given = call.on_device()
    return Snapshot(call.operator, given), call.operator.op(**given)


def _is_the_writer(call: Call) -> bool:
    """A collective or a thread may fill the next part of a flat buffer meanwhile, but not that of a copy."""
    if not is_in_a_group() and threading.active_count() == 1:
        return True
    return any(run_again(call)[0].side_effect() for _ in range(_REPEATS_OF_A_STRAY_WRITE))
