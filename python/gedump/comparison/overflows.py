"""Asks the NaN diagnosis whether an overflow in one of the runs does harm."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from itertools import chain

import msgspec
from msgspec.structs import replace

from gedump.comparison.operator_pairs import Placed
from gedump.comparison.readings import Reading
from gedump.comparison.tensor_pairs import Pairing
from gedump.comparison.tensors import ComparedTensor, Place
from gedump.diagnosis.dataflow import graph_of
from gedump.records.base import Execution
from gedump.records.tensor import scan_tensors

_TOP_STEP_OF_FLOAT16 = 32


def mark_overflows(readings: Sequence[Reading], pairing: Pairing) -> None:
    """Sets `is_harmless` in each tensor that holds bad values in one run only."""
    if not any(_may_hold_an_overflow(item.tensor) for item in readings):
        return
    mine, golden = _verdicts(pairing.mine.executions), _verdicts(pairing.golden.executions)
    by_place = {reading.tensor.place: reading for reading in readings}
    for pair in chain.from_iterable(map(pairing.pairs_of, pairing.mine.executions)):
        verdicts = {mine.get(pair.place), golden.get(pair.goldens_place)}
        if pair.place in by_place and None in verdicts:
            by_place[pair.place].is_harmless = next(iter(verdicts - {None}), None)


def _may_hold_an_overflow(tensor: ComparedTensor) -> bool:
    is_half = "FLOAT16" in (tensor.mine.dtype, tensor.golden.dtype)
    return bool(tensor.one_sided) or (is_half and (tensor.max_absolute_error or 0) > _TOP_STEP_OF_FLOAT16)


def _verdicts(executions: Iterable[Placed]) -> dict[Place, bool]:
    """A mask is left out: it does no harm in its own run, but one that the other run lacks is wrong."""
    from gedump.diagnosis.nan.tracing import trace  # Few comparisons need it.

    origins = trace(graph_of(list(map(_with_statistics, executions)))).origins
    return {
        value.place: origin.is_harmless
        for origin in origins
        if not origin.bad.is_mask
        for value in origin.holders
    }


def _with_statistics(execution: Placed) -> Execution:
    record = execution.fetch().record
    tensors = record.tensors()
    scan_tensors([tensor for tensor in tensors if tensor.state == "intact"])
    return replace(record, packed=msgspec.msgpack.encode(tensors))
