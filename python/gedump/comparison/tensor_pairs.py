"""Pairs the tensors of one device and step, by operator name or by the operator that was fused."""

from __future__ import annotations

import heapq
import math
import re
import sys
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from typing import Literal, NamedTuple, TypeAlias

from gedump.comparison.operator_pairs import aligned
from gedump.comparison.results import ComparedTensor, Operand, Unmatched, UnmatchedKind
from gedump.comparison.step_pairs import Match
from gedump.formats.cann.slices import whole_tensors
from gedump.formats.names import escape
from gedump.job.steps import Step
from gedump.records.base import Execution, Problem
from gedump.records.dtypes import dtype_named
from gedump.records.tensor import Tensor

# The compiler puts these around the name of an operator that it splits.
_SPLIT_MARKS = re.compile(r"^.*sgt_graph_[0-9]+_|_lxslice[0-9]+$|_npy$")
_KEPT = 5000
"""The tensors of this many executions stay in memory, which saves most runs a second decoding."""
_Key: TypeAlias = tuple[str | None, str]
"""A model, where that tells operators apart, and an operator's name."""
_Slot: TypeAlias = tuple[str, int]
"""A role and an index."""


@dataclass(eq=False, slots=True)
class Placed:
    """An operator's place on one side. Its tensors are fetched when needed, since there may be millions."""

    step: Step
    row: int
    host: str
    op_name: str
    position: int
    key: _Key = (None, "")
    number: int = 0
    """How many times the operator ran before."""
    paired: frozenset[_Slot] = frozenset()
    tensor_count: int = 0
    alias: str = ""
    signature: int = 0
    """A hash of its outputs' shapes."""
    kept: tuple[Execution, list[Tensor]] | None = None

    def fingerprint(self) -> object:
        """The signs of its first values, which rounding rarely changes."""
        tensor = next(iter(self.fetch().tensors), None)
        if tensor is None or not (width := dtype_named(tensor.dtype).bits // 8):
            return None
        if tensor.state != "intact":
            return tensor.stats and f"{tensor.stats.max:.1e}"
        data = tensor.stored_in().read(tensor.offset, min(tensor.size, 16 * width))
        return bytes(byte >> 7 for byte in data[width - 1 :: width])

    def fetch(self) -> Fetched:
        if self.kept:
            return Fetched(self, *self.kept)
        run = self.step[self.row]
        return Fetched(self, run, whole_tensors(run)[0])


class Fetched(NamedTuple):
    execution: Placed
    run: Execution
    tensors: list[Tensor]

    def with_role(self, role: str) -> dict[int, Tensor]:
        return {tensor.index: tensor for tensor in self.tensors if tensor.role == role}

    def operand(self, tensor: Tensor | None) -> Operand:
        name = self.execution.op_name
        if tensor is None:
            return Operand(op_name=name, file=self.run.file.path)
        return Operand(
            op_name=name,
            file=tensor.path,
            dtype=sys.intern(tensor.dtype),
            format=sys.intern(tensor.format),
            shape=list(tensor.shape),
            address=tensor.address if self.run.source == "tensors" else None,
        )

    def unmatched(self, kind: UnmatchedKind, reason: str, tensor: Tensor | None) -> Unmatched:
        own, where = self.execution, self.run.where
        return Unmatched(
            op_name=own.op_name,
            op_type=self.run.op_type or None,
            host=own.host,
            device=where.device,
            step=where.step,
            position=own.position,
            execution=own.number,
            kind=kind,
            reason=reason,
            role=tensor.role if tensor else None,
            index=tensor.index if tensor else None,
        )


class Pair(NamedTuple):
    own: Fetched
    mine: Tensor
    other: Fetched
    golden: Tensor

    @property
    def has_values(self) -> bool:
        return "statistics" not in (self.mine.state, self.golden.state)

    def unmatched(self, kind: UnmatchedKind, reason: str) -> Unmatched:
        found = self.own.unmatched(kind, reason, self.mine)
        found.mine, found.golden = self.own.operand(self.mine), self.other.operand(self.golden)
        return found


@lru_cache(maxsize=1024)
def _with_slot(slots: frozenset[_Slot], role: str, index: int) -> frozenset[_Slot]:
    """Cached, so that executions share their sets."""
    return slots | {(role, index)}


class _Sequence:
    """One side's executions in order, with what can be said of them without their tensors."""

    def __init__(self, steps: list[Step], host: str, problems: list[Problem]) -> None:
        self.executions: list[Placed] = []
        self.roles: set[str] = set()
        self.fused: list[tuple[Placed, Tensor]] = []
        """The outputs that stand for another operator's."""
        self.writers: dict[str, list[tuple[Placed, int]]] = defaultdict(list)
        """By the name of a tensor in the model's graph."""
        self.models = {step.where.model for step in steps}
        for position, (step, row, run) in enumerate(
            heapq.merge(*map(_rows, steps), key=lambda item: item[2].at.micros)
        ):
            tensors, problem = whole_tensors(run)
            if problem:
                problems.append(Problem(run.file.path, problem))
            self.executions.append(
                Placed(step, row, host, run.op_name, position, tensor_count=len(tensors), alias=run.alias)
            )
            shapes = (tensor.model_shape for tensor in tensors if tensor.role == "output")
            self.executions[-1].signature = hash(tuple(shapes))
            for index, name in enumerate(run.output_names):
                self.writers[name].append((self.executions[-1], index))
            if position < _KEPT:
                self.executions[-1].kept = run, tensors
            self.roles.update(tensor.role for tensor in tensors)
            self.fused += [(self.executions[-1], tensor) for tensor in tensors if tensor.original_op]

    def names(self) -> set[str]:
        originals = {tensor.original_op.name for _, tensor in self.fused if tensor.original_op}
        return originals.union(execution.alias or execution.op_name for execution in self.executions)


def _rows(step: Step) -> Iterator[tuple[Step, int, Execution]]:
    return ((step, row, run) for row, run in enumerate(step))


class Pairing:
    """With `any_name`, each side has one operator, and the two pair."""

    def __init__(self, match: Match, problems: list[Problem], *, any_name: bool) -> None:
        self.mine, self.golden = (
            _Sequence(match.mine, match.hosts[0], problems),
            _Sequence(match.golden, match.hosts[1], problems),
        )
        self._any_name = any_name
        self._exact_names = self.mine.names() & self.golden.names()
        self._models = self.mine.models & self.golden.models
        for side in self.mine, self.golden:
            seen: Counter[_Key] = Counter()
            for execution in side.executions:
                execution.key = self._key(execution, execution.alias or execution.op_name)
                execution.number = seen[execution.key]
                seen[execution.key] += 1
        self._by_name = {(item.key, item.number): item for item in self.golden.executions}
        self._twins = {} if any_name else aligned(self.mine.executions, self.golden.executions)
        self.is_ordered = not any(step.is_loose for step in match.mine)
        self._by_original = defaultdict(list)
        for execution, output in self.golden.fused:
            self._by_original[self._source(execution, output)].append((execution, output.index))

    def _key(self, execution: Placed, name: str) -> _Key:
        """Gives both sides' operators the same key. Array files have only the escaped name."""
        model = execution.step.where.model
        return (model if model in self._models else None), (
            name if name in self._exact_names else _SPLIT_MARKS.sub("", escape(name))
        )

    def _source(self, execution: Placed, output: Tensor) -> tuple[_Key, int, int]:
        """The output of the model's own graph that a tensor stands for: operator, execution and index."""
        if original := output.original_op:
            return self._key(execution, original.name), execution.number, original.output_index or 0
        return execution.key, execution.number, output.index

    def pairs_of(self, execution: Placed) -> list[Pair]:
        """The pairs of one of mine: inputs, then outputs."""
        own = execution.fetch()
        same_name = self.golden.executions[0] if self._any_name else self._twins.get(execution)
        twin = same_name.fetch() if same_name else None
        pairs = list(
            filter(None, (self._output_pair(own, item, twin) for item in own.with_role("output").values()))
        )
        # A fused operator may keep the name of one of its parts, but not that part's inputs.
        if (
            twin
            and all(pair.other is twin for pair in pairs)
            and (self._any_name or not _may_be_fused(own, twin))
        ):
            others = twin.with_role("input")
            inputs = own.with_role("input").items()
            pairs[:0] = [
                Pair(own, tensor, twin, others[index]) for index, tensor in inputs if index in others
            ]
        for pair in pairs:
            execution.paired = _with_slot(execution.paired, pair.mine.role, pair.mine.index)
            other = pair.other.execution
            other.paired = _with_slot(other.paired, pair.golden.role, pair.golden.index)
        return pairs

    def _output_pair(self, own: Fetched, output: Tensor, twin: Fetched | None) -> Pair | None:
        names = own.run.output_names
        if output.index < len(names) and self.golden.writers:
            if writers := self.golden.writers.get(names[output.index], [])[own.execution.number :]:
                other = twin if twin and writers[0][0] is twin.execution else writers[0][0].fetch()
                tensor = other.with_role("output").get(writers[0][1])
                return Pair(own, output, other, tensor) if tensor else None
            if twin and twin.run.op_type != own.run.op_type:
                return None
        if not output.original_op and not self._by_original:
            tensor = twin.with_role("output").get(output.index) if twin else None
            return Pair(own, output, twin, tensor) if twin and tensor else None
        source = self._source(own.execution, output)
        candidates = list(self._by_original.get(source, ()))
        if named := self._by_name.get(source[:2]):
            candidates.append((named, source[2]))
        candidates.sort(key=lambda item: (twin is None or item[0] is not twin.execution, item[0].position))
        for execution, index in candidates:
            other = twin if twin and execution is twin.execution else execution.fetch()
            tensor = other.with_role("output").get(index)
            if tensor and self._source(execution, tensor) == source:
                return Pair(own, output, other, tensor)
        # The same kernel has the same outputs, even if only one side says what they stand for.
        if twin and (self._any_name or (own.run.op_type and own.run.op_type == twin.run.op_type)):
            tensor = twin.with_role("output").get(output.index)
            return Pair(own, output, twin, tensor) if tensor else None
        return None

    def pair_at(self, tensor: ComparedTensor) -> Pair:
        pairs = self.pairs_of(self.mine.executions[tensor.position])
        return next(
            pair for pair in pairs if (pair.mine.role, pair.mine.index) == (tensor.role, tensor.index)
        )

    def leftovers(self) -> list[Unmatched]:
        """Call it after `pairs_of` for all of mine."""
        return [*_leftovers(self.mine, self.golden, "mine"), *_leftovers(self.golden, self.mine, "golden")]


def _may_be_fused(own: Fetched, other: Fetched) -> bool:
    """The compiler's own types only add to the model's, as in MatMulV2 and Conv2D."""
    if not any(tensor.original_op for tensor in (*own.tensors, *other.tensors)):
        return False
    shorter, longer = sorted((own.run.op_type, other.run.op_type), key=len)
    return not longer.startswith(shorter) or len(own.with_role("input")) != len(other.with_role("input"))


def _leftovers(
    sequence: _Sequence, others: _Sequence, side: Literal["mine", "golden"]
) -> Iterator[Unmatched]:
    keys = {other.key for other in others.executions}
    for execution in sequence.executions:
        if 0 < execution.tensor_count == len(execution.paired):
            continue
        own, reason = execution.fetch(), f"only in {side}"
        spare: list[Tensor | None] = [None]
        if execution.paired:
            # A side that was dumped without inputs, or without outputs, lacks them for every operator.
            spare = [
                tensor
                for tensor in own.tensors
                if (tensor.role, tensor.index) not in execution.paired
                and tensor.role in others.roles
                and tensor.size
            ]
        elif execution.key in keys:
            reason = (
                f"execution {execution.number} is {reason}" if execution.number else "no tensor in common"
            )
        for tensor in spare:
            found = own.unmatched("only_mine" if side == "mine" else "only_golden", reason, tensor)
            setattr(found, side, own.operand(tensor))
            yield found


def why_not_comparable(pair: Pair) -> Unmatched | None:
    """As far as the headers show."""
    for side, tensor in (("mine", pair.mine), ("golden", pair.golden)):
        if tensor.state != "statistics" and (absence := tensor.absence()):
            return pair.unmatched("no_data", f"in {side}, {absence}")
    if not pair.has_values and len({math.prod(item.model_shape) for item in (pair.mine, pair.golden)}) > 1:
        if pair.mine.format == pair.golden.format:
            return pair.unmatched("shape", f"shape {list(pair.mine.shape)} against {list(pair.golden.shape)}")
        return pair.unmatched("no_data", "the statistics of one side may cover padding")
    dtypes = dtype_named(pair.mine.dtype), dtype_named(pair.golden.dtype)
    if unknown := next((dtype for dtype in dtypes if not dtype.bits), None):
        return pair.unmatched("dtype", f"the encoding of {unknown.name} is not known")
    if len({(dtype.is_float, dtype.is_complex) for dtype in dtypes}) > 1:
        return pair.unmatched("dtype", f"{dtypes[0].name} against {dtypes[1].name}")
    return None
