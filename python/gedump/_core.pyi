from collections.abc import Callable, Sequence
from os import PathLike
from typing import Any, Protocol, TypeAlias, final

import numpy as np
from numpy.typing import NDArray
from typing_extensions import Buffer, Self

_Bytes: TypeAlias = Buffer | NDArray[Any]
_Path: TypeAlias = str | PathLike[str]
_Manager: TypeAlias = Callable[[int, Any], int | None]

class _Memory(Protocol):
    def read(self, addr: int, size: int, /) -> _Bytes: ...

__version__: str
DTYPES: bytes
FORMATS: list[str]
MAX_WORLD_SIZE: int
REGION_SIZE: int
WINDOW_SIZE: int

@final
class Header:
    header_magic: int
    major_version: int
    minor_version: int
    patch_version: int
    op_type: int
    stage_num: int
    tiling_data_size: int
    num_blocks: int
    dump_count: int
    exec_times: list[int]
    def __new__(
        cls,
        header_magic: int = ...,
        major_version: int = ...,
        minor_version: int = ...,
        patch_version: int = ...,
        op_type: int = ...,
        stage_num: int = ...,
        tiling_data_size: int = ...,
        num_blocks: int = ...,
        dump_count: int = ...,
        exec_times: Sequence[int] = ...,
    ) -> Self: ...
    @staticmethod
    def from_bytes(data: _Bytes) -> Header: ...
    def to_bytes(self) -> bytes: ...

@final
class BlockStage:
    current_stage: int
    stage_cycle: list[int]
    def __new__(cls, current_stage: int = ..., stage_cycle: Sequence[int] = ...) -> Self: ...
    @staticmethod
    def from_bytes(data: _Bytes) -> BlockStage: ...
    def to_bytes(self) -> bytes: ...

@final
class DumpParams:
    dump_addr: int
    block_count: int
    block_len: int
    src_stride: int
    def __new__(
        cls, dump_addr: int = ..., block_count: int = ..., block_len: int = ..., src_stride: int = ...
    ) -> Self: ...
    @staticmethod
    def from_bytes(data: _Bytes) -> DumpParams: ...
    def to_bytes(self) -> bytes: ...

@final
class ExceptionDump:
    def __new__(
        cls,
        stage_num: int,
        num_blocks: int,
        *,
        core: int = 0,
        is_aiv: bool = True,
        op_type: int = 0,
        exec_slots: int = 1,
        version: Sequence[int] = ...,
    ) -> Self: ...
    def init(
        self, region: _Bytes, tiling: _Bytes | None = None, *, tiling_size: int | None = None
    ) -> None: ...
    def update_stage(self, stage: int, cycle: int | None = None) -> None: ...
    def dump(
        self,
        addr: int,
        size: int | None = None,
        block_len: int | None = None,
        src_stride: int | None = None,
        *,
        block_count: int | None = None,
    ) -> None: ...

@final
class Collected:
    @property
    def data(self) -> bytes: ...
    @property
    def failed_entries(self) -> list[int]: ...
    @property
    def failed_sections(self) -> list[str]: ...

class TensorDataBase:
    size: int
    _placement: int
    def __new__(
        cls, addr: int = 0, manager: _Manager | None = None, size: int = 0, placement: int = ...
    ) -> Self: ...
    @property
    def handle(self) -> int: ...
    @property
    def manager(self) -> _Manager | None: ...
    def get_addr(self) -> int: ...
    def free(self) -> None: ...
    def set_addr(self, addr: int, manager: _Manager | None = None) -> None: ...
    def is_shared_with(self, other: TensorDataBase) -> bool: ...
    def share_from(self, other: TensorDataBase) -> None: ...
    def release(self) -> tuple[int, _Manager | None]: ...
    def assign(self, other: TensorDataBase) -> None: ...
    def _destroy(self) -> None: ...

class _HostManager:
    def __call__(self, handle: int, operation: int) -> int: ...
    def allocate(self, size: int) -> int: ...
    def view(self, handle: int) -> NDArray[np.uint8]: ...

host_manager: _HostManager

def gather(
    source: _Bytes,
    block_count: int,
    block_len: int,
    src_stride: int,
    *,
    offset: int = 0,
    out: _Bytes | None = None,
) -> NDArray[np.uint8]: ...
def collect(memory: _Memory, region_addr: int, *, exec_slots: int = 1) -> Collected: ...
def write_file(path: _Path, parts: Sequence[_Bytes], *, is_dump: bool) -> None: ...
def unpack(data: _Bytes, dtype: str, count: int) -> NDArray[np.uint8]: ...
def widen(data: _Bytes, dtype: str) -> NDArray[np.float32]: ...

# These take or return MessagePack. In a list of results, a string is the cause of a failure.
def parse_packed(head: bytes, file_size: int) -> bytes: ...
def read_windows(paths: Sequence[_Path]) -> bytes: ...
def read_containers(paths: Sequence[_Path]) -> bytes: ...
def scan_containers(paths: Sequence[_Path]) -> bytes: ...
def encode_container(contents: bytes) -> bytes: ...
def convert_tensors(paths: Sequence[_Path], conversions: bytes) -> bytes: ...
def planned_shape(layout: bytes, dtype: str, target: str) -> list[int]: ...
def rearrange(
    data: _Bytes, item_size: int, layout: bytes, target: str, dtype: str
) -> tuple[NDArray[np.uint8], list[int]]: ...
def statistics(data: _Bytes, dtype: str) -> bytes: ...
