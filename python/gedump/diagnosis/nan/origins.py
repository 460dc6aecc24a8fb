"""Follows bad values through one step, from where they begin to where they end.

An operator whose output is bad inherits from a bad input, or else is an *origin*. An operator that
reads bad values and gives a clean result *absorbs* them, and its kind decides whether harm was done.

    cube  Pow      Inf    origin 1
    tanh  Tanh     clean  absorbs it. The true value would give 1 too, so origin 1 is benign.
    proj  MatMul   NaN    origin 2, since nothing that it reads is bad
    head  MatMul   NaN    inherits, and is the last operator. Origin 2 reaches the end, and is the verdict.

Without inputs in the dump, the order stands in for the graph. A clean operator that could not have
absorbed the values is then on another branch, and after a few of those the values have died out.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from enum import IntEnum
from typing import NamedTuple

from gedump.diagnosis.nan.dataflow import Node, Value, nodes_of
from gedump.diagnosis.nan.masks import Masks
from gedump.job.steps import Step
from gedump.records.base import Execution
from gedump.records.dtypes import dtype_named
from gedump.records.tensor import FLOAT16_MAX, Tensor
from gedump.values.operators import Kind

_MAX_LIVE = 8
_PRODUCTS_ON_OTHER_BRANCHES = 4
"""As many as attention has between its first projection and the scores."""
_STRETCH = {Kind.PRODUCT: 1.0, Kind.UNKNOWN: 2.0}
_STRETCH_OF_OTHERS = 1 / 32
_REJOINS_WITHIN = 3
"""As in x * tanh(x) or x * rsqrt(mean), the values meet what absorbed them within this many operators."""
_ON_SINGLE_VALUES = (
    Kind.MOVING,
    Kind.PICKING,
    Kind.MASKING,
    Kind.ELEMENTWISE,
    Kind.OVERWRITING,
    Kind.DIVIDING,
)
_ABSORB_INFINITY = (Kind.SATURATING, Kind.CLAMPING, Kind.SOFTMAX, Kind.MASKING, Kind.DIVIDING)


class Taint(IntEnum):
    """What is wrong with a tensor, worst first."""

    NAN = 0
    POS_INF = 1
    SATURATED = 2
    NEG_INF = 3


class _Bad(NamedTuple):
    taint: Taint
    tensor: Tensor
    is_mask: bool


@dataclass(eq=False)
class Origin:
    taint: Taint
    tensor: Tensor
    """An input if the values came from outside the dumped operators."""
    is_mask: bool
    position: int
    kind: Kind
    inputs_known: bool
    holder: _Bad
    """The latest tensor that holds them."""
    last_position: int
    is_in_module_dump: bool = False
    in_place: bool = False
    """Whether the operator wrote its result over the tensor."""
    is_weight: bool = False
    mask: Origin | None = None
    """The mask that came just before."""
    other_suspect: Origin | None = None
    """An earlier origin that is only presumed gone, and may be the real cause."""
    spread: int = 0
    by_order: bool = False
    """Whether any link to a receiver rests on the order alone."""
    is_unmixed: bool = True
    """Whether they have passed only through operators on single values."""
    absorbed_at: int | None = None
    absorbed_by_order: bool = False
    is_harmless: bool = False
    """Whether absorbing them gave the result that the true values would have given."""
    escalated_at: int | None = None
    """Where this -Inf became NaN or +Inf."""
    may_be_unwritten: bool = False
    """Whether it may be memory that was never written: nothing made it, and nothing has computed with it."""
    reaches_the_end: bool = False
    stretch: float = 0
    """How much clean work has followed the holder."""

    @property
    def is_benign(self) -> bool:
        return self.absorbed_at is not None and self.is_harmless

    def explains(self, bad: _Bad) -> bool:
        if self.is_mask or self.kind is Kind.ALLOCATING:
            # These are meant to be there, so whoever makes more of them is at fault.
            return bad.is_mask if self.is_mask else True
        if self.holder.taint is Taint.SATURATED:
            # Unrecorded code can take saturated values through Inf to NaN.
            return not bad.is_mask and (bad.taint is not Taint.NAN or self.is_in_module_dump)
        return not bad.is_mask or self.holder.taint is Taint.NEG_INF


def find_origins(step: Step) -> list[Origin]:
    if step.is_clean:
        return []
    if step.is_loose:
        return [origin for position, run in enumerate(step) for origin in _trace([run], position)]
    return _trace(step, 0)


def _trace(runs: Iterable[Execution], first_position: int) -> list[Origin]:
    tracer, last = _Tracer(), 0
    for node in nodes_of(runs, first_position):
        tracer.visit(node)
        last = node.position if node.has_floats else last
    for origin in tracer.origins:
        stays = origin.last_position >= last or bool(origin.holder.tensor.parameter)
        origin.reaches_the_end = origin.absorbed_at is None and stays
    return [item for item in tracer.origins if item.kind is not Kind.ALLOCATING and not item.may_be_unwritten]


def _taint_of(tensor: Tensor, kind: Kind, is_mask: bool) -> Taint | None:
    if not (stats := tensor.stats):
        return None
    if stats.nan or stats.pos_inf:
        return Taint.NAN if stats.nan else Taint.POS_INF
    # A constant at the limit is a bound, as in a clip.
    is_scalar = stats.count == 1 and (tensor.role == "input" or kind not in (Kind.PRODUCT, Kind.REDUCING))
    is_bound = is_scalar or kind is Kind.FILLING
    if tensor.dtype == "FLOAT16" and not is_bound and (stats.at_highest or (stats.at_lowest and not is_mask)):
        return Taint.SATURATED
    return Taint.NEG_INF if stats.neg_inf else None


def _is_near_the_limit(node: Node) -> bool:
    peaks = (max(abs(item.stats.min), abs(item.stats.max)) for item in node.results if item.stats)
    return any(peak > 0.9 * FLOAT16_MAX for peak in peaks)


def _is_made_anew(bad: _Bad, node: Node, origin: Origin) -> bool:
    """Whether an operator with unknown inputs made its bad values itself, although `origin` came before."""
    if node.kind is Kind.DIVIDING and bad.taint is Taint.NEG_INF:
        # As with log(0) on another branch. Values that it only passed on would keep their number.
        return _footprint(bad.tensor) != _footprint(origin.holder.tensor)
    # Saturation that follows an infinity is a clamp, unless a product made it.
    return node.kind is Kind.PRODUCT and bad.taint is Taint.SATURATED and origin.taint is not bad.taint


def _is_harmless(origin: Origin, node: Node) -> bool:
    """Whether `node` gives the result that it would give for the true values."""
    taint = origin.holder.taint
    if origin.is_mask or taint is Taint.NAN:
        return origin.is_mask
    is_exact = taint is Taint.NEG_INF and origin.kind is not Kind.PRODUCT
    if node.kind is Kind.CLAMPING:
        return origin.is_unmixed and not _is_near_the_limit(node)
    if node.kind in (Kind.SATURATING, Kind.MASKING):
        return origin.is_unmixed
    # Where an operator is not known, -Inf that vanishes is taken for a mask that statistics cannot show.
    return is_exact and origin.is_unmixed and node.kind not in (Kind.NORMALIZING, Kind.PRODUCT)


def _footprint(tensor: Tensor) -> tuple[int, int]:
    """The values in all and the non-finite ones, which an operator on single values keeps."""
    return (tensor.stats.count, tensor.stats.non_finite) if tensor.stats else (0, 0)


def _is_back(gone: Origin, bad: _Bad) -> bool:
    """Whether values that were presumed gone only waited, as an encoder's result does for the decoder."""
    if gone.holder.taint is Taint.NAN and not gone.is_unmixed:
        size, spoiled = _footprint(gone.holder.tensor)
        # Two tensors that are all NaN look alike whatever their causes.
        return 1 < spoiled < size and _footprint(bad.tensor) == (size, spoiled)
    return gone.taint is Taint.NEG_INF and _footprint(gone.tensor) == _footprint(bad.tensor)


def _backward_name(run: Execution) -> str:
    before, forward, after = run.op_name.rpartition(".forward")
    return f"{before}.backward{after}" if forward else ""


class _Tracer:
    def __init__(self) -> None:
        self.origins: list[Origin] = []
        self.masks = Masks()
        self.mask_values: set[Value] = set()
        self.live: dict[Origin, None] = {}
        """The latest origins that nothing has absorbed, the most recently seen last."""
        self.first_at: dict[int, Origin] = {}
        """By address, the first origin whose NaN it held."""
        self.latest_at: dict[int, Origin] = {}
        """By address in a module dump, the origin of what it holds."""
        self.saved: dict[str, Origin] = {}
        """By the name of a backward call, the origin of what its forward call kept for it."""
        self.just_ended: Origin | None = None
        self.presumed_gone: Origin | None = None
        """The latest one that is no mask and that only the order has ended."""

    def visit(self, node: Node) -> None:
        self.node = node
        masks_read = [
            tensor
            for tensor, value in node.inputs
            if value in self.mask_values or self.masks.is_mask(tensor, node, [])
        ]
        sources = [self._read(tensor, value, tensor in masks_read) for tensor, value in node.inputs]
        read = [origin for origin in sources if origin]
        # In msprobe's dumps all NaN tensors look alike, so two in one call may have two origins.
        addresses = [tensor.address for tensor, _ in node.inputs if tensor.state == "statistics"]
        read += [
            self.first_at[at] for at in addresses if at and at in self.first_at and addresses.count(at) > 1
        ]
        carried = [] if node.outputs else read
        for value in node.outputs:
            is_mask = self.masks.is_mask(value.tensor, node, masks_read)
            if is_mask:
                self.mask_values.add(value)
            if (taint := _taint_of(value.tensor, node.kind, is_mask)) is not None:
                bad = _Bad(taint, value.tensor, is_mask and taint is Taint.NEG_INF)
                carried.append(self._hold(self._source(bad, read + carried), bad, value))
        if node.kind in (Kind.BLIND, Kind.FILLING, Kind.ALLOCATING) or not any(
            item.stats for item in node.results
        ):
            return
        if node.knows_inputs and node.outputs:
            self._absorb_read([origin for origin in read if origin not in carried], is_clean=not carried)
        elif not carried:
            self._absorb_by_order()
        if node.run.encloses and node.outputs and not carried:
            self._absorb_inside()
        # A mask's reader may not have been dumped.
        for origin in [item for item in self.live if item.is_mask and item.last_position < node.position]:
            self._end(origin, by_order=True)

    def _read(self, tensor: Tensor, value: Value, is_mask: bool) -> Origin | None:
        """The origin of what an input holds."""
        known = value.flow if isinstance(value.flow, Origin) else None
        taint = _taint_of(tensor, self.node.kind, is_mask)
        if taint is None:
            # A constant in its place means that the memory was used again.
            return known if known and value.tensor.is_clean and value.is_computed else None
        bad = _Bad(taint, tensor, is_mask and taint is Taint.NEG_INF)
        is_weight = self._is_weight(tensor, value)
        origin = known if known and known.explains(bad) else None if is_weight else self._by_order(bad)
        if origin is None:
            origin = self._begin(bad)
            origin.is_weight = is_weight
            node = self.node
            is_used = not node.outputs and node.kind in (Kind.PRODUCT, Kind.NORMALIZING, Kind.ELEMENTWISE)
            origin.may_be_unwritten = origin.is_in_module_dump and not (is_weight or is_used)
            origin.in_place = any(0 != item.tensor.address == tensor.address for item in self.node.outputs)
        return self._hold(origin, bad, value)

    def _is_weight(self, tensor: Tensor, value: Value) -> bool:
        node = self.node
        has_weights = node.kind in (Kind.PRODUCT, Kind.NORMALIZING) and tensor.index > 0
        return bool(tensor.parameter) or (has_weights and not value.is_computed and not self._faults())

    def _faults(self) -> list[Origin]:
        return [origin for origin in self.live if not origin.is_mask]

    def _source(self, bad: _Bad, read: list[Origin]) -> Origin:
        """The origin of what an output holds."""
        node = self.node
        if node.kind is Kind.ALLOCATING:
            return self._begin(bad)
        passes_garbage = node.kind in (Kind.MOVING, Kind.PICKING, Kind.OVERWRITING)
        fitting = [
            item
            for item in read
            if item.explains(bad) and (passes_garbage or item.kind is not Kind.ALLOCATING)
        ]
        if fitting:
            return min(
                fitting,
                key=lambda origin: (origin.is_mask, origin.holder.taint is not Taint.NAN, origin.position),
            )
        if (origin := self.saved.get(node.run.op_name)) and origin.explains(bad):
            return origin
        # A module may return a child's result, even one that another child read and gave nothing bad for.
        origin = self.latest_at.get(bad.tensor.address)
        if origin and origin not in self.live and self._is_inside(origin.last_position):
            return origin
        # A module ends after the operators in it, and inherits from them.
        if (not node.knows_inputs or node.run.encloses) and (origin := self._by_order(bad)):
            return self._claim_gap(origin, bad)
        origin = self._begin(bad)
        if not bad.is_mask:
            origin.mask = next(
                (item for item in (read if node.knows_inputs else self.live) if item.is_mask), None
            )
            origin.other_suspect = None if node.knows_inputs else self.presumed_gone
        return origin

    def _is_inside(self, position: int) -> bool:
        """Whether the operator at `position` ran in the module that is visited."""
        return self.node.position - self.node.run.encloses <= position < self.node.position

    def _claim_gap(self, origin: Origin, bad: _Bad) -> Origin:
        """Values that appear between a module's children were made by its own code."""
        node = self.node
        is_inside = self._is_inside(origin.position)
        if is_inside and origin.tensor.role == "input" and not origin.is_weight and node.knows_inputs:
            origin.position, origin.tensor, origin.inputs_known = node.position, bad.tensor, True
        return origin

    def _by_order(self, bad: _Bad) -> Origin | None:
        node = self.node
        candidates = [
            item
            for item in reversed(self.live)
            if item.kind is not Kind.ALLOCATING or node.kind is Kind.MOVING
        ]
        if node.run.encloses and bad.tensor.role == "output":
            candidates = [
                item for item in candidates if item.last_position >= node.position - node.run.encloses
            ]
        ended, gone = self.just_ended, self.presumed_gone
        if (
            ended
            and node.kind in (Kind.ELEMENTWISE, Kind.MOVING)
            and node.position - (ended.absorbed_at or 0) <= _REJOINS_WITHIN
        ):
            candidates.append(ended)
        if gone and _is_back(gone, bad):
            candidates.append(gone)
        fitting = (item for item in candidates if item.explains(bad) and not _is_made_anew(bad, node, item))
        # A NaN of an earlier operator does not turn back into an infinity.
        is_nan = bad.taint is Taint.NAN
        origin = next(
            (
                item
                for item in fitting
                if is_nan or item.holder.taint is not Taint.NAN or item.last_position == node.position
            ),
            None,
        )
        if origin and origin.position != node.position:
            origin.by_order |= not node.run.encloses
        return origin

    def _begin(self, bad: _Bad) -> Origin:
        node = self.node
        origin = Origin(*bad, node.position, node.kind, node.knows_inputs, bad, node.position)
        origin.is_in_module_dump = node.run.source == "module dump"
        self.origins.append(origin)
        return origin

    def _hold(self, origin: Origin, bad: _Bad, value: Value) -> Origin:
        """Notes that a tensor holds values that began at `origin`."""
        node, value.flow = self.node, origin
        if bad.taint is Taint.NAN and bad.tensor.state == "statistics" and not origin.may_be_unwritten:
            self.first_at.setdefault(bad.tensor.address, origin)
        if origin.is_in_module_dump and not (origin.is_mask or origin.may_be_unwritten):
            self.saved.setdefault(_backward_name(node.run), origin)
            self.latest_at[bad.tensor.address] = origin
        if bad.tensor.role == "input" and node.outputs and origin.position != node.position:
            return origin
        if bad.tensor.role == "output" and node.kind not in (Kind.MOVING, Kind.PICKING, Kind.OVERWRITING):
            origin.may_be_unwritten = False
        if origin.last_position != node.position:
            origin.spread += 1
            origin.is_unmixed &= node.kind in (*_ON_SINGLE_VALUES, Kind.UNKNOWN)
        if (
            origin.holder.taint is Taint.NEG_INF
            and bad.taint < Taint.SATURATED
            and origin.escalated_at is None
        ):
            origin.escalated_at, origin.is_unmixed = node.position, False
        origin.holder, origin.last_position, origin.stretch, origin.absorbed_at = bad, node.position, 0, None
        if origin is self.presumed_gone:
            self.presumed_gone = None
        self.live.pop(origin, None)
        self.live[origin] = None
        if len(self.live) > _MAX_LIVE:
            del self.live[next(iter(self.live))]
        return origin

    def _end(self, origin: Origin, *, by_order: bool) -> None:
        origin.absorbed_at, origin.absorbed_by_order = self.node.position, by_order
        origin.is_harmless = _is_harmless(origin, self.node)
        self.live.pop(origin, None)

    def _absorb_read(self, read: list[Origin], *, is_clean: bool) -> None:
        node = self.node
        for origin in dict.fromkeys(read):
            if origin.is_mask or (is_clean and (origin.absorbed_at is None or not node.run.encloses)):
                self._end(origin, by_order=False)
            if is_clean and node.kind is Kind.ELEMENTWISE and not origin.is_mask:
                # Saturated or wider than the dump shows, the values are still on their way.
                for value in node.outputs:
                    value.flow = origin

    def _absorb_inside(self) -> None:
        """A module's clean result ends the values that went into its own code."""
        for origin in [item for item in self.live if self._is_inside(item.last_position)]:
            if not origin.holder.tensor.parameter:
                self._end(origin, by_order=True)

    def _absorb_by_order(self) -> None:
        node = self.node
        # A weight keeps its values, whatever runs next.
        for origin in [item for item in self.live if not item.holder.tensor.parameter]:
            origin.stretch += _STRETCH.get(node.kind, _STRETCH_OF_OTHERS) * node.has_floats
            origin.is_unmixed &= node.kind not in (Kind.NORMALIZING, Kind.REDUCING)
            if (
                origin.holder.taint is Taint.SATURATED
                and node.kind is Kind.ELEMENTWISE
                and _is_near_the_limit(node)
            ):
                # A residual sum has moved them just off the limit.
                origin.stretch = 0
            elif self._may_absorb(origin):
                self._end(origin, by_order=True)
                self.just_ended = (
                    self.just_ended if origin.is_mask or origin.kind is Kind.ALLOCATING else origin
                )
                is_certain = origin.is_mask or node.kind is not Kind.UNKNOWN
                self.presumed_gone = self.presumed_gone if is_certain else origin
            elif origin.stretch >= _PRODUCTS_ON_OTHER_BRANCHES + origin.spread:
                self._end(origin, by_order=True)
                origin.is_harmless, self.presumed_gone = False, origin

    def _may_absorb(self, origin: Origin) -> bool:
        node, holder = self.node, origin.holder
        if origin.is_mask or origin.kind is Kind.ALLOCATING:
            return True
        results = [item for item in node.results if _footprint(item)[0] == _footprint(holder.tensor)[0]]
        if holder.taint is Taint.NEG_INF and node.kind is Kind.UNKNOWN:
            return True
        if not results or origin.stretch >= 1:
            return False
        is_cast_away = not any(dtype_named(item.dtype).is_float or item.dtype == "BOOL" for item in results)
        return is_cast_away or node.kind in (
            (Kind.MASKING,) if holder.taint is Taint.NAN else _ABSORB_INFINITY
        )
