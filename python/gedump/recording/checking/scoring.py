"""Holds one output to one standard."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from gedump.recording.checking.arguments import as_array, bytes_of, dtype_name
from gedump.recording.checking.expected import Expected
from gedump.records.checks import Remark
from gedump.values.tolerance import LIMITS, QUANTIZED, Errors, Scores, precision_of

_CHUNK = 1 << 18
"""Its temporaries stay in the processor's cache."""
_SAMPLE = 1 << 12
_NEAR_OVERFLOW = 4


@dataclass(frozen=True)
class Standard:
    expected: Expected
    noise: torch.Tensor
    limits: Scores = LIMITS
    remark: Remark | None = None
    """What to say of an output that meets only this one."""
    row_factor: float = 0
    """How far from 1 a factor may be that the values of a row share."""
    may_spread_nan: bool = False


def _real(values: torch.Tensor) -> torch.Tensor:
    return torch.view_as_real(values.resolve_conj()) if values.is_complex() else values


def nearest_to(expected: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
    is_quantized = expected.is_floating_point() and not dtype.is_floating_point
    return (expected.round() if is_quantized else expected).to(dtype)


class Scoring:
    """The output has as many values as were expected."""

    def __init__(self, output: torch.Tensor, standard: Standard) -> None:
        self.standard = standard
        expected, shape = standard.expected.like(output.shape), standard.expected.values.shape
        free = expected.free_places(output)
        self.actual, self.expected = (_real(expected.ordered(item)) for item in (output, expected.values))
        # Both stay broadcast, since only a few of their values are needed.
        self._noise, self._free = (
            standard.noise.expand(shape),
            None if free is None else free.expand(output.shape),
        )
        self._per_value = 2 if output.is_complex() else 1
        is_quantized = self.expected.is_floating_point() and not self.actual.is_floating_point()
        self._precision = QUANTIZED if is_quantized else precision_of(dtype_name(self.actual.dtype))

    def _units(self, places: torch.Tensor, actual: torch.Tensor, expected: torch.Tensor) -> torch.Tensor:
        """At flat positions. They are infinite where any value is right."""
        places = places // self._per_value
        units = self._precision.unit(expected.nan_to_num(0, 0, 0), self._noise.take(places))
        is_free = actual.isnan() & expected.isnan()
        if self._free is not None:
            is_free |= self._free.take(places)
        if self.standard.may_spread_nan:
            is_free |= actual.isnan() | expected.isnan()
        if self.actual.is_floating_point():
            may_overflow = expected.abs() + _NEAR_OVERFLOW * units > torch.finfo(self.actual.dtype).max
            is_free |= may_overflow & (actual == expected.sign() * torch.inf)
        return units.masked_fill_(is_free, torch.inf)

    @cached_property
    def scores(self) -> Scores:
        errors, values = Errors(), 0
        all_actual, all_expected = self.actual.reshape(-1), self.expected.reshape(-1)
        for start in range(0, len(all_actual), _CHUNK):
            actual, expected = all_actual[start : start + _CHUNK], all_expected[start : start + _CHUNK]
            nearest = nearest_to(expected, actual.dtype)
            values += int(np.count_nonzero(_bits(nearest)))
            if len(places := torch.from_numpy(np.flatnonzero(_bits(actual) != _bits(nearest)))):
                actual, expected, nearest = (item[places].double() for item in (actual, expected, nearest))
                units = self._units(places + start, actual, expected)
                # Two zeros have other bits. Large integers may be equal as floats, but have no tolerance.
                counts = (units.isfinite() & (actual != nearest) | (units == 0)).numpy()
                errors.add(*(item.numpy()[counts] for item in (actual, expected, nearest, units)))
        return errors.scores(values)

    @cached_property
    def limits(self) -> Scores:
        """Those of the standard, fitted to these values. A sample stands for a large tensor."""
        count, limits = self.expected.numel(), self.standard.limits
        places = torch.arange(min(count, _SAMPLE))
        if count > _SAMPLE:
            places = places.random_(count, generator=torch.Generator().manual_seed(0)).unique()
        sample = self.expected.take(places).double().nan_to_num(0, 0, 0)
        distinct, spread = len(np.unique(sample.numpy())), min(self.scores.spread, limits.largest)
        if factor := self.standard.row_factor:
            lean = factor * float((sample.abs() / self._units(places, sample, sample)).mean())
            limits = limits.for_rows(self.expected.shape[:-1].numel() * distinct / len(sample), spread, lean)
        return limits.for_few_values(distinct, spread)

    @property
    def passes(self) -> bool:
        is_in_doubt = self.standard.row_factor or self.scores.exceed(self.standard.limits)
        return not (self.scores.largest and is_in_doubt and self.scores.exceed(self.limits))

    @cached_property
    def units(self) -> torch.Tensor:
        """Of all values."""
        actual, expected = self.actual.reshape(-1), self.expected.reshape(-1)
        units = torch.empty(len(actual), dtype=torch.float64)
        for start in range(0, len(actual), _CHUNK):
            chunk = slice(start, min(start + _CHUNK, len(actual)))
            places = torch.arange(chunk.start, chunk.stop)
            units[chunk] = self._units(places, actual[chunk].double(), expected[chunk].double())
        return units.view(self.actual.shape)


def _bits(values: torch.Tensor) -> NDArray[Any]:
    """numpy compares integers much faster than torch compares short floats."""
    return as_array(bytes_of(values)).view(f"i{values.itemsize}")
