"""`gedump.convert`: dumps to `.npy` files, under the names that msaccucmp gives them."""

from __future__ import annotations

import os
import re
import uuid
from collections import Counter
from functools import lru_cache
from typing import Any

import msgspec
from msgspec.structs import replace

from gedump import _core
from gedump.errors import ArgumentError, FormatError, cause
from gedump.formats.arrays.array_file import ArrayFile
from gedump.formats.arrays.npy import npy_header
from gedump.formats.cann.dump_records import read_dumps
from gedump.formats.cann.mapping import append_mapping
from gedump.formats.cann.operator_dump import OperatorDump
from gedump.formats.cann.overflow_record import vendor_json
from gedump.formats.cann.slices import whole_tensors
from gedump.formats.cann.statistics_csv import StatisticsDump
from gedump.formats.msprobe.module_dump import ModuleDump
from gedump.formats.names import MAX_NAME_SIZE, escape
from gedump.formats.reader import Request
from gedump.formats.readers import BY_NAME
from gedump.job.listing import Listing, list_files
from gedump.job.loading import Shape, batches_of, make_request, nothing_found, read_listing, with_progress
from gedump.job.ranks import rank_finder
from gedump.job.selection import Globs, Numbers, Selection
from gedump.job.store import Store
from gedump.records.base import Problem
from gedump.records.dtypes import dtype_named, format_called
from gedump.records.facts import Fact
from gedump.records.mc2 import RankState
from gedump.records.tensor import Layout, Payload, Tensor
from gedump.report.wording import say
from gedump.storage.batch import Progress, ReadError, call_core
from gedump.storage.file import File, Folder
from gedump.storage.writing import AnyPath, naming, write_file
from gedump.translation import tr

_RAW_ROLES = {"buffer": "l1buffer", "workspace": "space"}
_SLICE_MARKS = re.compile(r"_lxslice\d+(?=\.)|(?<=\.\d{16})\..*")


class Converted(msgspec.Struct, kw_only=True):
    """What `gedump.convert` returns."""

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
    out: bytes


def convert(
    path: AnyPath,
    output: AnyPath,
    *,
    format: str | None = None,
    op: Globs = None,
    ignore: Globs = None,
    step: Numbers = None,
    rank: Numbers = None,
    dtype: object = None,
    shape: Shape = None,
    progress: Progress | None = None,
) -> Converted:
    """Writes each tensor under `path` to the same place under `output`.

    `format` is "origin" or a format's name; without it, tensors keep their stored layout.
    """
    root, request = os.fspath(path), make_request(dtype, shape, statistics=False)
    selection, target = Selection(op, ignore, step, rank), format_called(format) if format else None
    try:
        listing = list_files([root], request)
        has_dumps = any(group.files for group in listing.groups)
        if selection:
            _narrow(listing, Store(request, selection))
        converter = _Converter(root, os.fspath(output), target, selection)
        result = converter.result
        result.problems += [Problem(record.file.path, record.message) for record in listing.unread]
        work = batches_of([group for group in listing.groups if BY_NAME[group.reader].has_arrays])
        for batch in with_progress(work, progress):
            for file, dump in zip(batch.files, BY_NAME[batch.reader].open(batch.files, request), strict=True):
                if not (isinstance(dump, ReadError) and batch.claim.is_tentative and not file.is_named):
                    converter.add_dump(file, dump)
            converter.flush()
        converter.add_merged_slices(request)
    finally:
        request.spool.close()
    if not result.files and not result.problems:
        if not has_dumps:
            message = say(nothing_found(root, listing.endings(), request))
        elif selection and not result.notices:
            message = say(Fact("files.nothing_left", selection=str(selection)))
        else:
            message = tr("no tensors found")
        result.problems.append(Problem(root, message))
    return result


def _narrow(listing: Listing, store: Store) -> None:
    """Keeps the files that `ls` lists with the same filters. Of a hang, it keeps only the chosen ranks."""
    read_listing(store, listing, None)
    store.finish()
    states, selection = store.of(RankState), store.selection
    rank_of = rank_finder(state.where for state in states)
    records = [item for kind, items in store.records.items() if kind is not RankState for item in items]
    for state in states:
        rank = rank_of(state.where) if state.rank is None else state.rank
        if selection.has_rank(rank) and selection.has_operator(state.operator):
            records.append(state)
    kept = {record.file.path for record in records} | {
        file.path for step in store.steps for file in step.files
    }
    listing.unread = [record for record in listing.unread if record.file.path in kept]
    for group in listing.groups:
        group.files = [file for file in group.files if file.path in kept]


@lru_cache(maxsize=1024)
def _planned_shape(layout: Layout, dtype: str, target: str) -> tuple[int, ...]:
    return tuple(_core.planned_shape(msgspec.msgpack.encode(layout), dtype, target))


class _Converter:
    """Collects a batch of conversions, for the core to run on all cores."""

    def __init__(self, root: str, output: str, target: str | None, selection: Selection) -> None:
        self.root = Folder.at(root if os.path.isdir(root) else os.path.dirname(root)).location
        self.output, self.target, self.selection = output, target, selection
        self.result = Converted()
        self.folders: dict[str, str] = {}
        self.taken: Counter[str] = Counter()
        self.queue: list[tuple[File, _Conversion]] = []
        self.sliced: list[File] = []

    def place(self, file: File, suffix: str) -> str:
        location = file.folder.location
        if location not in self.folders:
            below = [part for part in os.path.relpath(location, self.root).split(os.sep) if part != ".."]
            self.folders[location] = os.path.normpath(os.path.join(self.output, *below))
            with naming(self.folders[location]):
                os.makedirs(self.folders[location], exist_ok=True)
        folder = self.folders[location]
        # A name from mapping.csv is untrusted.
        name = f"{file.name}.{suffix}".replace("/", "_").replace("\\", "_").replace("\0", "_")
        if len(os.fsencode(name)) >= MAX_NAME_SIZE:
            digest = uuid.uuid3(uuid.NAMESPACE_DNS, name.encode(errors="replace").decode())
            alias = digest.hex + os.path.splitext(name)[1]
            append_mapping(folder, alias, name)
            name = alias
        path = os.path.join(folder, name)
        self.taken[path] += 1
        # Two hashed names can map to one real name, and neither file may be lost.
        return path if self.taken[path] == 1 else self.place(file, f"{self.taken[path]}.{suffix}")

    def notice(self, file: File, tensor: Tensor, text: str) -> None:
        self.result.notices.append(Problem(file.path, f"{tr(tensor.role)} {tensor.index} {text}"))

    def add_dump(self, file: File, dump: Any) -> None:
        if isinstance(dump, ReadError):
            found = self.result.notices if dump.kind == "unsupported" else self.result.problems
            found.append(Problem(file.path, dump.message))
            return
        problem = dump.problem
        try:
            self._add_contents(file, dump)
        except FormatError as error:
            problem = problem or cause(error).removeprefix(f"{file.path}: ")
        if problem:
            self.result.problems.append(Problem(file.path, problem))

    def _add_contents(self, file: File, dump: Any) -> None:
        saved = {
            name: item for name, item in getattr(dump, "arrays", {}).items() if item.state != "statistics"
        }
        if isinstance(dump, StatisticsDump) or (isinstance(dump, ModuleDump) and not saved):
            self.result.notices.append(Problem(file.path, tr("holds statistics, not tensors")))
        elif isinstance(dump, ArrayFile):
            for name, tensor in saved.items():
                if self.selection.has_operator(*dump.operator_of(name)):
                    self.add_tensor(replace(file, name=os.path.splitext(file.name)[0]), tensor, escape(name))
        elif not isinstance(dump, OperatorDump):
            for name, array in dump.regions.items():
                self.write(
                    self.place(file, f"{name}.npy"), npy_header(array.dtype.str, array.shape), array.tobytes()
                )
        elif dump.kind != "overflow":
            for tensor in dump.tensors:
                self.add_tensor(file, tensor)
            if dump.part:
                self.sliced.append(file)
        elif not dump.problem:
            for index, record in enumerate(dump.overflow_records()):
                text = msgspec.json.format(msgspec.json.encode(vendor_json(record)), indent=4)
                self.write(self.place(file, f"output.{index}.json"), text)

    def add_merged_slices(self, request: Request) -> None:
        store = Store(request, Selection())
        store.add(read_dumps(self.sliced, request))
        store.finish()
        for execution in (execution for step in store.steps for execution in step):
            tensors, problem = whole_tensors(execution)
            if problem:
                self.result.problems.append(Problem(execution.file.path, problem))
            whole = replace(execution.file, name=_SLICE_MARKS.sub("", execution.file.name))
            if whole != execution.file:
                for tensor in tensors:
                    self.add_tensor(whole, tensor)
            self.flush()

    def add_tensor(self, file: File, tensor: Tensor, name: str = "") -> None:
        dtype, target, suffix = dtype_named(tensor.dtype), None, name or f"{tensor.role}.{tensor.index}"
        if tensor.state != "intact":
            if tensor.state == "null":
                self.notice(file, tensor, tr("has no data: its address was null"))
            return
        shape = tensor.shape
        if not dtype.bits:
            if tensor.role not in _RAW_ROLES:
                self.notice(
                    file,
                    tensor,
                    tr("stays raw bytes: the encoding of {dtype} is not known", dtype=tensor.dtype),
                )
            shape = (tensor.size,)
            tensor = replace(tensor, dtype="UINT8", layout=Layout("ND", shape))
        elif self.target:
            try:
                shape, target = _planned_shape(tensor.layout, tensor.dtype, self.target), self.target
            except ArgumentError as error:
                self.notice(file, tensor, tr("stays as stored: {error}", error=error))
        shape = shape or (1,)
        if tensor.role in _RAW_ROLES:
            suffix, header = f"{_RAW_ROLES[tensor.role]}.{tensor.index}.bin", b""
        else:
            suffix += f".{'x'.join(map(str, shape))}.npy" if target else ".npy"
            header = npy_header(dtype.in_npy, shape)
        out = os.fsencode(self.place(file, suffix))
        self.queue.append((file, _Conversion(tensor.payload(), target, header, out)))

    def write(self, path: str, *parts: bytes) -> None:
        write_file(path, *parts)
        self.result.files.append(path)

    def flush(self) -> None:
        results = call_core(_core.convert_tensors, [conversion for _, conversion in self.queue], type(None))
        for (file, conversion), failure in zip(self.queue, results, strict=True):
            written = os.fsdecode(conversion.out)
            if failure:
                self.result.problems.append(
                    Problem(
                        file.path,
                        tr("cannot write {written}: {message}", written=written, message=failure.message),
                    )
                )
            else:
                self.result.files.append(written)
        self.queue = []
