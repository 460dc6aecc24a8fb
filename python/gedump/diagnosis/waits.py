"""Who waits for whom. Every kind of evidence adds to this graph, and it knows none of them.

A culprit failed by itself, or is waited for and waits for nobody. All who wait are victims, however
many others wait for them in turn. With groups {0, 1} and {1, 2}, and rank 2 late:

    rank 0 waits for rank 1 --> rank 1 waits for rank 2 --> rank 2 is the culprit

A wait has a set of waiters and a set of awaited, so a group of n ranks costs n and not n squared.
"""

from __future__ import annotations

from collections import Counter, defaultdict, deque
from collections.abc import Collection, Hashable, Iterable, Iterator, Mapping
from typing import Generic, TypeVar

import msgspec

from gedump.records.facts import Fact

Node = TypeVar("Node", bound=Hashable)


class Wait(msgspec.Struct, Generic[Node], eq=False):
    waiters: list[Node]
    awaited: list[Node]
    """Empty if the evidence shows the wait, and not for whom."""
    place: Fact | None = None
    """What they wait in."""


class Blame(msgspec.Struct, Generic[Node]):
    culprits: list[Node] = []
    suspects: list[Node] = []
    """They are waited for, but may be waiting themselves."""
    cycles: list[list[Node]] = []
    """Each waits only for itself."""


class WaitGraph(Generic[Node]):
    def __init__(self) -> None:
        self.waits: list[Wait[Node]] = []
        self._waits_of: dict[Node, list[Wait[Node]]] = defaultdict(list)
        self._waits_for: dict[Node, list[Wait[Node]]] = defaultdict(list)
        self._faulted: dict[Node, None] = {}

    def add_wait(
        self, waiters: Iterable[Node], awaited: Iterable[Node], place: Fact | None = None
    ) -> Wait[Node]:
        wait = Wait(list(waiters), list(awaited), place)
        self.waits.append(wait)
        for node in wait.waiters:
            self._waits_of[node].append(wait)
        for node in wait.awaited:
            self._waits_for[node].append(wait)
        return wait

    def add_fault(self, node: Node) -> None:
        """It failed or froze by itself, so whatever it waits for does not matter."""
        self._faulted[node] = None

    def is_waiting(self, node: Node) -> bool:
        return node in self._waits_of and node not in self._faulted

    def blame(self) -> Blame[Node]:
        ends = [node for node in self._waits_for if node not in self._waits_of and node not in self._faulted]
        culprits = [*self._faulted, *ends]
        unexplained = [
            node
            for node in self._waits_for
            if self.is_waiting(node) and not any(wait.awaited for wait in self._waits_of[node])
        ]
        return Blame(culprits, unexplained, self._closed_cycles())

    def chain_to(self, nodes: Iterable[Node]) -> list[Wait[Node]]:
        """The waits that lead to them, the nearest first."""
        chain: dict[Wait[Node], None] = {}
        queue = deque(nodes)
        seen = set(queue)
        while queue:
            for wait in self._waits_for.get(queue.popleft(), ()):
                if wait not in chain:
                    chain[wait] = None
                    queue.extend(node for node in wait.waiters if node not in seen)
                    seen.update(wait.waiters)
        return list(chain)

    def _successors(self, item: Node | Wait[Node]) -> Iterator[Node | Wait[Node]]:
        if isinstance(item, Wait):
            return iter(item.awaited)
        return iter(self._waits_of[item] if self.is_waiting(item) else ())

    def _predecessors(self, item: Node | Wait[Node]) -> Iterable[Node | Wait[Node]]:
        if isinstance(item, Wait):
            return filter(self.is_waiting, item.waiters)
        return self._waits_for.get(item, [])

    def _closed_cycles(self) -> list[list[Node]]:
        """The strongly connected parts that nothing leads out of, by Kosaraju's two passes."""
        cycles = []
        assigned: set[Node | Wait[Node]] = set()
        for start in reversed(self._in_finishing_order()):
            if start in assigned:
                continue
            part = [start]
            assigned.add(start)
            for item in part:
                new = [other for other in self._predecessors(item) if other not in assigned]
                assigned.update(new)
                part += new
            inside = set(part)
            leaving = (other for item in part for other in self._successors(item) if other not in inside)
            if len(part) > 1 and all(isinstance(other, Wait) and not other.awaited for other in leaving):
                cycles.append([item for item in part if not isinstance(item, Wait)])
        return cycles

    def _in_finishing_order(self) -> list[Node | Wait[Node]]:
        finished: list[Node | Wait[Node]] = []
        seen: set[Node | Wait[Node]] = set()
        stack: list[tuple[Node | Wait[Node] | None, Iterator[Node | Wait[Node]]]] = [
            (None, iter([*self._waits_of, *self.waits]))
        ]
        while stack:
            item, successors = stack[-1]
            following = next((other for other in successors if other not in seen), None)
            if following is not None:
                seen.add(following)
                stack.append((following, self._successors(following)))
            else:
                stack.pop()
                finished += [] if item is None else [item]
        return finished


def minority(choices: Mapping[Node, Hashable]) -> list[Node]:
    """Those who did not make the most usual choice. In a tie nobody is wrong."""
    (usual, votes), *others = Counter(choices.values()).most_common(2)
    if others and others[0][1] == votes:
        return []
    return [node for node, choice in choices.items() if choice != usual]


def may_be_unread(absent: Collection[int | None], unread: Collection[int | None]) -> bool:
    """An absent rank is no culprit if its file may be one that could not be read.

    `unread` has the ranks of such files, and `None` for one whose rank is not known.
    """
    return None in unread or not set(absent).isdisjoint(unread)


def enough_files(present: int, size: int) -> bool:
    """If most ranks left no file, their files were more likely not copied."""
    return 2 * present >= size
