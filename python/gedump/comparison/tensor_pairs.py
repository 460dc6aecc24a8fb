"""Pairs the tensors of one device and step, by operator name or by the operator that was fused."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from functools import cached_property, lru_cache
from typing import Literal

from gedump.comparison.call_pairs import Ranks, group_of, pairs_of_calls
from gedump.comparison.loss_scale import LossScale
from gedump.comparison.operator_pairs import Fetched, Key, Placed, Slot, aligned
from gedump.comparison.pair import Pair
from gedump.comparison.step_pairs import Match
from gedump.comparison.tensors import ComparedTensor, Skipped
from gedump.formats.cann.slices import whole_tensors
from gedump.formats.names import escape
from gedump.job.shards import Shards
from gedump.job.steps import Step, in_order
from gedump.records.base import Execution
from gedump.records.facts import Fact
from gedump.records.splits import Group
from gedump.records.tensor import Tensor

# The compiler puts these around the name of an operator that it splits.
_SPLIT_MARKS = re.compile(r"^.*sgt_graph_[0-9]+_|_lxslice[0-9]+$|_npy$")
_KEPT = 5000
"""The tensors of this many executions stay in memory, which saves most runs a second decoding."""


@lru_cache(maxsize=1024)
def _with_slot(slots: frozenset[Slot], role: str, index: int) -> frozenset[Slot]:
    """Cached, so that executions share their sets."""
    return slots | {(role, index)}


@lru_cache(maxsize=1024)
def _counts(roles: tuple[str, ...]) -> Counter[str]:
    """Cached, so that executions share them."""
    return Counter(roles)


class _Sequence:
    """One side's executions in order, with what can be said of them without their tensors."""

    def __init__(self, steps: list[Step], host: str, problems: list[Fact]) -> None:
        self.executions: list[Placed] = []
        self.roles: set[str] = set()
        self.fused: list[tuple[Placed, Tensor]] = []
        """The outputs that stand for another operator's."""
        self.writers: dict[str, list[tuple[Placed, int]]] = defaultdict(list)
        """By the name of a tensor in the model's graph."""
        self.group: Group | None = None
        self.has_float16 = False
        self.models = {step.where.model for step in steps}
        for position, (step, row, record) in enumerate(in_order(steps)):
            tensors, problem = whole_tensors(record)
            if problem:
                problems.append(Fact("files.message", file=record.file.path, message=problem))
            placed = Placed(step, row, host, record.op_name, position)
            placed.alias, placed.is_gradient = record.alias, record.is_gradient
            placed.counts = _counts(tuple(tensor.role for tensor in tensors))
            self.executions.append(placed)
            shapes = (tensor.model_shape for tensor in tensors if tensor.role == "output")
            placed.signature = hash(tuple(shapes))
            for index, name in enumerate(record.output_names):
                self.writers[name].append((placed, index))
            if position < _KEPT:
                placed.kept = record, tensors
            self.group = self.group or group_of(tensors)
            self.has_float16 |= any(tensor.dtype == "FLOAT16" for tensor in tensors)
            self.roles.update(tensor.role for tensor in tensors)
            self.fused += [(placed, tensor) for tensor in tensors if tensor.original_op]

    def __len__(self) -> int:
        return len(self.executions)

    def __getitem__(self, position: int) -> Execution:
        return self.executions[position].fetch().record

    def __iter__(self) -> Iterator[Execution]:
        return (execution.fetch().record for execution in self.executions)

    def names(self) -> set[str]:
        originals = {tensor.original_op.name for _, tensor in self.fused if tensor.original_op}
        return originals.union(execution.alias or execution.op_name for execution in self.executions)


class Pairing:
    """With `any_name`, each side has one operator, and the two pair."""

    def __init__(
        self, match: Match, shards: Sequence[Shards], problems: list[Fact], *, any_name: bool
    ) -> None:
        self.mine = _Sequence(match.mine, match.hosts[0], problems)
        self.golden = _Sequence(match.golden, match.hosts[1], problems)
        self._ranks = Ranks(shards[0], self.mine.group), Ranks(shards[1], self.golden.group)
        self._any_name, self.loss_scale = any_name, LossScale()
        self._exact_names = self.mine.names() & self.golden.names()
        self._models = self.mine.models & self.golden.models
        for side in self.mine, self.golden:
            seen: Counter[Key] = Counter()
            for execution in side.executions:
                execution.key = self._key(execution, execution.alias or execution.op_name)
                execution.number = seen[execution.key]
                seen[execution.key] += 1
        self._twins = {} if any_name else aligned(self.mine.executions, self.golden.executions)
        self.is_ordered = not any(step.is_loose for step in match.mine)
        self._by_original = defaultdict(list)
        for execution, output in self.golden.fused:
            self._by_original[self._source(execution, output)].append((execution, output.index))

    @cached_property
    def _by_name(self) -> dict[tuple[Key, int], Placed]:
        return {(item.key, item.number): item for item in self.golden.executions}

    def _key(self, execution: Placed, name: str) -> Key:
        """Gives both sides' operators the same key. Array files have only the escaped name."""
        model = execution.step.where.model
        return (model if model in self._models else None), (
            name if name in self._exact_names else _SPLIT_MARKS.sub("", escape(name))
        )

    def _source(self, execution: Placed, output: Tensor) -> tuple[Key, int, int]:
        """The output of the model's own graph that a tensor stands for: operator, execution and index."""
        if original := output.original_op:
            return self._key(execution, original.name), execution.number, original.output_index or 0
        return execution.key, execution.number, output.index

    def pairs_of(self, execution: Placed) -> list[Pair]:
        """The pairs of one of mine: inputs, then outputs."""
        own = execution.fetch()
        same_name = self.golden.executions[0] if self._any_name else self._twins.get(execution)
        twin = same_name.fetch() if same_name else None
        if twin and own.record.source == twin.record.source == "module dump":
            pairs = pairs_of_calls(own, twin, self._ranks)
            if execution.is_gradient and (self.mine.has_float16 or self.golden.has_float16):
                pairs = list(map(self.loss_scale.removed_from, pairs))
        else:
            pairs = self._pairs_in_a_graph(own, twin)
        for pair in pairs:
            execution.paired = _with_slot(execution.paired, pair.mine.role, pair.mine.index)
            other = pair.other.execution
            other.paired = _with_slot(other.paired, pair.golden.role, pair.golden.index)
        return pairs

    def _pairs_in_a_graph(self, own: Fetched, twin: Fetched | None) -> list[Pair]:
        outputs = (self._output_pair(own, item, twin) for item in own.with_role("output").values())
        pairs = list(filter(None, outputs))
        # A fused operator may keep the name of one of its parts, but not that part's inputs.
        if not twin or any(pair.other is not twin for pair in pairs) or _may_be_fused(own, twin):
            return pairs
        inputs, others = own.with_role("input"), twin.with_role("input")
        return [Pair(own, inputs[index], twin, others[index]) for index in inputs if index in others] + pairs

    def _output_pair(self, own: Fetched, output: Tensor, twin: Fetched | None) -> Pair | None:
        names = own.record.output_names
        if output.index < len(names) and self.golden.writers:
            if writers := self.golden.writers.get(names[output.index], [])[own.execution.number :]:
                return _pair(own, output, _fetched(writers[0][0], twin), writers[0][1])
            if twin and twin.record.op_type != own.record.op_type:
                return None
        if not output.original_op and not self._by_original:
            return _pair(own, output, twin, output.index)
        # The same kernel has the same outputs, even if only one side says what they stand for.
        is_same_kernel = twin and (self._any_name or "" != own.record.op_type == twin.record.op_type)
        return self._by_source(own, output, twin) or _pair(
            own, output, twin if is_same_kernel else None, output.index
        )

    def _by_source(self, own: Fetched, output: Tensor, twin: Fetched | None) -> Pair | None:
        """With the tensor that stands for the same output of the model's own graph."""
        source = self._source(own.execution, output)
        candidates = list(self._by_original.get(source, ()))
        if named := self._by_name.get(source[:2]):
            candidates.append((named, source[2]))
        candidates.sort(key=lambda item: (twin is None or item[0] is not twin.execution, item[0].position))
        for execution, index in candidates:
            pair = _pair(own, output, _fetched(execution, twin), index)
            if pair and self._source(execution, pair.golden) == source:
                return pair
        return None

    def pair_at(self, tensor: ComparedTensor) -> Pair:
        pairs = self.pairs_of(self.mine.executions[tensor.position])
        return {pair.place: pair for pair in pairs}[tensor.place]

    def leftovers(self) -> list[Skipped]:
        """Call it after `pairs_of` for all of mine."""
        return [*_leftovers(self.mine, self.golden, "mine"), *_leftovers(self.golden, self.mine, "golden")]


def _fetched(execution: Placed, twin: Fetched | None) -> Fetched:
    return twin if twin and execution is twin.execution else execution.fetch()


def _pair(own: Fetched, output: Tensor, other: Fetched | None, index: int) -> Pair | None:
    tensor = other.with_role("output").get(index) if other else None
    return Pair(own, output, other, tensor) if other and tensor else None


def _may_be_fused(own: Fetched, other: Fetched) -> bool:
    """The compiler's own types only add to the model's, as in MatMulV2 and Conv2D."""
    if not any(tensor.original_op for tensor in (*own.tensors, *other.tensors)):
        return False
    shorter, longer = sorted((own.record.op_type, other.record.op_type), key=len)
    return not longer.startswith(shorter) or len(own.with_role("input")) != len(other.with_role("input"))


def _leftovers(sequence: _Sequence, others: _Sequence, side: Literal["mine", "golden"]) -> Iterator[Skipped]:
    keys = {other.key for other in others.executions}
    for execution in sequence.executions:
        if 0 < sum(execution.counts.values()) == len(execution.paired):
            continue
        own, reason = execution.fetch(), Fact("compare.only_in", side=side, execution=None)
        spare: list[Tensor | None] = [None]
        if execution.paired:
            # A side that was dumped without inputs, or without outputs, lacks them for every operator.
            spare = [
                tensor
                for tensor in own.tensors
                if (tensor.role, tensor.index) not in execution.paired
                and tensor.role in others.roles
                and tensor.size
                and not tensor.is_unwritten
            ]
        elif execution.key in keys and execution.number:
            reason = Fact("compare.only_in", side=side, execution=execution.number)
        elif execution.key in keys:
            reason = Fact("compare.no_common_tensor")
        for tensor in spare:
            found = own.unmatched("only_mine" if side == "mine" else "only_golden", tensor)
            setattr(found, side, own.operand(tensor))
            yield Skipped(found, reason)
