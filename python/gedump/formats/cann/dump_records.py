"""Turns operator dumps, statistics, overflow records and exception files into records."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import msgspec

from gedump import _core
from gedump.errors import FormatError, cause
from gedump.formats.cann.container import OUTPUT_NAMES, Contents
from gedump.formats.cann.eager import as_part_of_call
from gedump.formats.cann.faults import task_fault, window_states
from gedump.formats.cann.operator_dump import OperatorDump, open_containers
from gedump.formats.cann.statistics_csv import StatisticsDump, open_statistics
from gedump.formats.folders import where_of
from gedump.formats.names import (
    Name,
    name_of,
)
from gedump.formats.reader import Request, unread
from gedump.formats.recognition import dump_kind
from gedump.records.base import Execution, Overflow, Record
from gedump.records.tensor import Tensor, bind
from gedump.records.where import Moment
from gedump.storage.batch import ReadError, call_core
from gedump.storage.file import File
from gedump.translation import N_, tr

_UNSUPPORTED = {"core image": N_("AI Core image (.core)"), "MoeEp region": N_("MoeEp region dump")}


class _Header(msgspec.Struct, gc=False):
    """`Contents`, with the tensors left packed."""

    tensors: msgspec.Raw
    problem: str | None
    is_checked: bool
    is_clean: bool
    op_name: str = ""
    dump_time: int = 0
    dfx_message: str = ""
    attributes: list[tuple[str, str]] = []

    def opened(self, file: File) -> OperatorDump:
        fields = {name: getattr(self, name) for name in Contents.__struct_fields__ if hasattr(self, name)}
        fields["tensors"] = bind(msgspec.msgpack.decode(self.tensors, type=list[Tensor]), file)
        return OperatorDump(file, Contents(**fields))


def _execution(file: File, name: Name, header: _Header) -> Execution:
    execution = Execution(
        file,
        where_of(file.folder),
        name.at if name.at.micros else Moment(header.dump_time),
        op_name=header.op_name or name.op_name or file.name,
        op_type=name.op_type,
        packed=bytes(header.tensors),
        is_checked=header.is_checked,
        is_clean=header.is_clean,
        task_id=name.task_id,
        stream_id=name.stream_id,
        context_id=name.context_id,
    )
    return as_part_of_call(execution) if "L2" in name.op_type or "_L0" in name.op_type else execution


def read_dumps(files: Sequence[File], request: Request) -> Iterator[Record]:
    headers = call_core(_core.read_containers, [file.span for file in files], _Header, request.statistics)
    for file, header in zip(files, headers, strict=True):
        name = name_of(file)
        if isinstance(header, ReadError):
            yield unread(file, header, "operators" if not name or name.kind == "data" else "nothing")
        elif name and name.kind == "data" and not header.attributes and not header.problem:
            yield _execution(file, name, header)
        else:
            yield from _records(header.opened(file), header, request)


def _records(dump: OperatorDump, header: _Header, request: Request) -> Iterator[Record]:
    """For all but the plain operator dumps, whose tensors need no second look."""
    file, problem = dump.file, dump.problem
    # Someone who compares two exception files means their arguments.
    is_operator = dump.kind == "data" or (
        dump.kind == "exception" and request.operators_only and file.is_named
    )
    if not is_operator and request.operators_only:
        return
    try:
        if is_operator:
            execution = _execution(file, dump.file_name, header)
            execution.part = dump.part or execution.part
            execution.packed = msgspec.msgpack.encode(dump.stated)
            if names := dump.attributes.get(OUTPUT_NAMES):
                execution.output_names = tuple(names.split("\n"))
            yield execution
        elif dump.kind == "exception":
            fault = task_fault(dump)
            yield fault
            yield from window_states(dump, fault)
        else:
            yield from _overflows(dump)
    except (OSError, FormatError) as error:
        problem = problem or cause(error)
    if problem:
        yield unread(file, problem, "operators" if is_operator else "nothing")


def _overflows(dump: OperatorDump) -> Iterator[Overflow]:
    for record in dump.overflow_records():
        if not record.reporter:
            raise FormatError(tr("the overflow record is blank: no unit has a status"))
        where, file_ids = where_of(dump.file.folder), (dump.task_id, dump.stream_id)
        yield Overflow(dump.file, where, dump.at, record.causes, record.reporter.fields, file_ids)


def read_statistics(files: Sequence[File], request: Request) -> Iterator[Record]:
    headers = call_core(_core.summarize_statistics, [file.span for file in files], _Header)
    for file, header in zip(files, headers, strict=True):
        if isinstance(header, ReadError):
            yield unread(file, header, "operators")
            continue
        execution = _execution(file, name_of(file) or Name("statistics"), header)
        execution.source = "statistics" if execution.source == "tensors" else execution.source
        yield execution
        if header.problem:
            yield unread(file, header.problem, "operators")


def open_dumps(files: Sequence[File], request: Request) -> list[OperatorDump | ReadError]:
    return open_containers(files, statistics=request.statistics)


def open_tables(files: Sequence[File], request: Request) -> list[StatisticsDump | ReadError]:
    return open_statistics(files)


def refuse(files: Sequence[File], request: Request) -> list[ReadError]:
    names = (tr(_UNSUPPORTED[dump_kind(file.name) or ""]) for file in files)
    return [ReadError("unsupported", tr("{name} files are not supported", name=name)) for name in names]


def read_unsupported(files: Sequence[File], request: Request) -> Iterator[Record]:
    for file, refusal in zip(files, refuse(files, request), strict=True):
        yield unread(file, refusal, "nothing")
