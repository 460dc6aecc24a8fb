"""An operator's dump, an overflow record's file or an exception file: all share one container."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from operator import attrgetter

from gedump.errors import FormatError
from gedump.formats.container import SLICE_ATTRIBUTE, Contents, Role, Tensor, read_containers
from gedump.formats.files import read_range
from gedump.formats.names import OVERFLOW_NAME, Name
from gedump.formats.overflow_record import OverflowRecord, parse_record
from gedump.formats.slices import Slice, group_slices, merge, missing_slices, slice_of, with_own_shapes
from gedump.formats.tree import Dump, Problem

_MAX_RECORD_SIZE = 1 << 16


class OperatorDump:
    """The header of one file. A damaged file yields its intact tensors, and `problem`."""

    def __init__(self, path: str, name: Name, contents: Contents) -> None:
        self.path = path
        is_overflow = name.kind == "data" and not name.op_type and contents.op_name == OVERFLOW_NAME
        self.kind = "overflow" if is_overflow else name.kind
        self.op_name, self.op_type = contents.op_name or name.op_name, name.op_type
        self.task_id, self.stream_id = name.task_id, name.stream_id
        self.version, self.dump_time = contents.version, contents.dump_time
        self.attributes = dict(contents.attributes)
        self.dfx_message = contents.dfx_message
        self.tensors = self._stated = contents.tensors
        self.problem = contents.problem
        self._time = name.time or contents.dump_time
        self._slice: Slice | None = None
        if text := self.attributes.get(SLICE_ATTRIBUTE):
            try:
                self._slice = slice_of(text, self.op_name, name)
                self.tensors = with_own_shapes(self.tensors, text, self._slice.index)
            except FormatError as error:
                self.problem = self.problem or str(error)
            unplaced = next((tensor for tensor in self.tensors if tensor.state == "slice"), None)
            self.problem = self.problem or (unplaced._absence() if unplaced else None)

    def _with_role(self, role: Role) -> list[Tensor]:
        return [tensor for tensor in self.tensors if tensor.role == role]

    @property
    def inputs(self) -> list[Tensor]:
        return self._with_role("input")

    @property
    def outputs(self) -> list[Tensor]:
        return self._with_role("output")

    @property
    def buffers(self) -> list[Tensor]:
        return self._with_role("buffer")

    @property
    def workspaces(self) -> list[Tensor]:
        return self._with_role("workspace")

    def overflow_records(self) -> list[OverflowRecord]:
        """Empty unless this is an `Opdebug` file."""
        if self.kind != "overflow":
            return []
        if not self.outputs:
            raise FormatError("the file holds no overflow record")
        return [
            parse_record(read_range(self.path, tensor.offset, min(tensor.size, _MAX_RECORD_SIZE)))
            for tensor in self.outputs
        ]

    def __repr__(self) -> str:
        name = " ".join(filter(None, [self.op_type, self.op_name])) or self.kind
        return f"<OperatorDump {name}: {len(self.inputs)} inputs, {len(self.outputs)} outputs>"


def read_operator_dumps(dumps: Sequence[Dump], problems: list[Problem]) -> list[tuple[Dump, OperatorDump]]:
    """Those that have a header."""
    opened = []
    for dump, contents in zip(dumps, read_containers([dump.path for dump in dumps]), strict=True):
        if not isinstance(contents, str):
            opened.append((dump, operator := OperatorDump(dump.path, dump.name, contents)))
            if operator.problem:
                problems.append(Problem(dump.path, operator.problem))
        elif not dump.name.doubtful:
            problems.append(Problem(dump.path, contents))
    return opened


def executions(opened: Sequence[tuple[Dump, OperatorDump]]) -> list[list[tuple[Dump, OperatorDump]]]:
    """The files of each execution of an operator: one, or its slices. By folder, then in order of time."""
    by_folder = defaultdict(list)
    for pair in sorted(opened, key=lambda pair: (pair[1]._time, pair[1].task_id or 0)):
        by_folder[pair[0].folder].append(pair)
    return [
        members
        for files in by_folder.values()
        for members in group_slices(files, lambda pair: pair[1]._slice)
    ]


def whole_tensors(files: Sequence[OperatorDump], problems: list[Problem]) -> list[Tensor]:
    """The inputs and outputs of one execution, with its slices merged."""
    first = files[0]
    if first._slice is None:
        return [tensor for tensor in first.tensors if tensor.role in ("input", "output")]
    if missing := missing_slices(list(map(attrgetter("_slice"), files))):
        problems.append(Problem(first.path, missing))
        return []
    by_thread = {file._slice.index: file._stated for file in files if file._slice}
    tensors = merge(first.attributes[SLICE_ATTRIBUTE], dict(by_thread))
    if sum(tensor.role == "output" for tensor in tensors) < len(first.outputs):
        problems.append(Problem(first.path, f"the slices of {first._slice.operator} do not fit together"))
    return tensors
