"""What `LaunchManager` keeps of a launch."""

from __future__ import annotations

from typing import Literal

import msgspec
from msgspec.structs import replace


class StreamInfo(msgspec.Struct):
    binded: bool = False
    """Work on the stream goes into a model instead of running now."""
    subscribed: bool = False


class FuncContext(msgspec.Struct, frozen=True, gc=False):
    kernel_name: str
    binary: bytes = b""
    """The whole ELF file."""
    core_type: Literal["mix", "vector", "cube", "aicpu"] = "mix"
    tiling_key: int | None = None


class ArgsContext(msgspec.Struct, frozen=True, gc=False):
    data: bytes = b""
    tiling: bytes = b""

    def __post_init__(self) -> None:
        # The caller's buffer may be refilled for the next launch.
        if type(self.data) is not bytes or type(self.tiling) is not bytes:
            msgspec.structs.force_setattr(self, "data", bytes(self.data))
            msgspec.structs.force_setattr(self, "tiling", bytes(self.tiling))


class OpMemInfo(msgspec.Struct, kw_only=True):
    """The memory that a launch touches."""

    input_params_addr_infos: list[tuple[int, int]] = []
    """The address and length of each tensor argument, outputs and workspaces included."""
    input_num: int = 0
    skip_num: int = 0
    tiling_data_size: int = 0
    is_ffts: bool = False
    has_mc2_ctx: bool = False
    has_overflow_addr: bool = False
    overflow_addr: int = 0

    def copy(self) -> OpMemInfo:
        return replace(self, input_params_addr_infos=list(self.input_params_addr_infos))

    def clear(self) -> None:
        """The overflow address belongs to the device, not to a launch, so it stays."""
        self.input_params_addr_infos = []
        self.input_num = self.skip_num = self.tiling_data_size = 0
        self.is_ffts = self.has_mc2_ctx = False


class LaunchContext(msgspec.Struct):
    launch_id: int
    device_id: int
    func_context: FuncContext
    args_context: ArgsContext
    block_dim: int
    stream: int | None
    is_sink: bool
    cfg: object
    mem_info: OpMemInfo | None = None

    def __repr__(self) -> str:
        return f"<LaunchContext {self.launch_id} of device {self.device_id}: {self.func_context.kernel_name}>"
