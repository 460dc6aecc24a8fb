"""Measures pairs of tensors: by their values, which the core sums up, or else by their statistics."""

from __future__ import annotations

import sys
from collections.abc import Iterator, Sequence
from typing import Any

import msgspec

from gedump import _core
from gedump.comparison.pair import Pair
from gedump.comparison.readings import Reading, Traits, reading_of
from gedump.comparison.tensors import ComparedTensor, Moments
from gedump.errors import FormatError
from gedump.records.statistics import finite
from gedump.records.tensor import Payload, scan_tensors
from gedump.storage.batch import ReadError, call_core
from gedump.values.statistics import distance_between

_MAX_BYTES_IN_MEMORY = 64 << 20


class Measured(msgspec.Struct, gc=False):
    metrics: dict[str, Any]
    """By their names in `ComparedTensor`."""
    traits: Traits
    nan_on_both: int
    padding_unknown: bool


def measure(pairs: Sequence[Pair], all_metrics: bool) -> Iterator[Measured | str | ReadError]:
    """For each pair its figures, or why its shapes do not fit, or why it could not be read."""
    queue: list[tuple[Payload, Payload]] = []
    held = 0
    for pair in pairs:
        failures = []
        try:
            queue.append((pair.mine.payload(), pair.golden.payload()))
            held += sum(len(payload.data) for payload in queue[-1])
        except (OSError, FormatError) as error:
            failures.append(ReadError.of(error))
        if failures or held > _MAX_BYTES_IN_MEMORY:
            yield from [*_measured(queue, all_metrics), *failures]
            queue, held = [], 0
    yield from _measured(queue, all_metrics)


def _measured(payloads: list[tuple[Payload, Payload]], all_metrics: bool) -> list[Measured | str | ReadError]:
    result_type: Any = Measured | str
    return call_core(_core.measure_pairs, payloads, result_type, all_metrics)


def by_values(pair: Pair, measured: Measured) -> Reading:
    tensor = _located(pair, **measured.metrics)
    tensor.standard_deviation = msgspec.convert(tensor.standard_deviation, Moments | None)
    return reading_of(pair, tensor, measured.traits, is_identical=tensor.severity == 0)


def by_statistics(pair: Pair) -> Reading | None:
    """`None` if a side has none."""
    sides = pair.mine, pair.golden
    scan_tensors([tensor for tensor in sides if tensor.state == "intact" and not tensor.stats])
    if not pair.mine.stats or not pair.golden.stats:
        return None
    found = distance_between(pair.mine.stats, pair.golden.stats)
    tensor = _located(
        pair,
        cosine_similarity=None,
        max_absolute_error=found.largest,
        relative_euclidean_distance=finite(found.distance),
        count=pair.mine.stats.count,
        masked=0,
        one_sided=int(found.is_one_sided),
        from_statistics=True,
    )
    checksums = {tensor.checksum for tensor in sides} - {""}
    is_identical = found.may_be_identical and len(checksums) < 2
    return reading_of(pair, tensor, Traits(found.scale, found.lean), is_identical=is_identical)


def _located(pair: Pair, **metrics: Any) -> ComparedTensor:
    own, record = pair.own.execution, pair.own.record
    return ComparedTensor(
        op_name=own.op_name,
        op_type=sys.intern(record.op_type) or None,
        host=own.host,
        device=record.where.device,
        step=record.where.step,
        position=own.position,
        execution=own.number,
        role=pair.mine.role,
        index=pair.mine.index,
        mine=pair.own.operand(pair.mine),
        golden=pair.other.operand(pair.golden),
        **metrics,
    )
