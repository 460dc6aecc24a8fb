"""One step as a graph: each operator, with the operators that wrote its inputs."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from gedump.records.base import Execution
from gedump.records.dtypes import dtype_named
from gedump.records.tensor import Tensor
from gedump.values.operators import Kind, kind_of


@dataclass(eq=False, slots=True)
class Value:
    """A tensor, which its writer and all its readers share."""

    tensor: Tensor
    is_computed: bool
    """Whether a dumped operator wrote it."""
    flow: object = None
    """Free for whoever walks the graph."""


@dataclass(slots=True)
class Node:
    position: int
    run: Execution
    kind: Kind
    inputs: list[tuple[Tensor, Value]]
    """Each as this operator's file has it. Memory that is only overwritten is left out."""
    outputs: list[Value]
    knows_inputs: bool

    @property
    def results(self) -> list[Tensor]:
        """With inputs alone in the dump, these are all that shows how far values have come."""
        return [value.tensor for value in self.outputs] or [tensor for tensor, _ in self.inputs]

    @property
    def has_floats(self) -> bool:
        return any(item.stats and dtype_named(item.dtype).is_float for item in self.results)


def held_tensors(run: Execution) -> list[Tensor]:
    """Without the optional ones that were left out."""
    return [tensor for tensor in run.tensors() if tensor.state != "null"]


def _is_overwritten(tensor: Tensor, kind: Kind, written: set[int]) -> bool:
    if kind is Kind.COMMUNICATING:
        return False
    is_destination = tensor.index == 0 or tensor.address in written
    return kind in (Kind.ALLOCATING, Kind.BLIND, Kind.FILLING) or (
        kind is Kind.OVERWRITING and is_destination
    )


def nodes_of(runs: Iterable[Execution], first_position: int = 0) -> Iterator[Node]:
    """In the order of execution. Only the latest value at each address is kept, so memory stays flat."""
    latest: dict[int, Value] = {}
    for position, run in enumerate(runs, first_position):
        tensors, kind = held_tensors(run), kind_of(run.op_type)
        given = [tensor for tensor in tensors if tensor.role == "input"]
        outputs = [Value(tensor, True) for tensor in tensors if tensor.role == "output"]
        # In a module dump, equal values share an address, so a copy has that of its source.
        written = set() if run.source == "module dump" else {value.tensor.address for value in outputs} - {0}
        inputs = []
        for tensor in (tensor for tensor in given if not _is_overwritten(tensor, kind, written)):
            value = latest.get(tensor.address) or Value(tensor, False)
            if tensor.address:
                latest[tensor.address] = value
            # Graphs dump after the operator has run, so an input that it overwrote comes from its writer.
            inputs.append(
                (value.tensor if value.is_computed and tensor.address in written else tensor, value)
            )
        yield Node(position, run, kind, inputs, outputs, bool(given) and all(item.stats for item in given))
        latest.update({value.tensor.address: value for value in outputs if value.tensor.address})
