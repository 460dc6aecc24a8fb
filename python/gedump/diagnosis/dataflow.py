"""What flows into what in one step. The graph is built here, and judged elsewhere.

Each tensor of each operator is a `Value`, and has edges from the values that it may come from. The builders
here add the edges that the files state. Guessed ones are added later, and are marked as such.

Edges only lead back in time, so a long step can be built and judged in batches.
"""

from __future__ import annotations

from array import array
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import islice
from typing import Literal, NamedTuple, Protocol, TypeAlias

from gedump.records.base import Execution
from gedump.records.dtypes import dtype_named
from gedump.records.tensor import Tensor
from gedump.values.operators import Kind, kind_of

_BATCH = 1000
Link: TypeAlias = Literal["operator", "address", "nesting", "order"]
"""What shows an edge. Only "order" is a guess."""


class Edge(NamedTuple):
    source: Value
    link: Link


@dataclass(eq=False)
class Value:
    tensor: Tensor
    node: Node
    is_input: bool
    place: tuple[int, str, int]
    """Its operator's position, and its role and index there."""
    edges: list[Edge] = field(default_factory=list)
    readers: list[tuple[Node, Link]] = field(default_factory=list)
    """The operators that compute with it. An output has them through later inputs, or else here."""


@dataclass(eq=False, slots=True)
class Node:
    position: int
    name: str
    op_type: str
    kind: Kind
    encloses: int
    """For a module, how many of the nodes just before it ran inside it."""
    is_of_module_dump: bool
    knows_inputs: bool
    is_module: bool
    is_gradient: bool
    has_unrecorded: bool
    """Whether it has inputs, such as a cache, that are no part of the graph."""
    inputs: list[Value] = field(default_factory=list)
    """Memory that is only overwritten is left out."""
    outputs: list[Value] = field(default_factory=list)
    module: Node | None = None
    """The innermost one that it ran in."""

    @property
    def results(self) -> list[Value]:
        """With inputs alone in the dump, these are all that shows how far values have come."""
        return self.outputs or self.inputs

    def modules(self) -> Iterator[Node]:
        """Those that it ran in, the innermost first."""
        node = self
        while node.module:
            node = node.module
            yield node

    @property
    def has_floats(self) -> bool:
        return any(item.tensor.stats and dtype_named(item.tensor.dtype).is_float for item in self.results)


class Executions(Protocol):
    """Those of one step, in order."""

    def __len__(self) -> int: ...
    def __getitem__(self, position: int, /) -> Execution: ...
    def __iter__(self) -> Iterator[Execution]: ...


def graph_of(executions: Executions, first_position: int = 0) -> Iterator[list[Node]]:
    """In batches, in the order of execution."""
    nesting = _Nesting(executions) if executions[0].source == "module dump" else None
    make = nesting.node if nesting else _node
    waiting = (make(execution, position) for position, execution in enumerate(executions, first_position))
    at_address: dict[int, Value] = {}
    while nodes := list(islice(waiting, _BATCH)):
        _link_operators(nodes)
        _link_addresses(nodes, at_address)
        if nesting:
            nesting.link(nodes)
            nesting.forget_used_addresses(nodes, at_address)
        yield nodes


def values_of(nodes: Iterable[Node]) -> Iterator[Value]:
    """Each comes after all that it has edges from."""
    for node in nodes:
        yield from node.inputs
        yield from node.outputs


def release(nodes: list[Node]) -> None:
    """Cuts the links of a batch that is done with, since they would keep the whole step in memory."""
    for value in values_of(nodes):
        value.edges, value.readers = [], []
    # In a module dump, a backward call may still ask for its forward call's values.
    for node in (node for node in nodes if not node.is_of_module_dump):
        node.inputs, node.outputs = [], []


def held_tensors(execution: Execution) -> list[Tensor]:
    """Without the optional ones that were left out."""
    return [tensor for tensor in execution.tensors() if tensor.state != "null"]


def _node(execution: Execution, position: int) -> Node:
    tensors, kind = held_tensors(execution), kind_of(execution.op_type)
    given = [tensor for tensor in tensors if tensor.role == "input"]
    knows_inputs = bool(given) and all(tensor.stats for tensor in given)
    node = Node(
        position,
        execution.op_name,
        execution.op_type,
        kind,
        execution.encloses,
        execution.source == "module dump",
        knows_inputs,
        execution.is_module,
        execution.is_gradient,
        bool(execution.unrecorded),
    )
    node.outputs = [_value(tensor, node) for tensor in tensors if tensor.role == "output"]
    node.inputs = [_value(tensor, node) for tensor in given if _is_read(tensor, node)]
    return node


def _value(tensor: Tensor, node: Node) -> Value:
    return Value(tensor, node, tensor.role == "input", (node.position, tensor.role, tensor.index))


def _is_read(tensor: Tensor, node: Node) -> bool:
    if node.kind is Kind.OVERWRITING:
        return tensor.index != 0 and not is_overwritten(tensor, node)
    return node.kind not in (Kind.ALLOCATING, Kind.BLIND, Kind.FILLING)


def is_overwritten(tensor: Tensor, node: Node) -> bool:
    """In a module dump, equal values share an address, so a copy has that of its source."""
    if node.is_of_module_dump or not tensor.address:
        return False
    return any(value.tensor.address == tensor.address for value in node.outputs)


def _link_operators(nodes: list[Node]) -> None:
    """An operator's outputs come from its inputs."""
    for node in nodes:
        for output in node.outputs:
            output.edges += [Edge(value, "operator") for value in node.inputs]
        for value in node.inputs if node.outputs else ():
            value.readers.append((node, "operator"))


def _link_addresses(nodes: list[Node], latest: dict[int, Value]) -> None:
    """An input comes from the latest output at its address, or else from the first input there."""
    for value in (value for value in values_of(nodes) if value.tensor.address):
        source = latest.get(value.tensor.address)
        if not value.is_input or source is None:
            latest[value.tensor.address] = value
            if source and value.node.encloses and _is_inside(source.node, value.node):
                value.edges.append(Edge(source, "address"))  # A module returns a child's result.
            continue
        value.edges.append(Edge(source, "address"))
        # Graphs dump after the operator has run, so an input that it overwrote is taken from its writer.
        if not source.is_input and is_overwritten(value.tensor, value.node):
            value.tensor = source.tensor


def _is_inside(node: Node, module: Node) -> bool:
    return module.position - module.encloses <= node.position < module.position


class _Nesting:
    """The modules of a module dump. Each comes after all that ran in it, so a first pass finds them."""

    def __init__(self, executions: Executions) -> None:
        self._executions = executions
        self._module_of = array("q", [-1]) * len(executions)
        self._last_use: dict[int, int] = {}
        """By address, a position."""
        self._backward_calls: dict[str, Node | None] = {}
        """By name, with the forward call once that has come."""
        self._open_modules: dict[int, Node] = {}
        self._unread: dict[Node, dict[Value, None]] = defaultdict(dict)
        """By module, the results of its children."""
        without_module: list[int] = []
        for position, execution in enumerate(executions):
            while without_module and without_module[-1] >= position - execution.encloses:
                self._module_of[without_module.pop()] = position
            without_module.append(position)
            self._last_use.update((tensor.address, position) for tensor in execution.tensors())
            if ".backward" in execution.op_name:
                self._backward_calls[execution.op_name] = None

    def node(self, execution: Execution, position: int) -> Node:
        if position in self._open_modules:
            return self._open_modules.pop(position)
        inner = node = _node(execution, position)
        while inner.module is None and (at := self._module_of[inner.position]) >= 0:
            if at not in self._open_modules:
                self._open_modules[at] = _node(self._executions[at], at)
            inner.module = self._open_modules[at]
            inner = inner.module
        return node

    def link(self, nodes: list[Node]) -> None:
        for node in nodes:
            self._link_module(node)
            self._link_backward_call(node)

    def _link_module(self, node: Node) -> None:
        """A result that no recorded operator reads before its module ends went into that module's code."""
        for source in (edge.source for value in node.inputs for edge in value.edges):
            if source.node.module in self._unread:
                self._unread[source.node.module].pop(source, None)
        unread = sorted(self._unread.pop(node, ()), key=lambda value: -value.node.position)
        for value in unread if node.outputs else ():
            value.readers.append((node, "nesting"))
            for output in node.outputs:
                output.edges.append(Edge(value, "nesting"))
        if node.module:
            self._unread[node.module].update(dict.fromkeys(node.results))

    def _link_backward_call(self, node: Node) -> None:
        """A backward call uses what its forward call has kept for it."""
        before, forward, after = node.name.rpartition(".forward")
        if forward and (name := f"{before}.backward{after}") in self._backward_calls:
            self._backward_calls[name] = node
        elif call := self._backward_calls.pop(node.name, None):
            for output in node.outputs:
                output.edges += [Edge(value, "nesting") for value in values_of([call])]

    def forget_used_addresses(self, nodes: list[Node], at_address: dict[int, Value]) -> None:
        """Here an address stands for one tensor's values, so their number grows with the step."""
        for address in (value.tensor.address for value in values_of(nodes)):
            if self._last_use[address] <= nodes[-1].position:
                at_address.pop(address, None)
