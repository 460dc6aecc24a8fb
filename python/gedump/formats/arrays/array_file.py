"""Turns each array into the output of an operator, which is named after it."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Sequence

import msgspec
from msgspec.structs import replace

from gedump.errors import FormatError
from gedump.formats.arrays import npy
from gedump.formats.arrays.raw import read_raw
from gedump.formats.arrays.safetensors import read_safetensors
from gedump.formats.arrays.torch_file import read_torch_file
from gedump.formats.cann.slices import whole_name
from gedump.formats.folders import where_of
from gedump.formats.names import MC2_PREFIX, Name, parse_name
from gedump.formats.reader import Request, unread
from gedump.formats.recognition import NPY_MAGIC, is_safetensors, is_torch_file
from gedump.records.base import Execution, Part, Record
from gedump.records.dtypes import dtype_named
from gedump.records.tensor import Role, Tensor, bind, scan_tensors
from gedump.records.where import Moment
from gedump.storage.archives import ZIP_MAGIC, zip_members
from gedump.storage.batch import ReadError
from gedump.storage.compression import damage_errors, damage_message
from gedump.storage.file import File
from gedump.translation import tr

# {operator}.{output index}.{time}.npy, and the names that `convert` gives.
_FRAMEWORK_NAME = re.compile(r"(.+)\.(\d{1,9})\.(\d{1,19})\.npy", re.ASCII | re.DOTALL)
_CONVERTED_NAME = re.compile(r"(.+)\.(input|output)\.(\d{1,9})(?:\.[\dx]+)?\.npy", re.ASCII | re.DOTALL)
_OF_A_FAILURE = ("exception_info.", MC2_PREFIX)
_INPUTS_FIRST = 1 << 32


class ArrayFile:
    """The arrays of one file, by name. A damaged file yields its intact ones, and `problem`."""

    kind = "arrays"

    def __init__(self, file: File, request: Request) -> None:
        self.path, self.file = file.path, file
        self.arrays: dict[str, Tensor] = {}
        self.problem: str | None = None
        span, ending = file.span, os.path.splitext(file.name)[1].lower()
        head = span.read(0, 300)
        stem = file.name.removesuffix(ending) if ending in (".npy", ".bin") else file.name
        if ending in (".pt", ".pth") or is_torch_file(head):
            saved, skipped = read_torch_file(span, file.path, request.spool)
            self.arrays = {name or file.name.removesuffix(ending): tensor for name, tensor in saved.items()}
            self.problem = skipped or (None if saved else tr("it holds no tensors"))
            return
        if head.startswith(ZIP_MAGIC) or ending == ".npz":
            self._add_members(request)
            return
        if head.startswith(NPY_MAGIC) or ending == ".npy":
            self.arrays = {stem: npy.read_npy(span)}
        elif is_safetensors(head) or ending == ".safetensors":
            self.arrays = read_safetensors(span)
            intact = sum(tensor.size for tensor in self.arrays.values() if tensor.state == "intact")
            request.spool.allowance.spend_on_parts(span, intact)
        else:
            self.arrays = {stem: read_raw(span, request.dtype, request.shape)}
        bind(list(self.arrays.values()), file)
        if cut := next((name for name, tensor in self.arrays.items() if tensor.state == "cut"), None):
            self.problem = tr("cut short inside {cut}", cut=cut)

    def _add_members(self, request: Request) -> None:
        request.spool.allowance.grant_for(self.file.span)
        try:
            for name, span in zip_members(self.file.span, request.spool):
                try:
                    if isinstance(span, str):
                        raise FormatError(span)
                    tensor = replace(npy.read_npy(span), path=self.path, span=span)
                    self.arrays[name.removesuffix(".npy")] = tensor
                except FormatError as error:
                    self.problem = self.problem or f"{name}: {error}"
        except damage_errors() as error:
            self.problem = damage_message(error)

    def operator_of(self, array: str) -> tuple[str, str]:
        """The name and the type of the operator that the array stands for."""
        if described := _of_operator(self.file):
            return whole_name(described[0].op_name), described[0].op_type
        return _array_name(self.file, array), ""

    def __repr__(self) -> str:
        return f"<ArrayFile {self.file.name}: {len(self.arrays)} arrays>"


def open_files(files: Sequence[File], request: Request) -> list[ArrayFile | ReadError]:
    opened: list[ArrayFile | ReadError] = []
    for file in files:
        try:
            dump = ArrayFile(file, request)
            if request.statistics:
                _add_statistics(list(dump.arrays.values()))
            opened.append(dump)
        except (OSError, FormatError) as error:
            opened.append(ReadError.of(error))
    return opened


def _add_statistics(tensors: list[Tensor]) -> None:
    scan_tensors(
        [tensor for tensor in tensors if tensor.state == "intact" and dtype_named(tensor.dtype).bits]
    )


def loose_array(file: File, name: str, tensor: Tensor) -> Execution:
    """Its tensor's offset must be relative to `file`."""
    packed = msgspec.msgpack.encode([replace(tensor, path="", span=None)])
    is_checked = tensor.stats is not None
    where = where_of(file.folder)
    return Execution(file, where, Moment(), name, "", packed, is_checked, tensor.is_clean, "loose array")


def _of_operator(file: File) -> tuple[Name, Role, int] | None:
    converted = _CONVERTED_NAME.fullmatch(file.name)
    if converted and (name := parse_name(converted[1])):
        return name, "input" if converted[2] == "input" else "output", int(converted[3])
    if match := _FRAMEWORK_NAME.fullmatch(file.name):
        return Name("data", op_name=match[1], at=Moment(int(match[3]))), "output", int(match[2])
    return None


def _operator_part(file: File, tensor: Tensor, name: Name, role: Role, index: int) -> Execution:
    run = loose_array(file, name.op_name, replace(tensor, role=role, index=index))
    run.at, run.op_type, run.source = name.at, name.op_type, "arrays"
    run.task_id, run.stream_id = name.task_id, name.stream_id
    run.part = Part(whole_name(name.op_name), index - _INPUTS_FIRST if role == "input" else index)
    if name.thread_id is not None or whole_name(name.op_name) != name.op_name:
        run.source = "array slice"
    return run


def read_files(files: Sequence[File], request: Request) -> Iterator[Record]:
    for file, dump in zip(files, open_files(files, request), strict=True):
        if isinstance(dump, ReadError):
            yield unread(file, dump, "operators")
            continue
        if file.name.startswith(_OF_A_FAILURE) and not request.operators_only:
            yield unread(file, tr("converted from the dump of a failed task; analyze that dump"), "nothing")
            continue
        described = _of_operator(file)
        for name, tensor in dump.arrays.items():
            if described:
                yield _operator_part(file, tensor, *described)
            else:
                yield loose_array(replace(file, member=tensor.span), _array_name(file, name), tensor)
        if dump.problem:
            yield unread(file, dump.problem, "operators")


def _array_name(file: File, name: str) -> str:
    """Several `.npz` files of a folder often use the same keys."""
    stem, ending = os.path.splitext(file.name)
    if ending in (".npz", ".pt", ".pth") and not file.is_named and (name != stem or ending == ".npz"):
        return f"{stem}/{name}"
    return file.name if file.is_named and file.name == f"{name}.npy" else name
