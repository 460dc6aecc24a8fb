"""Follows the operators, the modules and the steps of one process. All of it runs inside the guard."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable, Sequence
from fnmatch import fnmatchcase
from functools import cache, partial
from itertools import accumulate
from typing import Any, NamedTuple

import torch

from gedump.recording.checking.arguments import Arguments, dtype_name, tensors_in
from gedump.recording.checking.inspection import Outcome, apart_from_the_job, inspect
from gedump.recording.checking.ledger import Ledger
from gedump.recording.checking.limits import NotChecked
from gedump.recording.checking.mode import CheckMode
from gedump.recording.checking.operators import Operator, operator_of
from gedump.recording.checking.options import Options
from gedump.recording.checking.reproducer import write_reproducer
from gedump.recording.checking.sampling import CallKind, Sampler
from gedump.recording.checking.snapshot import Snapshot, device_of
from gedump.recording.checking.whereabouts import Whereabouts
from gedump.recording.config.steps import has_step
from gedump.recording.pytorch.compiling import hides_its_children
from gedump.recording.pytorch.device import is_capturing
from gedump.recording.pytorch.guard import Guard, warn
from gedump.recording.pytorch.models import is_in_backward
from gedump.recording.pytorch.own_record import ending_by, is_in_a_group
from gedump.recording.pytorch.pace import Pace
from gedump.records.checks import WrongCall

_NAMED_INPUTS = 4


class _Begun(NamedTuple):
    kind: CallKind
    snapshot: Snapshot
    number: int


class Checker:
    def __init__(self, options: Options, *, may_be_a_rank: bool = True) -> None:
        self._options, self.guard = options, Guard(self._give_up)
        self._ledger = Ledger(options.folder, may_be_a_rank=may_be_a_rank)
        self._sampler, self._where = Sampler(wants_all=options.wants_all_calls), Whereabouts()
        self._pace = Pace(options.steps, has_model=options.has_model)
        self._operator_of = cache(partial(operator_of, references=options.references))
        self._is_chosen = cache(partial(_is_chosen, options.only))
        self._mode: CheckMode | None = None
        self._threads_with_mode: set[int] = set()
        """Those that got it from us, for the length of one call of a model."""
        self._calls = 0
        self._optimizer_ended_a_step = False

    def enter(self, model: torch.nn.Module | None) -> None:
        os.makedirs(self._options.folder, exist_ok=True)
        if model is not None:
            self._where.adopt(model)
        if model is not None or self._ledger.has_a_record:
            self._ledger.save()

    def mode(self, current: Callable[[], Checker]) -> CheckMode:
        self._mode = CheckMode(current)
        return self._mode

    def note_compiled_code(self) -> None:
        self._ledger.state.has_unrecorded_code = True

    def for_child(self) -> Checker:
        child = Checker(self._options, may_be_a_rank=not is_in_a_group())
        child._where.paths, child._mode = self._where.paths, self._mode
        return child

    def before_module(self, module: torch.nn.Module, args: Any) -> None:
        where = self._where
        if type(module).__hash__ is None or (where.depth and module not in where.paths):
            return
        if not where.depth and not is_in_backward():
            self._begin_model(module)
        if module in where.paths:
            where.enter(module)
        if hides_its_children(module):
            self.note_compiled_code()

    def _begin_model(self, model: torch.nn.Module) -> None:
        if model not in self._where.paths:
            if self._options.has_model:
                return
            self._where.adopt(model)
        if self._pace.is_step_full(model):
            self._end_step()
        self._pace.count(model)
        self._ledger.save_now_and_then()
        # A mode belongs to one thread, and a server runs its model in another.
        if self._mode not in torch.utils._python_dispatch._get_current_dispatch_mode_stack():
            torch._C._push_on_torch_dispatch_stack(self._mode)
            self._threads_with_mode.add(threading.get_ident())

    def after_module(self, module: torch.nn.Module, args: Any, kwargs: Any, result: Any) -> None:
        self._where.leave(module)
        if not self._where.depth and threading.get_ident() in self._threads_with_mode:
            self._threads_with_mode.remove(threading.get_ident())
            torch._C._pop_torch_dispatch_stack(None)

    def step(self) -> None:
        if self._pace.has_calls or not self._optimizer_ended_a_step:
            self._end_jobs_step()
        self._optimizer_ended_a_step = False

    def after_optimizer(self, optimizer: object) -> None:
        """Several optimizers may share one step."""
        if self._pace.has_calls:
            self._end_jobs_step()
            self._optimizer_ended_a_step = True

    def _end_jobs_step(self) -> None:
        self._pace.is_set_by_job = True
        if is_in_backward():
            self._pace.is_step_over = True
        else:
            self._end_step()

    def _end_step(self) -> None:
        self._pace.end_step()
        self._ledger.step += 1

    def close(self, error: BaseException | None) -> None:
        if self._ledger.has_a_record or self._ledger.state.tallies:
            self._ledger.save(*ending_by(error))

    def _give_up(self, reason: str) -> None:
        self._ledger.save("stopped", reason)

    def before_operator(self, op: Any, args: Any, kwargs: Any) -> _Begun | None:
        if not has_step(self._options.steps, self._ledger.step):
            return None
        self._where.note_node()
        if not (operator := self._operator_of(op)):
            return None
        if self._options.only and not self._is_chosen(operator.name, self._where.module()):
            return None
        given = operator.bind(args, kwargs)
        device = device_of(given)
        if _has_no_kernel(operator, given, device):
            return None
        if is_capturing() or torch._C._is_tracing():
            self.note_compiled_code()
            return None
        kind = self._sampler.kind_of(op, device, given, self._ledger.tally(operator.name, device.type))
        kind.count()
        self._calls += 1
        if device.type != "cpu" and not self._ledger.has_a_record:
            self._ledger.save()
        return self._begin(operator, given, kind) if self._sampler.wants(kind) else None

    def _begin(self, operator: Operator, given: Arguments, kind: CallKind) -> _Begun | None:
        try:
            if gap := "random" if operator.is_random(given) else operator.gap:
                raise NotChecked(gap)
            with apart_from_the_job():
                choose = self._sampler.choose if kind.is_checked else None
                return _Begun(kind, Snapshot(operator, given, choose), self._calls)
        except NotChecked as reason:
            kind.tally.gaps.setdefault(reason.gap, reason.detail)
            return None

    def after_operator(self, begun: _Begun, result: Any) -> None:
        tally = begun.kind.tally
        try:
            with apart_from_the_job():
                outcome = inspect(begun.snapshot, result)
                if outcome.is_wrong and not tally.wrong_calls:
                    self._report(begun, outcome)
        except NotChecked as reason:
            tally.gaps.setdefault(reason.gap, reason.detail)
            return
        begun.kind.count_as_checked()
        tally.remarks |= outcome.remarks
        tally.wrong_calls += outcome.is_wrong
        if self._ledger.has_a_record:
            self._ledger.save_now_and_then()

    def _report(self, begun: _Begun, outcome: Outcome) -> None:
        call, place = outcome.call, self._where.place()
        wrong = WrongCall(
            operator=call.operator.name,
            device_type=call.device.type,
            device=call.device.index,
            inputs=[(dtype_name(dtype), shape) for dtype, shape in begun.snapshot.forms[:_NAMED_INPUTS]],
            step=self._ledger.step,
            number=begun.number,
            module=place.module,
            site=place.site,
            is_backward=is_in_backward() and not self._where.depth,
            is_part=begun.snapshot.is_part,
            fault=outcome.fault,
        )
        self._ledger.add(wrong, partial(write_reproducer, outcome))
        where = f" in {place.module}" if place.module else ""
        warn(f"{wrong.operator} is wrong{where}; run: gedump analyze {self._options.folder}")


def _is_chosen(globs: Sequence[str], operator: str, module: str) -> bool:
    """A module's glob also chooses the modules inside it."""
    names = [operator, *accumulate(module.split("."), lambda outer, name: f"{outer}.{name}")]
    return any(fnmatchcase(name, glob) for name in names for glob in globs)


def _has_no_kernel(operator: Operator, given: Arguments, device: torch.device) -> bool:
    """It only infers shapes, or it is a transfer, on which the check itself relies."""
    tensors = tensors_in(given)
    if device.type == "meta" or torch._C._get_dispatch_mode(torch._C._TorchDispatchModeKey.FAKE):
        return True
    if operator.base not in ("_to_copy", "to", "copy"):
        return False
    devices = [*(tensor.device for tensor in tensors), given.get("device") or tensors[0].device]
    return len({item.type for item in devices}) > 1
