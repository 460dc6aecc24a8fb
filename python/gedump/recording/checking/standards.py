"""The standards by which an output is not wrong. The strictest and cheapest come first."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import torch

from gedump.recording.checking.arguments import (
    Arguments,
    Slot,
    dtype_name,
    is_inexact,
    mapped,
    tensors_in,
    widened,
)
from gedump.recording.checking.call import Call, Expectations, Outputs
from gedump.recording.checking.deviations import deviations_of
from gedump.recording.checking.expected import Expected
from gedump.recording.checking.noise import Sizes, full_sizes, least_sizes, row_rms, sizes_by_movement
from gedump.recording.checking.scoring import Scoring, Standard
from gedump.records.checks import Remark
from gedump.values.tolerance import FLOAT32_NOISE, LIMITS, Rounding, precision_of

Standards = dict[Slot, Standard]
_COMMON_ROUNDINGS = 2
"""How often a kernel may round a factor that a whole row shares, such as the sum of a softmax."""


def shortcut(call: Call, outputs: Outputs) -> Standards:
    """A copy needs no wider dtype, and float32 is exact enough to show that a 16-bit output is right."""
    if not call.operator.has_trusted_kernel:
        return {}
    dtypes = call.float_dtypes + [output.dtype for output in outputs.values() if is_inexact(output)]
    if call.operator.rounding is Rounding.NEVER:
        expected = call.expect(call.widened(None))
    elif dtypes and all(dtype.itemsize <= 4 for dtype in dtypes) and _are_short(outputs):
        expected = _in_float32(call)
    else:
        return {}
    return _standards(call, outputs, expected, least_sizes(call, expected))


def _in_float32(call: Call) -> Expectations:
    """Most of the time goes to products, and on AMD's processors oneDNN is twice as fast as torch's BLAS."""
    arguments = call.widened(torch.float32)
    if call.operator.op is torch.ops.aten.mm.default and torch.backends.mkldnn.is_available():
        product = torch.ops.mkldnn._linear_pointwise(
            arguments["self"], arguments["mat2"].T, None, "none", [], ""
        )
        return {call.slots[0]: Expected(product)}
    return call.expect(arguments)


def _are_short(outputs: Outputs) -> bool:
    return all(output.itemsize == 2 for output in outputs.values() if is_inexact(output))


class Float64Standards:
    def __init__(self, call: Call, outputs: Outputs) -> None:
        self._call, self._outputs, self._arguments = call, outputs, call.widened()
        self._exact = call.expect(self._arguments)

    def quick(self) -> Standards:
        return _standards(self._call, self._outputs, self._exact, least_sizes(self._call, self._exact))

    def in_order(self) -> Iterator[Standards]:
        """The first is the exact result with its full noise."""
        may_spread = _may_spread_nan(self._call, self._exact)
        for standards in self._variants():
            yield {slot: replace(item, may_spread_nan=may_spread) for slot, item in standards.items()}

    def _variants(self) -> Iterator[Standards]:
        call, outputs, arguments, exact = self._call, self._outputs, self._arguments, self._exact
        sizes = full_sizes(call, arguments, exact)
        yield (plain := _standards(call, outputs, exact, sizes))
        if rounded := _with_rounded_scalars(call):
            yield _standards(call, outputs, call.expect(widened(rounded, torch.float64)), sizes)
        yield from _with_a_late_bias(call, arguments, plain)
        for remark, expected, rounding in deviations_of(call, arguments, exact):
            own_sizes = sizes_by_movement(call, arguments, exact) if rounding else sizes
            least = least_sizes(call, expected)
            own_sizes = {slot: own_sizes[slot].maximum(least[slot]) for slot in least}
            yield _standards(call, outputs, expected, own_sizes, remark, rounding)


def _may_spread_nan(call: Call, exact: Expectations) -> bool:
    """The order of a kernel's steps decides how far a NaN spreads, and whether an Inf becomes one."""
    if call.operator.rounding not in (Rounding.IN_A_SUM, Rounding.INSIDE):
        return False
    tensors = [item.values for item in exact.values()]
    # The CPU's attention turns NaN into zeros. A fused operator has caches, whose unused parts hold anything.
    if not call.operator.reference:
        tensors += tensors_in(
            {name: item for name, item in call.arguments.items() if name not in call.operator.written}
        )
    reals = (tensor.real for tensor in tensors if is_inexact(tensor) and tensor.itemsize > 1)
    return not all((tensor < torch.inf).all() for tensor in reals)  # -Inf is a mask.


def _standards(
    call: Call,
    outputs: Outputs,
    expected: Expectations,
    sizes: Sizes,
    remark: Remark | None = None,
    rounding: float = 0,
) -> Standards:
    inner = _inner_rounding(call, outputs)
    share, standards = max(FLOAT32_NOISE, inner, rounding), {}
    row_factor = 0 if call.operator.is_pointwise else _COMMON_ROUNDINGS * inner
    for slot in expected.keys() & outputs.keys():
        noise = share * sizes.get(slot, torch.zeros(()))
        standards[slot] = Standard(expected[slot], noise, LIMITS, remark, row_factor)
    return standards


def _inner_rounding(call: Call, outputs: Outputs) -> float:
    if call.operator.rounding is not Rounding.INSIDE:
        return 0
    dtypes = call.float_dtypes + [output.dtype for output in outputs.values()]
    return max(
        (precision_of(dtype_name(dtype)).relative for dtype in dtypes if dtype.itemsize == 2), default=0
    )


def _with_rounded_scalars(call: Call) -> Arguments | None:
    """A kernel may first round its scalars, and its integer tensors, to the dtype that it computes in."""
    if not call.operator.is_pointwise or not call.float_dtypes or call.float_dtypes[0].is_complex:
        return None
    dtype, rounded = call.float_dtypes[0], {}

    def round_off(value: Any) -> Any:
        if isinstance(value, torch.Tensor):
            is_narrowed = value.dim() == 0 if value.is_floating_point() else value.dtype != torch.bool
            return value.to(dtype) if is_narrowed else value
        return (
            torch.tensor(value, dtype=torch.float64).to(dtype).item()
            if type(value) in (int, float)
            else value
        )

    for name, value in call.arguments.items():
        kind = str(call.operator.parameters[name].type)
        rounded[name] = mapped(value, round_off) if "Tensor" in kind or "number" in kind else value
    return rounded


def _with_a_late_bias(call: Call, arguments: Arguments, plain: Standards) -> Iterator[Standards]:
    """A kernel may round a product before it adds the bias. That has no lean, so a factor still shows."""
    name = "self" if call.operator.base in ("addmm", "baddbmm", "addmv") else "bias"
    if call.operator.rounding is not Rounding.IN_A_SUM or not is_inexact(arguments.get(name)):
        return
    rounding = precision_of(dtype_name(call.float_dtypes[0])).relative
    products = call.expect(arguments | {name: torch.zeros_like(arguments[name])})
    limits, standards = LIMITS._replace(lean=LIMITS.lean / 2), {}
    for slot, standard in plain.items():
        bias = (standard.expected.values - products[slot].values).abs().nan_to_num_(0, 0)
        standards[slot] = replace(standard, noise=standard.noise + rounding * bias, limits=limits)
    yield standards


def as_far_off_as(second_opinion: torch.Tensor, plain: Standard) -> Standard:
    """For an operator whose kernel on the CPU is itself outside the limits."""
    expected = plain.expected
    if not is_inexact(second_opinion):
        return replace(
            plain, expected=_also_undefined(plain, second_opinion != expected.values), remark="imprecise"
        )
    errors = (second_opinion.to(expected.values.dtype) - expected.values).abs()
    lost = ~errors.isfinite() & expected.values.isfinite() | second_opinion.isnan()
    errors = errors.nan_to_num_(0, 0)
    noise = plain.noise + errors + 2 * row_rms(errors, beside=expected.values.real)
    standard = replace(plain, expected=_also_undefined(plain, lost), noise=noise, remark="imprecise")
    lean = max(plain.limits.lean, 2 * Scoring(second_opinion, standard).scores.lean)
    return replace(standard, limits=plain.limits._replace(lean=lean), row_factor=0)


def _also_undefined(standard: Standard, places: torch.Tensor) -> Expected:
    undefined = standard.expected.undefined
    return replace(standard.expected, undefined=places if undefined is None else places | undefined)
