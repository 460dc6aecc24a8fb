"""`gedump.convert`: dumps to `.npy` files, under the names that msaccucmp gives them."""

from __future__ import annotations

import os
import re
import uuid
from collections import Counter
from functools import lru_cache

import msgspec
from msgspec.structs import replace

from gedump import _core
from gedump.errors import ArgumentError, FormatError, cause
from gedump.formats.container import Layout, Payload, Tensor
from gedump.formats.dtypes import dtype_named
from gedump.formats.files import AnyPath, naming, write_file
from gedump.formats.mapping import append_mapping
from gedump.formats.mc2_packed import PackedDump
from gedump.formats.mc2_window import WindowDump
from gedump.formats.names import MAX_NAME_SIZE
from gedump.formats.npy import npy_header
from gedump.formats.opening import open as open_dump
from gedump.formats.operator_dump import OperatorDump, executions, read_operator_dumps, whole_tensors
from gedump.formats.overflow_record import vendor_json
from gedump.formats.statistics_csv import StatisticsDump
from gedump.formats.tree import Dump, Problem, Progress, batches, find_dumps

_RAW_ROLES = {"buffer": "l1buffer", "workspace": "space"}
_SLICE_MARKS = re.compile(r"_lxslice\d+(?=\.)|(?<=\.\d{16})\..*")
_TARGETS = {name.lower(): name for name in ("origin", *_core.FORMATS)}


class Converted(msgspec.Struct, kw_only=True):
    files: list[str] = []
    """What was written."""
    notices: list[Problem] = []
    """Tensors that were written, but not in the form asked for."""
    problems: list[Problem] = []

    def __repr__(self) -> str:
        return (
            f"<Converted {len(self.files)} files, {len(self.notices)} notices, {len(self.problems)} problems>"
        )


class _Conversion(msgspec.Struct, gc=False):
    payload: Payload
    target: str | None
    header: bytes
    out: int


def convert(
    path: AnyPath, output: AnyPath, *, format: str | None = None, progress: Progress | None = None
) -> Converted:
    """Writes each tensor under `path` to the same place under `output`.

    `format` is "origin" or a format's name; without it, tensors keep their stored layout.
    """
    if format and format.lower() not in _TARGETS:
        raise ArgumentError(
            f"unknown format {format!r}; use origin, ND, NCHW, NHWC, HWCN or another of CANN's"
        )
    root = os.fspath(path)
    converter = _Converter(root, os.fspath(output), _TARGETS[format.lower()] if format else None)
    result = converter.result
    dumps = find_dumps(root, result.problems)
    sliced = []
    for batch in batches(dumps, progress):
        containers = [dump for dump in batch if dump.name.kind in ("data", "overflow", "exception")]
        for dump, operator in read_operator_dumps(containers, result.problems):
            converter.add_container(dump, operator)
            if operator._slice:
                sliced.append((dump, operator))
        for dump in batch:
            if dump.name.kind in ("statistics", "mc2", "unsupported"):
                converter.add_other(dump)
        converter.flush()
    for members in executions(sliced):
        dump = members[0][0]
        whole = replace(dump, real_name=_SLICE_MARKS.sub("", dump.real_name))
        for tensor in whole_tensors([operator for _, operator in members], result.problems):
            if whole != dump:
                converter.add_tensor(whole, tensor)
        converter.flush()
    if not result.files and not result.problems:
        result.problems.append(Problem(root, "no tensors found" if dumps else "no dumps found"))
    return result


@lru_cache(maxsize=1024)
def _planned_shape(layout: Layout, dtype: str, target: str) -> tuple[int, ...]:
    return tuple(_core.planned_shape(msgspec.msgpack.encode(layout), dtype, target))


class _Converter:
    """Collects a batch of conversions, for the core to run on all cores."""

    def __init__(self, root: str, output: str, target: str | None) -> None:
        self.root = root if os.path.isdir(root) else os.path.dirname(root)
        self.output, self.target = output, target
        self.result = Converted()
        self.folders: dict[str, str] = {}
        self.taken: Counter[str] = Counter()
        self.paths: list[str] = []
        self.queue: list[_Conversion] = []

    def place(self, dump: Dump, suffix: str) -> str:
        if dump.folder not in self.folders:
            below = os.path.relpath(dump.folder or ".", self.root or ".")
            self.folders[dump.folder] = os.path.normpath(os.path.join(self.output, below))
            with naming(self.folders[dump.folder]):
                os.makedirs(self.folders[dump.folder], exist_ok=True)
        folder = self.folders[dump.folder]
        # A name from mapping.csv is untrusted.
        name = f"{dump.real_name}.{suffix}".replace("/", "_").replace("\\", "_").replace("\0", "_")
        if len(os.fsencode(name)) >= MAX_NAME_SIZE:
            digest = uuid.uuid3(uuid.NAMESPACE_DNS, name.encode(errors="replace").decode())
            alias = digest.hex + os.path.splitext(name)[1]
            append_mapping(folder, alias, name)
            name = alias
        path = os.path.join(folder, name)
        self.taken[path] += 1
        # Two hashed names can map to one real name, and neither file may be lost.
        return path if self.taken[path] == 1 else self.place(dump, f"{self.taken[path]}.{suffix}")

    def notice(self, dump: Dump, tensor: Tensor, text: str) -> None:
        self.result.notices.append(Problem(dump.path, f"{tensor.role} {tensor.index} {text}"))

    def add_container(self, dump: Dump, operator: OperatorDump) -> None:
        if operator.kind != "overflow":
            for tensor in operator.tensors:
                self.add_tensor(dump, tensor)
        elif not operator.problem:
            try:
                records = operator.overflow_records()
            except (OSError, FormatError) as error:
                self.result.problems.append(Problem(dump.path, cause(error)))
                return
            for index, record in enumerate(records):
                text = msgspec.json.format(msgspec.json.encode(vendor_json(record)), indent=4)
                self.write(self.place(dump, f"output.{index}.json"), text)

    def add_tensor(self, dump: Dump, tensor: Tensor) -> None:
        dtype, target, suffix = dtype_named(tensor.dtype), None, f"{tensor.role}.{tensor.index}"
        if tensor.state != "intact":
            if tensor.state == "null":
                self.notice(dump, tensor, "has no data: its address was null")
            return
        shape = tensor.shape
        if not dtype.bits:
            if tensor.role not in _RAW_ROLES:
                self.notice(dump, tensor, f"stays raw bytes: the encoding of {tensor.dtype} is not known")
            shape = (tensor.size,)
            tensor = replace(tensor, dtype="UINT8", layout=Layout("ND", shape))
        elif self.target:
            try:
                shape, target = _planned_shape(tensor.layout, tensor.dtype, self.target), self.target
            except ArgumentError as error:
                self.notice(dump, tensor, f"stays as stored: {error}")
        shape = shape or (1,)
        if tensor.role in _RAW_ROLES:
            suffix, header = f"{_RAW_ROLES[tensor.role]}.{tensor.index}.bin", b""
        else:
            suffix += f".{'x'.join(map(str, shape))}.npy" if target else ".npy"
            header = npy_header(dtype.in_npy, shape)
        payload = tensor._payload(self.paths)
        self.paths += [dump.path, self.place(dump, suffix)]
        self.queue.append(_Conversion(payload, target, header, len(self.paths) - 1))

    def add_other(self, dump: Dump) -> None:
        """An MC2 file's regions are arrays too."""
        try:
            opened = open_dump(dump.path)
            arrays = opened.regions if isinstance(opened, PackedDump | WindowDump) else {}
        except (OSError, FormatError) as error:
            found = self.result.notices if dump.name.kind == "unsupported" else self.result.problems
            if not dump.name.doubtful:
                found.append(Problem(dump.path, cause(error).removeprefix(f"{dump.path}: ")))
            return
        if opened.problem:
            self.result.problems.append(Problem(dump.path, opened.problem))
        if isinstance(opened, StatisticsDump):
            self.result.notices.append(Problem(dump.path, "holds statistics, not tensors"))
        for name, array in arrays.items():
            header = npy_header(array.dtype.str, array.shape)
            self.write(self.place(dump, f"{name}.npy"), header, array.tobytes())

    def write(self, path: str, *parts: bytes) -> None:
        write_file(path, *parts)
        self.result.files.append(path)

    def flush(self) -> None:
        results = _core.convert_tensors(self.paths, msgspec.msgpack.encode(self.queue))
        for conversion, failure in zip(self.queue, msgspec.msgpack.decode(results), strict=True):
            source, written = self.paths[conversion.out - 1 : conversion.out + 1]
            if failure:
                self.result.problems.append(Problem(source, f"cannot write {written}: {failure}"))
            else:
                self.result.files.append(written)
        self.paths, self.queue = [], []
