"""Writes one execution of an operator as CANN does. It needs no graph and no runtime."""

from __future__ import annotations

import errno
import hashlib
import math
import os
import threading
import time
from collections.abc import Callable, Sequence
from datetime import datetime, timedelta
from typing import Any

from gedump.errors import FileError
from gedump.formats.cann.container import OUTPUT_NAMES, Contents, write_container
from gedump.formats.cann.mapping import append_mapping
from gedump.formats.cann.statistics_csv import Row, statistics_text
from gedump.formats.names import MAX_NAME_SIZE, Name, escape
from gedump.records.dtypes import dtype_named
from gedump.records.tensor import Tensor, stats_of
from gedump.storage.writing import make_private_folder, naming, write_file

_NO_SLICES = "gedump.slices", "{}"
"""msaccucmp reads a file's first attribute, whatever its name, as the JSON of an operator's slices."""


class _Clock:
    """Epoch microseconds that never repeat or go back, since readers take them for the order of execution."""

    def __init__(self) -> None:
        self._lock, self._latest = threading.Lock(), 0

    def now(self) -> int:
        with self._lock:
            self._latest = max(self._latest + 1, time.time_ns() // 1000)
            return self._latest


_clock = _Clock()


def claim_run_folder(parent: str) -> str:
    """Makes a folder that no other run has, even one of the same second, and returns its name."""
    make_private_folder(parent)
    moment = datetime.now()
    with naming(parent):
        while True:
            name = f"{moment:%Y%m%d%H%M%S}"
            try:
                os.mkdir(os.path.join(parent, name), 0o700)
            except FileExistsError:
                moment += timedelta(seconds=1)
            else:
                return name


def write_operator(
    folder: str,
    name: Name,
    tensors: list[Tensor],
    payloads: Sequence[Any],
    *,
    statistics: Sequence[str] | None = None,
    output_names: Sequence[str] = (),
) -> None:
    """Writes the tensors, or with `statistics` (a config's `dump_stats`) a row for each.

    `payloads` are uint8 arrays, one for each tensor.
    """
    make_private_folder(folder)
    stem = f"{escape(name.op_type)}.{escape(name.op_name)}.{name.task_id}.{name.stream_id}"

    def write_tensors(path: str, now: int) -> None:
        attributes = [_NO_SLICES, (OUTPUT_NAMES, "\n".join(output_names))] if output_names else []
        contents = Contents(op_name=name.op_name, dump_time=now, tensors=tensors, attributes=attributes)
        write_container(path, contents, payloads)

    if statistics is None:
        _write_new(folder, stem, "", write_tensors)
    else:
        rows = [_row(*pair) for pair in zip(tensors, payloads, strict=True) if pair[0].role != "workspace"]
        text = statistics_text(rows, statistics).encode()
        _write_new(folder, stem, ".csv", lambda path, _: write_file(path, text, is_dump=True))


def _write_new(folder: str, stem: str, extension: str, write: Callable[[str, int], None]) -> None:
    while True:
        now = _clock.now()
        name = f"{stem}.{now}{extension}"
        if len(os.fsencode(name)) > MAX_NAME_SIZE:
            digest = hashlib.blake2b(os.fsencode(os.path.join(folder, name)), digest_size=8).digest()
            alias = str(int.from_bytes(digest, "little"))
            append_mapping(folder, alias, name)
            name = alias
        try:
            return write(os.path.join(folder, name), now)
        except FileError as error:
            # Another process took this microsecond.
            if error.errno != errno.EEXIST:
                raise


def _row(tensor: Tensor, payload: Any) -> Row:
    row = Row(
        role="input" if tensor.role == "input" else "output",
        index=tensor.index,
        size=tensor.size,
        dtype=tensor.dtype,
        format=tensor.format,
        shape=tensor.shape,
    )
    bits = dtype_named(tensor.dtype).bits
    if bits < 8 or not payload.size:
        return row
    stats = stats_of(payload[: math.prod(tensor.shape) * bits // 8], tensor.dtype)
    row.count, row.nan, row.neg_inf, row.pos_inf = stats.count, stats.nan, stats.neg_inf, stats.pos_inf
    infinities = [value for value, count in ((math.inf, stats.pos_inf), (-math.inf, stats.neg_inf)) if count]
    extremes = infinities + ([stats.min, stats.max] if stats.min <= stats.max else [])
    row.min, row.max = min(extremes, default=math.nan), max(extremes, default=math.nan)
    row.mean = math.nan if stats.nan else (stats.sum + sum(infinities)) / max(stats.count, 1)
    row.l2_norm = math.nan if stats.nan else math.inf if infinities else math.sqrt(stats.squares)
    return row
