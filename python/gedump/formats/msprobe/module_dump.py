"""Turns each entry of a `dump.json` into the execution of an operator or a module."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import msgspec
from msgspec.structs import replace

from gedump.errors import FormatError, cause
from gedump.formats.arrays.array_file import ArrayFile
from gedump.formats.arrays.npy import read_npy
from gedump.formats.arrays.torch_file import read_torch_file
from gedump.formats.folders import where_of_module_dump
from gedump.formats.msprobe.arguments import Arguments, arguments_in, tensors_in
from gedump.formats.msprobe.entries import (
    Entries,
    EntryName,
    parents_in,
    parse_entry_name,
    read_table,
    sites_in,
)
from gedump.formats.msprobe.tensors import Links, splits_of, tensor_of
from gedump.formats.reader import Request, unread
from gedump.records.base import Execution, Record
from gedump.records.dtypes import dtype_named
from gedump.records.tensor import Tensor, scan_tensors
from gedump.records.where import Moment
from gedump.storage.batch import ReadError
from gedump.storage.file import File
from gedump.translation import tr
from gedump.values.operators import Kind, kind_of

_FIRST_SEED_OF_ATTENTION = 4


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


def _is_known(tensor: Tensor) -> bool:
    return bool(tensor.stats) or tensor.state == "intact"


def _is_unchecked(tensor: Tensor) -> bool:
    """A result whose values could hide a NaN."""
    dtype = dtype_named(tensor.dtype)
    return tensor.role == "output" and dtype.is_float and not _is_known(tensor)


class _Entry(NamedTuple):
    key: str
    name: EntryName
    tensors: list[Tensor]
    arguments: Arguments


class _StepReader:
    """Reads one process's step, an entry at a time, since a step may have millions."""

    def __init__(self, file: File, request: Request) -> None:
        self._file, self._request = file, request
        self._entries, self._links, self._where = Entries(file), Links(), where_of_module_dump(file.folder)
        self._unread_values: ReadError | None = None
        self._value_files: set[str] = set()

    @property
    def failure(self) -> ReadError | None:
        """Known once all entries were read."""
        return self._entries.failure or self._unread_values

    def entries(self) -> Iterator[_Entry]:
        # A parameter's gradient may be listed before the backward entry that made it.
        gradients = []
        for key, content in self._entries:
            name = parse_entry_name(key)
            if name.direction == "parameters_grad":
                gradients.append((key, name, content))
            else:
                yield self._entry(key, name, content or {})
        for key, name, content in gradients:
            yield self._entry(key, name, content or {})

    def _entry(self, key: str, name: EntryName, content: Any) -> _Entry:
        try:
            arguments = arguments_in(content) if self._request.operators_only else Arguments()
            return _Entry(key, name, self._tensors_of(content, name), arguments)
        except (TypeError, ValueError, OverflowError, AttributeError, LookupError):
            raise FormatError(tr("an entry does not have the form that msprobe writes")) from None

    def _tensors_of(self, content: Any, name: EntryName) -> list[Tensor]:
        tensors, counts, inputs = [], {"input": 0, "output": 0}, set()
        for role, argument, parameter, described in tensors_in(content, name):
            tensor = tensor_of(described, role, counts[role], self._links)
            tensor.argument, tensor.parameter = argument, parameter or str(described.get("parameter", ""))
            tensor.splits = splits_of(described, self._where.rank)
            counts[role] += 1
            inputs.add(tensor.address if role == "input" else 0)
            if tensor.size and not _is_meaningless(tensor, name, inputs):
                tensors.append(self._with_values(tensor, str(described.get("data_name") or "")))
        return tensors

    def _with_values(self, tensor: Tensor, name: str) -> Tensor:
        is_plain = name and os.path.basename(name.replace("\\", "/")) == name and "\0" not in name
        if not is_plain or not (file := self._request.beside(self._file, f"dump_tensor_data/{name}")):
            return tensor
        try:
            if name in self._value_files:
                self._request.spool.allowance.grant_for(file.span)
                self._request.spool.allowance.spend(file.span.length())
            self._value_files.add(name)
            if name.endswith(".npy"):
                saved = replace(read_npy(file.span), span=file.span)
            else:
                (saved,) = read_torch_file(file.span, file.path, self._request.spool)[0].values()
        except (OSError, ValueError, FormatError) as error:
            message = f"{name}: {cause(error)}"
            self._unread_values = self._unread_values or ReadError("corrupt", message)
            return tensor
        stored = ("dtype", "layout", "size", "offset", "state", "span", "is_fortran", "is_big_endian")
        tensor = replace(tensor, path=file.path, is_mask=False, checksum="", has_counts=True)
        tensor = replace(tensor, **{field: getattr(saved, field) for field in stored})
        if self._request.statistics and not tensor.is_clean and tensor.state == "intact":
            scan_tensors([tensor])
        return tensor

    def executions(self) -> Iterator[Execution]:
        parents = parents_in(read_table(self._request.beside(self._file, "construct.json")))
        sites = sites_in(read_table(self._request.beside(self._file, "stack.json")))
        ended: list[tuple[int, EntryName]] = []
        for position, (key, name, tensors, arguments) in enumerate(self.entries()):
            module = name.path if name.path is not None else parse_entry_name(parents.get(key, "")).path
            execution = self._execution(key, name, tensors, module or "")
            execution.arguments, execution.unrecorded = arguments
            execution.site = sites.get(key) or sites.get(key.replace("backward", "forward"), "")
            if name.path is not None and name.direction != "parameters_grad":
                # A module follows everything in it, back to the last module that is not its own.
                while ended and ended[-1][1].direction == name.direction and _is_inside(ended[-1][1], name):
                    ended.pop()
                execution.encloses = position - (ended[-1][0] + 1 if ended else 0)
                ended.append((position, name))
            yield execution

    def _execution(self, key: str, name: EntryName, tensors: list[Tensor], module: str) -> Execution:
        if kind_of(name.type) is Kind.ALLOCATING and self._request.operators_only:
            tensors = []
        if any(map(_is_known, tensors)):
            # Beside tensors with statistics, an input without is a weight in a private layout.
            tensors = [item for item in tensors if _is_known(item) or _is_unchecked(item) or item.is_received]
        return Execution(
            self._file,
            self._where,
            Moment(),
            op_name=key,
            op_type=sys.intern(_op_type(name)),
            packed=msgspec.msgpack.encode(tensors),
            is_checked=kind_of(name.type) is Kind.ALLOCATING or not any(map(_is_unchecked, tensors)),
            is_clean=all(item.is_clean for item in tensors if item.stats),
            source="module dump",
            module=sys.intern(module),
            # A module's class may differ by device.
            alias=sys.intern(f"{module}/{'' if name.path is not None else name.type}/{name.direction}"),
        )


class ModuleDump(ArrayFile):
    """One process's step. `arrays` has the tensors of all entries, most of them as statistics alone."""

    def __init__(self, file: File, request: Request) -> None:
        self.path, self.file = file.path, file
        reader = _StepReader(file, request)
        self.arrays = {
            f"{key}.{item.role}.{item.index}": replace(item, path=item.path or file.path)
            for key, _, tensors, _ in reader.entries()
            for item in tensors
        }
        self.problem = reader.failure.message if reader.failure else None

    def operator_of(self, array: str) -> tuple[str, str]:
        key = array.rsplit(".", 2)[0]
        return key, _op_type(parse_entry_name(key))


def _is_inside(inner: EntryName, outer: EntryName) -> bool:
    return bool(inner.full_path) and (
        not outer.full_path or inner.full_path.startswith(f"{outer.full_path}.")
    )


def open_files(files: Sequence[File], request: Request) -> list[ModuleDump | ReadError]:
    opened: list[ModuleDump | ReadError] = []
    for file in files:
        try:
            opened.append(ModuleDump(file, request))
        except (OSError, FormatError) as error:
            opened.append(ReadError.of(error))
    return opened


def read_files(files: Sequence[File], request: Request) -> Iterator[Record]:
    for file in files:
        reader = _StepReader(file, request)
        try:
            yield from reader.executions()
            failure = reader.failure
        except (OSError, FormatError) as error:
            failure = ReadError.of(error)
        if failure:
            yield replace(unread(file, failure, "operators"), where=where_of_module_dump(file.folder))
