"""Follows the modules and the steps of one process. All of it runs inside the guard."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from functools import partial
from typing import Any

import torch

from gedump.recording.pytorch.calls import Call, Calls
from gedump.recording.pytorch.device import is_capturing
from gedump.recording.pytorch.gradients import Gradients
from gedump.recording.pytorch.guard import Guard
from gedump.recording.pytorch.history.backward import listening
from gedump.recording.pytorch.history.historian import Historian
from gedump.recording.pytorch.journal import Journal
from gedump.recording.pytorch.models import (
    Prefixes,
    adopt,
    is_in_backward,
    is_moving_shards,
    is_probing_shapes,
)
from gedump.recording.pytorch.operators import OperatorMode
from gedump.recording.pytorch.options import Options
from gedump.recording.pytorch.own_record import ending_by, is_in_a_group
from gedump.recording.pytorch.pace import Pace


class _Stack(threading.local):
    def __init__(self) -> None:
        self.calls: list[Call] = []


class Recorder:
    def __init__(self, options: Options, prefixes: Prefixes, *, may_be_a_rank: bool = True) -> None:
        self.options, self.prefixes = options, prefixes
        self.journal, self.guard = Journal(options, may_be_a_rank=may_be_a_rank), Guard(self._give_up)
        self.observer = self.journal.observer
        self._gradients = Gradients(self.journal, self.guard)
        self._pace, self._stack = Pace(options.steps, has_model=options.has_model), _Stack()
        self._calls = Calls(self.journal, self._gradients, prefixes)
        self._historian = Historian(self.journal, self.guard, has_model=options.has_model)
        self._has_work = False
        """Whether a module has run in this step."""
        self._optimizer_stepped = self._has_seen_a_call = self._has_trained = False

    def enter(self, model: torch.nn.Module | None) -> None:
        os.makedirs(self.options.folder, exist_ok=True)
        if model is not None:
            self._adopt(model)
        self._historian.begin()
        self.journal.mark(None)

    def _adopt(self, model: torch.nn.Module) -> None:
        adopt(self.prefixes, model, self.options.only)
        self._historian.census.add_model(model)

    @contextmanager
    def mode(self, current: Callable[[], Recorder]) -> Iterator[None]:
        operators = OperatorMode(current) if self.options.operators else nullcontext()
        with listening(lambda *given: current().on_backward(*given)), operators:
            yield

    def on_backward(self, roots: Sequence[Any], gradients: Sequence[Any]) -> Callable[[], None] | None:
        if self.guard.run(self._before_backward, roots, gradients):
            return partial(self.guard.run, self._historian.after_backward)
        return None

    def _before_backward(self, roots: Sequence[Any], gradients: Sequence[Any]) -> bool:
        if is_in_backward() or self._is_hidden() or is_probing_shapes():
            return False
        self._historian.before_backward(roots, gradients)
        return True

    def note_compiled_code(self) -> None:
        self.journal.has_unrecorded_code = True

    def for_child(self) -> Recorder:
        child = Recorder(self.options, self.prefixes, may_be_a_rank=not is_in_a_group())
        child._historian.census.inherit(self._historian.census)
        return child

    def innermost(self) -> str | None:
        calls = self._stack.calls
        return (calls[-1].name or None) if calls else None

    def wants_operators(self) -> bool:
        calls, weights = self._stack.calls, self.observer.weights
        is_chosen = bool(calls[-1].name) if calls else self._has_work and not self.options.only
        if not is_chosen or not self.journal.is_wanted or self._is_hidden():
            return False
        if weights.shards and calls:
            weights.note(calls[-1].module)  # FSDP2 gathers them after our hook.
        return not (weights.shards and is_moving_shards())

    def _is_hidden(self) -> bool:
        """Whether the code is being put into a graph, where our reading would go too."""
        if is_capturing():
            self.journal.has_unrecorded_code = True
            return True
        return bool(torch._C._is_tracing())

    def before_module(self, module: torch.nn.Module, args: Any) -> None:
        calls = self._stack.calls
        if type(module).__hash__ is None or self._is_hidden():
            return
        if (prefix := self.prefixes.get(module)) is None:
            if self.options.has_model or calls:
                return
            self._adopt(module)
            prefix = self.prefixes[module]
        call = Call(module, is_probe=calls[-1].is_probe if calls else is_probing_shapes())
        if not call.is_probe:
            if not calls and not is_in_backward():
                self._begin_model(module)
            self._has_work = self._has_seen_a_call = True
            if self.journal.is_wanted and prefix:
                self._calls.begin(call, prefix, args)
        calls.append(call)

    def _begin_model(self, model: torch.nn.Module) -> None:
        if self._pace.is_step_full(model):
            self._end_step()
        self._pace.count(model)
        if not self._has_work:
            self.journal.record()
        self._historian.write_arrived()
        if self.journal.is_looking_closer:
            self.journal.take_this_step()
        if self.journal.is_wanted:
            self._calls.survey(model)

    def after_module(self, module: torch.nn.Module, args: Any, kwargs: Any, result: Any) -> None:
        calls = self._stack.calls
        if not any(call.module is module for call in reversed(calls)):
            return
        while (call := calls.pop()).module is not module:
            pass  # Its end was not seen, as after a KeyboardInterrupt.
        if call.name and self.journal.is_wanted:
            self._calls.end(call, args, kwargs, result, self.innermost())
        if not calls and (not self.observer.device.waiting or self._may_be_idle_now()):
            self.journal.flush()

    def _may_be_idle_now(self) -> bool:
        """A server may get no further request, and is ended by a kill."""
        return not self._pace.is_set_by_job and not torch.is_grad_enabled() and not is_in_backward()

    def step(self) -> None:
        if self._has_work or not self._optimizer_stepped:
            self._end_jobs_step()
        self._optimizer_stepped = False

    def after_optimizer(self, optimizer: Any) -> None:
        self.observer.weights.forget()
        # A model that was compiled as a whole calls no hook.
        is_hidden = self.journal.has_unrecorded_code or (
            self._historian.has_passes and not self.options.has_model
        )
        if self._has_work or (is_hidden and not self._has_seen_a_call):
            self._historian.after_optimizer(optimizer)
            self._end_jobs_step()
        self._optimizer_stepped = self._has_trained = True

    def _end_jobs_step(self) -> None:
        self._pace.is_set_by_job = True
        if is_in_backward() or is_capturing():
            self._pace.is_step_over = True
        else:
            self._stack.calls.clear()
            self._end_step()

    def _end_step(self, *, only_with_entries: bool = False) -> None:
        had_gradients = self._gradients.end_step() or self._historian.has_passes
        if not only_with_entries or self._has_work or had_gradients:
            # The history's figures set out first, so the wait for those of the modules covers them.
            self._historian.end_step()
            self.journal.flush()
            self._historian.write_arrived()
            self.journal.end_step()
        elif self.journal.has_something_to_write:
            self.journal.end_step()
        self._pace.end_step()
        self._calls.end_step()
        self._has_work = False
        if had_gradients:
            self._has_trained = True
            self.observer.weights.forget()

    def close(self, error: BaseException | None) -> None:
        self._end_step(only_with_entries=True)
        self._historian.close(has_finished=ending_by(error)[0] == "finished")
        self.journal.take_this_step()
        if self._has_trained and self.journal.is_wanted and not self.journal.has_told_of_nan:
            self._calls.check_weights()
            self._end_step(only_with_entries=True)
        self._gradients.remove_hooks()
        self._stack.calls.clear()
        self.journal.mark(*ending_by(error))

    def _give_up(self, reason: str) -> None:
        self._stack.calls.clear()
        self._gradients.remove_hooks()
        with suppress(Exception):
            self._gradients.end_step()
        self.journal.give_up(reason)
