"""Follows the calls of modules in one process. All of it runs inside the guard."""

from __future__ import annotations

import threading
import weakref
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import torch

from gedump.recording.pytorch.described import Described
from gedump.recording.pytorch.device import is_capturing
from gedump.recording.pytorch.gradients import Gradients
from gedump.recording.pytorch.guard import Guard, one_line
from gedump.recording.pytorch.journal import Journal
from gedump.recording.pytorch.models import Watched, adopt, hides_its_children
from gedump.recording.pytorch.observer import Observer, is_distributed, tensors_in
from gedump.recording.pytorch.options import Options
from gedump.recording.pytorch.pace import Pace

Known = weakref.WeakKeyDictionary[torch.nn.Module, Watched]


@dataclass(slots=True)
class _Call:
    module_id: int
    watched: Watched
    name: str | None = None
    """`None` if it is not recorded."""
    inputs: Any = None


class _Stack(threading.local):
    def __init__(self) -> None:
        self.calls: list[_Call] = []


class Recorder:
    def __init__(self, options: Options, known: Known, *, may_be_a_rank: bool = True) -> None:
        self.options, self.known = options, known
        self.journal, self.guard = Journal(options, may_be_a_rank=may_be_a_rank), Guard(self._give_up)
        self.observer = self.journal.observer
        self.has_work = False
        """Whether a module has run in this step."""
        self._gradients, self._pace, self._stack = (
            Gradients(self.journal, self.guard),
            Pace(options),
            _Stack(),
        )
        self._optimizer_stepped = self._has_seen_a_call = False
        self._shards: dict[tuple[int, str], tuple[int, Described | None]] = {}
        """By module and name, the id and the description of each sharded weight."""
        self._begun: set[int] = set()
        """The models that have run in this step."""

    def adopt(self, model: torch.nn.Module) -> None:
        adopt(self.known, model, self.options.only)

    def innermost(self) -> str | None:
        calls = self._stack.calls
        return calls[-1].name if calls else None

    def wants_operators(self) -> bool:
        is_chosen = (
            self.innermost() is not None if self._stack.calls else not self.options.only and self.has_work
        )
        return self.journal.is_wanted and is_chosen and not self._is_hidden()

    def _is_hidden(self) -> bool:
        """Whether the code is being put into a graph, where our reading would go too."""
        if is_capturing():
            self.journal.has_unrecorded_code = True
            return True
        return bool(torch._C._is_tracing())

    def before_module(self, module: torch.nn.Module, args: Any) -> None:
        calls = self._stack.calls
        if (watched := self.known.get(module)) is None:
            if self.options.has_model or calls:
                return
            self.adopt(module)
            watched = self.known[module]
        if self._is_hidden():
            return
        if not calls and not _is_in_backward():
            self._begin_model(module)
        self.has_work = self._has_seen_a_call = True
        call = _Call(id(module), watched)
        if self.journal.is_wanted and watched.prefix:
            call.name = f"{watched.prefix}.forward.{self.journal.count(watched.prefix)}"
            self.observer.weights.note(module)
            # Read now, since the module may work in place.
            call.inputs = self.observer.values(args, call.name, "input")
        calls.append(call)

    def _begin_model(self, model: torch.nn.Module) -> None:
        if self._pace.is_step_full(model):
            self._end_step()
        self._pace.count(model)
        if not self.has_work:
            self.journal.record()
        if id(model) not in self._begun and self.journal.is_wanted:
            self._begun.add(id(model))
            for module in model.modules():
                self.journal.has_unrecorded_code |= hides_its_children(module)
                self._read_shards(module)

    def _read_shards(self, module: torch.nn.Module) -> None:
        """FSDP2 is about to put gathered weights in their place, which do not show whose values are bad."""
        for key, weight in module._parameters.items():
            if is_distributed(weight) and (watched := self.known.get(module)) and watched.prefix:
                name, owner = f"{watched.prefix}.forward.0", (module, f"{key}.shard")
                self._shards[id(module), key] = (
                    id(weight),
                    self.observer.tensor(weight, name, f"shards.{key}", owner),
                )

    def after_module(self, module: torch.nn.Module, args: Any, kwargs: Any, result: Any) -> None:
        """`kwargs` is `None` if the module raised."""
        calls = self._stack.calls
        if not any(call.module_id == id(module) for call in reversed(calls)):
            return
        while (call := calls.pop()).module_id != id(module):
            pass  # Its end was not seen, as after a KeyboardInterrupt.
        if call.name:
            self._add_call(call, call.name, module, args, kwargs, result)
        if not calls and (not self.observer.device.waiting or self._may_be_idle_now()):
            self.journal.flush()

    def _may_be_idle_now(self) -> bool:
        """A server may get no further request, and is ended by a kill."""
        return not self._pace.is_set_by_job and not torch.is_grad_enabled() and not _is_in_backward()

    def _add_call(self, call: _Call, name: str, module: Any, args: Any, kwargs: Any, result: Any) -> None:
        entry, values = {"input_args": call.inputs}, self.observer.values
        if kwargs is not None:
            entry["input_kwargs"] = values(kwargs, name, "kwargs") if kwargs else {}
            entry["output"] = values(result if isinstance(result, tuple) else (result,), name, "output")
            if torch.is_grad_enabled():
                self._gradients.follow_call(name, tensors_in([args, kwargs]), tensors_in(result))
                self._follow_parameters(module, call.watched)
        if module._parameters:
            entry["parameters"] = self._weights(module, name)
        self.journal.add(name, entry, self.innermost())

    def _follow_parameters(self, module: torch.nn.Module, watched: Watched) -> None:
        """Once in a step. A module may use the parameters of a child that it never calls."""
        if watched.called_in == self.journal.step:
            return
        watched.called_in = self.journal.step
        if watched.prefix:
            self._gradients.follow_parameters(module, watched.prefix)
        for child in module._modules.values():
            if child is not None and (own := self.known.get(child)):
                self._follow_parameters(child, own)

    def _weights(self, module: torch.nn.Module, name: str) -> dict[str, Described | None]:
        weights = {}
        for key, weight in module._parameters.items():
            shard_id, shard = self._shards.get((id(module), key), (0, None))
            if weight is None or shard_id == id(weight):
                weights[key] = shard
                continue
            described = weights[key] = self.observer.tensor(weight, name, f"parameters.{key}", (module, key))
            if described and shard:
                described.shard = shard
        return weights

    def step(self) -> None:
        if self.has_work or not self._optimizer_stepped:
            self._end_jobs_step()
        self._optimizer_stepped = False

    def after_optimizer(self) -> None:
        self.observer.weights.forget()
        # A model that was compiled as a whole calls no hook.
        if self.has_work or (self.journal.has_unrecorded_code and not self._has_seen_a_call):
            self._end_jobs_step()
        self._optimizer_stepped = True

    def _end_jobs_step(self) -> None:
        self._pace.is_set_by_job = True
        if not is_capturing():
            self._stack.calls.clear()
            self._end_step()

    def _end_step(self) -> None:
        had_gradients = self._gradients.end_step()
        self.journal.end_step()
        self._pace.end_step()
        self._begun.clear()
        self._shards.clear()
        self.has_work = False
        if had_gradients:
            self.observer.weights.forget()

    def close(self, error: BaseException | None) -> None:
        if self.journal.is_wanted and self._optimizer_stepped and not self.has_work:
            self._check_last_update()
        self._end_step()
        if error is None or _is_no_failure(error):
            self.journal.mark("finished")
        else:
            self.journal.mark("raised", one_line(error))

    def _check_last_update(self) -> None:
        """No call reads these weights any more. Only a module with bad values gets an entry."""
        spoiled: set[str] = set()
        looking = Observer(None, lambda place, _: spoiled.add(place.entry))
        names = {module: f"{item.prefix}.forward.0" for module, item in self.known.items() if item.prefix}
        for module, name in names.items():
            looking.values(module._parameters, name, "parameters")
        looking.fetch()
        for module, name in names.items():
            if name in spoiled:
                self.journal.add(name, {"parameters": self._weights(module, name)}, None)

    def _give_up(self, reason: str) -> None:
        with suppress(Exception):
            self._gradients.end_step()
        self.journal.give_up(reason)


def _is_in_backward() -> bool:
    """Checkpointing runs modules again there."""
    return bool(torch._C._current_graph_task_id() != -1)


def _is_no_failure(error: BaseException) -> bool:
    return isinstance(error, GeneratorExit) or (isinstance(error, SystemExit) and not error.code)
