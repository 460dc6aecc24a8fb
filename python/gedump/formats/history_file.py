"""The `.history.jsonl` that `watch` keeps for each process."""

from __future__ import annotations

import math
import os
import sys
from collections.abc import Iterator, Sequence
from functools import lru_cache

import msgspec

from gedump import _core
from gedump.formats.reader import Request, unread
from gedump.formats.record_file import place_of_recorded
from gedump.records.base import Record
from gedump.records.history import History, HistoryHead, StepLine, WeightList, Weights
from gedump.records.series import Quantity
from gedump.records.where import Moment
from gedump.storage.batch import ReadError, call_core
from gedump.storage.file import File
from gedump.translation import tr

_FILES_AT_ONCE = 32
"""The results of a call are in memory three times over."""
_encode = msgspec.json.Encoder().encode


class HistoryWriter:
    """It holds no file open, since a job may close descriptors that it does not know."""

    def __init__(self, path: str, rank: int | None, world_size: int | None) -> None:
        self._path, self._lists = path, 0
        with open(path, "xb") as file:
            file.write(_encode(HistoryHead(3, rank, world_size)) + b"\n")

    def add(self, line: StepLine, lists: Sequence[WeightList]) -> None:
        """`lists` are all that there have been so far."""
        # JSON has no NaN and no infinity.
        figures = {
            key: str(value) if type(value) is float and not math.isfinite(value) else value
            for key, value in msgspec.to_builtins(line).items()
        }
        content = b"".join(_encode(item) + b"\n" for item in [*lists[self._lists :], figures])
        self._lists = len(lists)
        with open(os.open(self._path, os.O_WRONLY | os.O_APPEND), "wb") as file:
            file.write(content)


class _Summary(msgspec.Struct, gc=False):
    head: HistoryHead
    steps: int
    series: list[tuple[Quantity, bytes]]
    is_averaged: bool
    checksums: bytes
    final_round: int | None
    lists: list[bytes]
    first_damaged_line: int | None


@lru_cache(maxsize=4096)
def _shared(ranks: tuple[int, ...]) -> tuple[int, ...]:
    return ranks


@lru_cache(maxsize=64)
def _weights_in(*lines: bytes) -> Weights:
    weights = Weights([], [], [])
    for listed in (msgspec.json.decode(line, type=WeightList) for line in lines):
        groups = list(map(_shared, listed.groups))
        for weight in listed.weights:
            weights.names.append(sys.intern(weight.name))
            weights.sizes.append(weight.size)
            weights.holders.append(() if weight.group is None else groups[weight.group])
    return weights


def _records_of(file: File, summary: _Summary) -> Iterator[Record]:
    where = place_of_recorded(file, summary.head.rank)
    try:
        weights = _weights_in(*summary.lists)
    except (ValueError, IndexError, msgspec.DecodeError):
        weights = Weights([], [], [])
        yield unread(file, tr("its list of weights is damaged, so their checksums were left out"), "nothing")
    if line := summary.first_damaged_line:
        yield unread(file, tr("line {line} is damaged, and was left out", line=line), "nothing")
    yield History(
        file,
        where,
        Moment(),
        steps=summary.steps,
        readings={quantity: rows for quantity, rows in summary.series if rows},
        is_averaged=summary.is_averaged,
        weights=weights,
        checksums=summary.checksums,
        final_round=summary.final_round,
    )


def read_files(files: Sequence[File], request: Request) -> Iterator[Record]:
    for start in range(0, len(files), _FILES_AT_ONCE):
        own = files[start : start + _FILES_AT_ONCE]
        summaries = call_core(_core.summarize_histories, [file.span for file in own], _Summary)
        for file, summary in zip(own, summaries, strict=True):
            if isinstance(summary, ReadError):
                yield unread(file, summary, "nothing")
            else:
                yield from _records_of(file, summary)


def steps_in(history: History) -> Iterator[StepLine]:
    """All of them. The reader has reported the damaged lines."""
    decode = msgspec.json.Decoder(StepLine, strict=False).decode
    with history.file.span.open() as file:
        for text in file:
            try:
                line = decode(text)
            except (ValueError, msgspec.DecodeError):
                continue
            if not line.is_final:
                yield line
