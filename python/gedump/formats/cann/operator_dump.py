"""An operator's dump, an overflow record's file or an exception file: all share one container."""

from __future__ import annotations

from collections.abc import Sequence

from gedump.errors import FormatError, cause
from gedump.formats.cann.container import SLICE_ATTRIBUTE, Contents, read_containers
from gedump.formats.cann.overflow_record import OverflowRecord, parse_record
from gedump.formats.cann.slices import leave_out_padding, slice_of, with_own_shapes
from gedump.formats.names import EXCEPTION_FOLDER, OVERFLOW_NAME, Kind, Name, name_of
from gedump.records.base import Part
from gedump.records.tensor import Role, Tensor
from gedump.records.where import Moment
from gedump.storage.batch import ReadError
from gedump.storage.file import File
from gedump.translation import tr

_MAX_RECORD_SIZE = 1 << 16


class OperatorDump:
    """The header of one file. A damaged file yields its intact tensors, and `problem`."""

    def __init__(self, file: File, contents: Contents) -> None:
        self.path, self.file = file.path, file
        known_name = name_of(file)
        self.kind = kind_of(known_name, contents, file)
        self.file_name = name = known_name or Name(self.kind)
        self.op_name, self.op_type = contents.op_name or name.op_name, name.op_type
        self.task_id, self.stream_id = name.task_id, name.stream_id
        self.version, self.dump_time = contents.version, contents.dump_time
        self.attributes = dict(contents.attributes)
        self.dfx_message = contents.dfx_message
        self.tensors = self.stated = contents.tensors
        self.problem = contents.problem
        self.at = name.at if name.at.micros else Moment(contents.dump_time)
        self.part: Part | None = None
        if text := self.attributes.get(SLICE_ATTRIBUTE):
            try:
                self.part = slice_of(text, self.op_name, name)
                leave_out_padding(self.stated, self.part)
                self.tensors = with_own_shapes(self.stated, text, self.part.index)
            except (OSError, FormatError) as error:
                self.problem = self.problem or cause(error)
            unplaced = next((tensor for tensor in self.tensors if tensor.state == "slice"), None)
            self.problem = self.problem or (unplaced.absence() if unplaced else None)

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
            raise FormatError(tr("the file holds no overflow record"))
        return [
            parse_record(self.file.span.read(tensor.offset, min(tensor.size, _MAX_RECORD_SIZE)))
            for tensor in self.outputs
        ]

    def __repr__(self) -> str:
        name = " ".join(filter(None, [self.op_type, self.op_name])) or self.kind
        return f"<OperatorDump {name}: {len(self.inputs)} inputs, {len(self.outputs)} outputs>"


def kind_of(name: Name | None, contents: Contents, file: File) -> Kind:
    """The name decides. Without one, the header does."""
    if name and name.kind in ("data", "overflow", "exception"):
        return name.kind
    if contents.op_name == OVERFLOW_NAME:
        return "overflow"
    # Only the host's writer of exception files leaves out all dtypes, or says what kind an argument is.
    is_untyped = bool(contents.tensors) and all(tensor.dtype == "UNDEFINED" for tensor in contents.tensors)
    has_kinds = any(tensor.input_type for tensor in contents.tensors)
    is_exception = contents.dfx_message or is_untyped or has_kinds or EXCEPTION_FOLDER in file.folder.location
    return "exception" if is_exception else "data"


def open_containers(files: Sequence[File], *, statistics: bool = False) -> list[OperatorDump | ReadError]:
    return [
        contents if isinstance(contents, ReadError) else OperatorDump(file, contents)
        for file, contents in zip(files, read_containers(files, statistics=statistics), strict=True)
    ]
