"""Turns each entry of a `dump.json` into the execution of an operator or a module."""

from __future__ import annotations

import os
import posixpath
import re
from collections.abc import Iterator, Sequence
from typing import Any

import msgspec
from msgspec.structs import replace

from gedump.errors import FormatError, cause
from gedump.formats.arrays.array_file import ArrayFile
from gedump.formats.arrays.npy import read_npy
from gedump.formats.arrays.torch_file import read_torch_file
from gedump.formats.msprobe.entries import (
    EntryName,
    parents_in,
    parse_entry_name,
    read_entries,
    read_table,
    sites_in,
)
from gedump.formats.msprobe.tensors import Links, described_tensors, tensor_of
from gedump.formats.reader import Claim, Reader, Request, unread
from gedump.records.base import Execution, Record
from gedump.records.dtypes import dtype_named
from gedump.records.tensor import Role, Tensor, scan_tensors
from gedump.records.where import Moment, Where
from gedump.storage.batch import Head, ReadError
from gedump.storage.file import File
from gedump.values.operators import Kind, kind_of

_HEAD = re.compile(rb'\W{0,3}\s*\{\s*"(task|level|framework|dump_data_dir)"\s*:.*"data"\s*:', re.DOTALL)
_FOLDERS = re.compile(
    r"(?P<root>.*?)(?:/step(?P<step>\d{1,18}))?(?:/(?:rank(?P<rank>\d{1,6})?|(?:proc|pid)\d+))?", re.DOTALL
)
_FIRST_SEED_OF_ATTENTION = 4


def _where(file: File) -> Where:
    levels = _FOLDERS.fullmatch(file.folder.location)
    assert levels
    rank, step = (None if levels[key] is None else int(levels[key]) for key in ("rank", "step"))
    return Where(levels["root"], posixpath.basename(levels["root"]), device=rank, rank=rank, step=step)


def _described(entry: dict[str, Any], name: EntryName) -> Iterator[tuple[Role, str, dict[str, Any]]]:
    """Each tensor with its role, and its name if it is a parameter."""
    if name.direction in ("parameters_grad", "debug"):
        yield from (("output", "", item) for item in described_tensors(entry))
        return
    given = [entry.get(key) for key in ("input_args", "input_kwargs", "input")]
    yield from (("input", "", item) for item in described_tensors(given))
    for parameter, value in dict(entry.get("parameters") or {}).items():
        yield from (("input", parameter, item) for item in described_tensors(value))
    yield from (("output", "", item) for item in described_tensors(entry.get("output")))


def _op_type(name: EntryName) -> str:
    """An ATen operator does the same in both directions. A module or an API does not."""
    is_itself = name.direction == "forward" or name.type.startswith("Aten.")
    return name.type if is_itself else f"{name.type}.{name.direction}"


def _is_meaningless(tensor: Tensor, name: EntryName, inputs: set[int]) -> bool:
    """Two sound runs differ in memory that is not yet written, and in seeds."""
    kind = kind_of(_op_type(name))
    if tensor.role == "input":
        is_buffer = kind is Kind.COMMUNICATING and name.type.endswith("recv")
        overwrites = kind in (Kind.OVERWRITING, Kind.FILLING) or (
            kind is Kind.RANDOM and name.type.endswith("_")
        )
        return is_buffer or kind is Kind.ALLOCATING or (tensor.index == 0 and overwrites)
    is_seed = name.type.endswith("npu_fusion_attention") and tensor.index >= _FIRST_SEED_OF_ATTENTION
    # A Triton kernel's outputs are all its arguments, read again.
    return is_seed or (name.type.startswith("Triton.") and tensor.address in inputs)


class ModuleDump(ArrayFile):
    """One process's step. `arrays` has the tensors of all entries, most of them as statistics alone."""

    def __init__(self, file: File, request: Request) -> None:
        self.path, self.file, self._request = file.path, file, request
        entries, self.failure = read_entries(file)
        self.problem = self.failure.message if self.failure else None
        self._parents = parents_in(read_table(request.beside(file, "construct.json")))
        self._sites = sites_in(read_table(request.beside(file, "stack.json")))
        self._links = Links()
        self._names = {key: parse_entry_name(key) for key in entries}
        # A parameter's gradient may be listed before the backward entry that made it.
        order = sorted(entries, key=lambda key: self._names[key].direction == "parameters_grad")
        try:
            self._tensors = {key: self._tensors_of(entries[key], self._names[key]) for key in order}
        except (TypeError, ValueError, OverflowError, AttributeError):
            raise FormatError("an entry does not have the form that msprobe writes") from None
        self.arrays = {
            f"{key}.{item.role}.{item.index}": item for key in order for item in self._tensors[key]
        }

    def _tensors_of(self, entry: Any, name: EntryName) -> list[Tensor]:
        tensors, counts, inputs = [], {"input": 0, "output": 0}, set()
        for role, parameter, described in _described(entry or {}, name):
            tensor = tensor_of(described, role, counts[role], self._links)
            tensor.parameter, tensor.path = parameter or str(described.get("parameter", "")), self.path
            counts[role] += 1
            inputs.add(tensor.address if role == "input" else 0)
            if tensor.size and not _is_meaningless(tensor, name, inputs):
                tensors.append(self._with_values(tensor, str(described.get("data_name") or "")))
        return tensors

    def _with_values(self, tensor: Tensor, name: str) -> Tensor:
        is_plain = name and os.path.basename(name.replace("\\", "/")) == name and "\0" not in name
        if not is_plain or not (file := self._request.beside(self.file, f"dump_tensor_data/{name}")):
            return tensor
        try:
            if name.endswith(".npy"):
                saved = replace(read_npy(file.span), span=file.span)
            else:
                (saved,) = read_torch_file(file.span, file.path, self._request.spool).values()
        except (OSError, ValueError, FormatError) as error:
            self.problem = self.problem or f"{name}: {cause(error) if isinstance(error, OSError) else error}"
            return tensor
        kept = {field: getattr(tensor, field) for field in ("role", "index", "address", "parameter", "stats")}
        saved = replace(saved, path=file.path, **kept)
        if self._request.statistics and not saved.is_clean and saved.state == "intact":
            scan_tensors([saved])
        return saved

    def executions(self) -> Iterator[Execution]:
        where = _where(self.file)
        ended: list[tuple[int, EntryName]] = []
        for position, (key, tensors) in enumerate(self._tensors.items()):
            name, execution = self._names[key], self._execution(key, tensors, where)
            if name.path is not None and name.direction != "parameters_grad":
                # A module follows everything in it, back to the last module that is not its own.
                while ended and ended[-1][1].direction == name.direction and _is_inside(ended[-1][1], name):
                    ended.pop()
                execution.encloses = position - (ended[-1][0] + 1 if ended else 0)
                ended.append((position, name))
            yield execution

    def _execution(self, key: str, tensors: list[Tensor], where: Where) -> Execution:
        name = self._names[key]
        is_known = any(item.stats or item.state == "intact" for item in tensors)
        is_allocation = kind_of(name.type) is Kind.ALLOCATING and self._request.operators_only
        # Beside tensors with statistics, one without is a weight in a private layout.
        tensors = [
            item
            for item in tensors
            if (item.stats or item.state == "intact" or not is_known) and not is_allocation
        ]
        module = name.path if name.path is not None else parse_entry_name(self._parents.get(key, "")).path
        return Execution(
            self.file,
            where,
            Moment(),
            op_name=key,
            op_type=_op_type(name),
            packed=msgspec.msgpack.encode(tensors),
            is_checked=is_known
            or not any(dtype_named(item.dtype).is_float and item.role == "output" for item in tensors),
            is_clean=all(item.is_clean for item in tensors if item.stats),
            source="module dump",
            module=module or "",
            site=self._sites.get(key) or self._sites.get(key.replace("backward", "forward"), ""),
            # A module's class may differ by device.
            alias=f"{module or ''}/{'' if name.path is not None else name.type}/{name.direction}",
        )


def _is_inside(inner: EntryName, outer: EntryName) -> bool:
    return bool(inner.full_path) and (
        not outer.full_path or inner.full_path.startswith(f"{outer.full_path}.")
    )


def _claims(file: File, head: Head, request: Request) -> Claim:
    if _HEAD.match(head.data):
        return Claim.CONTENT
    # A job that is killed as it rewrites the file can leave it empty.
    return Claim.ALTERED_NAME if file.name == "dump.json" and _where(file).step is not None else Claim.NO


def _open(files: Sequence[File], request: Request) -> list[ModuleDump | ReadError]:
    opened: list[ModuleDump | ReadError] = []
    for file in files:
        try:
            opened.append(ModuleDump(file, request))
        except (OSError, FormatError) as error:
            opened.append(ReadError.of(error))
    return opened


def _read(files: Sequence[File], request: Request) -> Iterator[Record]:
    for file in files:
        (dump,) = _open([file], request)
        if not isinstance(dump, ReadError):
            yield from dump.executions()
        if problem := dump if isinstance(dump, ReadError) else dump.failure or dump.problem:
            yield replace(unread(file, problem, "operators"), where=_where(file))


READER = Reader(
    name="msprobe's dump.json",
    holds="operators",
    claims=_claims,
    read=_read,
    open=_open,
    may_repeat=True,
    has_arrays=True,
)
