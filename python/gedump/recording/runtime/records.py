"""How a model describes itself and its tasks. The fields are the graph engine's."""

from __future__ import annotations

from collections.abc import Sequence
from enum import IntEnum

import msgspec

NO_OFFSET = (1 << 64) - 1
ANY_ID = (1 << 32) - 1
FORMAT_ND = 2


class ModelDumpInfo(msgspec.Struct, frozen=True):
    model_id: int = 0
    model_name: str | None = ""
    root_graph_name: str | None = ""
    device_id: int = 0
    rt_model_handle: int | None = 0
    """Overflow dump needs it. On `HostRuntime`, any number but 0 that no other model has."""
    step_id_addr: int = 0
    loop_cond_addr: int = 0
    iterations_per_loop_addr: int = 0


class Om2Tensor(msgspec.Struct, frozen=True, gc=False):
    """`data_type` is in the numbering of dump files: 1 is float32, 2 float16."""

    device_address: int = 0
    size: int = 0
    data_type: int = 0
    format: int = FORMAT_ND
    shape_dims: Sequence[int] = ()
    origin_shape: Sequence[int] = ()
    """Lets readers undo a tiled format."""


class Om2TaskIoEntry(msgspec.Struct, frozen=True, gc=False):
    tensor: Om2Tensor | None
    offset: int = NO_OFFSET
    """Where the task's argument buffer holds the tensor's address."""


class Om2L0ArgKind(IntEnum):
    INPUT = 0
    OUTPUT = 1
    WORKSPACE = 2
    TILING = 3
    SHAPE_INFO = 4
    LEVEL1_DESC = 5
    PLACEHOLDER = 6
    CUSTOM_VALUE = 7
    FFTS_ADDR = 8
    EVENT_ADDR = 9
    OVERFLOW_ADDR = 10
    EMPTY_ADDR = 11


class Om2L0ArgSlotInfo(msgspec.Struct, frozen=True):
    kind: int
    flags: int = 0
    args_offset: int = 0
    value: int = 0
    related_index: int = 0
    event_id: int = 0
    level1_target_offset: int = 0


class Om2L0TaskRawInfo(msgspec.Struct, frozen=True):
    version: int = 1
    need_assert_or_printf: int = 0
    args: Sequence[Om2L0ArgSlotInfo] = ()


class Om2TaskInfo(msgspec.Struct, frozen=True):
    """One kernel launch of a model. A bare `Om2Tensor` stands for an entry without an offset."""

    op_name: str | None = ""
    op_type: str | None = ""
    task_id: int = 0
    stream_id: int = 0
    context_id: int = 0
    thread_id: int = 0
    block_dim: int = 1
    op_desc_id: int = 0
    args_base: int = 0
    args_size: int = 0
    inputs: Sequence[Om2TaskIoEntry | Om2Tensor] = ()
    outputs: Sequence[Om2TaskIoEntry | Om2Tensor] = ()
    workspace_addrs: Sequence[int] = ()
    workspace_sizes: Sequence[int] = ()
    task_type: int = 0
    stream: int = 0
    is_raw_address: bool = False
    l0_exception_dump_info: Om2L0TaskRawInfo | None = None
    launch_begin: int = 0
    original_op_names: str | None = None
    input_mem_size: int = 0
    output_mem_size: int = 0
    workspace_mem_size: int = 0
    weight_mem_size: int = 0
    mc2_region_addr: int = 0
    """For an MC2 kernel, the region that its `ExceptionDump` writes."""
    mc2_exec_slots: int = 1

    def slot_address(self, offset: int) -> int | None:
        """The address of the pointer to a tensor, unless the tensor's own address counts."""
        is_direct = self.is_raw_address or not self.args_base or offset == NO_OFFSET
        return None if is_direct else self.args_base + offset


class OpDescInfoId(msgspec.Struct, frozen=True, gc=False):
    """In a query, 2**32 - 1 matches any task, stream, context or thread."""

    task_id: int = 0
    stream_id: int = 0
    context_id: int = ANY_ID
    thread_id: int = ANY_ID
    device_id: int = 0


class OpDescInfo(msgspec.Struct, kw_only=True):
    op_name: str
    op_type: str
    id: OpDescInfoId
    block_dim: int
    args: int
    args_size: int
    space_addrs: list[int]
    workspace_bytes: list[int]
    input_format: list[int]
    input_shape: list[list[int]]
    input_data_type: list[int]
    input_addrs: list[int]
    input_size: list[int]
    output_format: list[int]
    output_shape: list[list[int]]
    output_data_type: list[int]
    output_addrs: list[int]
    output_size: list[int]
