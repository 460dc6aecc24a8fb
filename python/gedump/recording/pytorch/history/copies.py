"""Which ranks hold copies of a weight. Only the job's own word counts, since equal names prove nothing."""

from __future__ import annotations

import gc
import sys
from collections.abc import Iterator
from typing import Any

import torch
from torch.nn.parallel import DistributedDataParallel

from gedump.recording.pytorch.host import unseen_by_modes
from gedump.recording.pytorch.own_record import is_in_a_group

Ranks = tuple[int, ...]


def all_wrappers() -> list[Any]:
    """Each DDP of the process. No hook would show one that the job bypasses by mistake, or has compiled."""
    if not is_in_a_group():
        return []
    classes = tuple(_with_subclasses(DistributedDataParallel))
    return [item for item in gc.get_referrers(*classes) if type(item) in classes and "reducer" in vars(item)]


def _with_subclasses(own: Any) -> Iterator[type]:
    yield own
    for subclass in own.__subclasses__():
        yield from _with_subclasses(subclass)


def _ranks_of(group: Any) -> Ranks:
    """Empty if the job has destroyed it."""
    try:
        return tuple(torch.distributed.get_process_group_ranks(group))
    except KeyError:
        return ()


def holders_by_wrapper(wrapper: Any) -> dict[int, Ranks]:
    """By the id of each weight that it keeps in step."""
    ranks, ignored = _ranks_of(wrapper.process_group), wrapper.parameters_to_ignore
    return {id(weight): ranks for name, weight in wrapper.module.named_parameters() if name not in ignored}


def has_uneven_inputs(wrapper: Any) -> bool:
    """Under `Join`, a rank that has run out of data stops updating its copies."""
    return bool(getattr(getattr(wrapper, "_join_config", None), "enable", False))


def holders_on_mesh(weight: Any) -> Ranks:
    mesh = weight.device_mesh
    if (place := mesh.get_coordinate()) is None:
        return ()
    axes = zip(weight.placements, place, strict=True)
    with unseen_by_modes():
        ranks = mesh.mesh[tuple(slice(None) if placement.is_replicate() else at for placement, at in axes)]
        return tuple(ranks.flatten().tolist())


def holders_in_megatron(weight: Any) -> Ranks:
    """Megatron marks each of its weights. Other models in the process do not follow its groups."""
    state = sys.modules.get("megatron.core.parallel_state")
    is_marked = hasattr(weight, "main_grad") or hasattr(weight, "tensor_model_parallel")
    if not state or not is_marked or not is_in_a_group():
        return ()
    try:
        return _ranks_of(_megatrons_group(state, weight))
    except (AssertionError, AttributeError):  # Its groups are not set up, or this release lacks one.
        return ()


def _megatrons_group(state: Any, weight: Any) -> Any:
    if not getattr(weight, "allreduce", True):
        of_experts = getattr(state, "get_expert_data_parallel_group", None)
        return of_experts() if of_experts else state.get_data_modulo_expert_parallel_group()
    if getattr(weight, "sequence_parallel", False) and not getattr(weight, "tensor_model_parallel", False):
        return state.get_tensor_and_data_parallel_group(with_context_parallel=True)
    return state.get_data_parallel_group(with_context_parallel=True)
