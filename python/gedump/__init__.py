"""Record and explain the dumps of Huawei Ascend NPUs.

The names in `__all__` are the public interface; the modules behind them are private.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from gedump._core import BlockStage, DumpParams, ExceptionDump, Header, collect, gather
    from gedump.analysis.comparison.pipeline import compare
    from gedump.analysis.pipeline import analyze
    from gedump.config.dump_config import DumpConfig
    from gedump.errors import ConfigError, DeviceError, GedumpError, Status, StatusError
    from gedump.formats.conversion import convert
    from gedump.formats.opening import open
    from gedump.frontends.onnx_capture import capture
    from gedump.manager.facade import ModelDumpManager
    from gedump.manager.profiling import ProfilingRecord
    from gedump.runtime.acl import AclRuntime
    from gedump.runtime.host import HostRuntime
    from gedump.runtime.launch_records import ArgsContext, FuncContext, LaunchContext, OpMemInfo, StreamInfo
    from gedump.runtime.launches import LaunchManager
    from gedump.runtime.protocol import Runtime, TaskFailure
    from gedump.runtime.records import (
        ModelDumpInfo,
        Om2L0ArgKind,
        Om2L0ArgSlotInfo,
        Om2L0TaskRawInfo,
        Om2TaskInfo,
        Om2TaskIoEntry,
        Om2Tensor,
        OpDescInfo,
        OpDescInfoId,
    )
    from gedump.tensor_data import Placement, TensorData, TensorOperation

__all__ = [
    "AclRuntime",
    "ArgsContext",
    "BlockStage",
    "ConfigError",
    "DeviceError",
    "DumpConfig",
    "DumpParams",
    "ExceptionDump",
    "FuncContext",
    "GedumpError",
    "Header",
    "HostRuntime",
    "LaunchContext",
    "LaunchManager",
    "ModelDumpInfo",
    "ModelDumpManager",
    "Om2L0ArgKind",
    "Om2L0ArgSlotInfo",
    "Om2L0TaskRawInfo",
    "Om2TaskInfo",
    "Om2TaskIoEntry",
    "Om2Tensor",
    "OpDescInfo",
    "OpDescInfoId",
    "OpMemInfo",
    "Placement",
    "ProfilingRecord",
    "Runtime",
    "Status",
    "StatusError",
    "StreamInfo",
    "TaskFailure",
    "TensorData",
    "TensorOperation",
    "analyze",
    "capture",
    "collect",
    "compare",
    "convert",
    "gather",
    "open",
]

# Loaded on first use, so that a command pays only for what it needs.
_HOMES = {
    "_core": "BlockStage DumpParams ExceptionDump Header collect gather __version__",
    "analysis.comparison.pipeline": "compare",
    "analysis.pipeline": "analyze",
    "config.dump_config": "DumpConfig",
    "errors": "ConfigError DeviceError GedumpError Status StatusError",
    "formats.conversion": "convert",
    "formats.opening": "open",
    "frontends.onnx_capture": "capture",
    "manager.facade": "ModelDumpManager",
    "manager.profiling": "ProfilingRecord",
    "runtime.acl": "AclRuntime",
    "runtime.host": "HostRuntime",
    "runtime.launch_records": "ArgsContext FuncContext LaunchContext OpMemInfo StreamInfo",
    "runtime.launches": "LaunchManager",
    "runtime.protocol": "Runtime TaskFailure",
    "runtime.records": (
        "ModelDumpInfo Om2L0ArgKind Om2L0ArgSlotInfo Om2L0TaskRawInfo "
        "Om2TaskInfo Om2TaskIoEntry Om2Tensor OpDescInfo OpDescInfoId"
    ),
    "tensor_data": "Placement TensorData TensorOperation",
}


def __getattr__(name: str) -> object:
    for module, names in _HOMES.items():
        if name in names.split():
            value = globals()[name] = getattr(import_module(f"gedump.{module}"), name)
            return value
    raise AttributeError(f"module 'gedump' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
