"""Record and explain the dumps of Huawei Ascend NPUs.

The names in `__all__` are the public interface; the modules behind them are private.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from gedump._core import BlockStage, DumpParams, ExceptionDump, Header, collect, gather
    from gedump.analysis.pipeline import analyze
    from gedump.errors import GedumpError
    from gedump.formats.conversion import convert
    from gedump.formats.opening import open
    from gedump.tensor_data import Placement, TensorData, TensorOperation

__all__ = [
    "BlockStage",
    "DumpParams",
    "ExceptionDump",
    "GedumpError",
    "Header",
    "Placement",
    "TensorData",
    "TensorOperation",
    "analyze",
    "collect",
    "convert",
    "gather",
    "open",
]

# Loaded on first use, so that a command pays only for what it needs.
_HOMES = {
    "_core": "BlockStage DumpParams ExceptionDump Header collect gather __version__",
    "analysis.pipeline": "analyze",
    "errors": "GedumpError",
    "formats.conversion": "convert",
    "formats.opening": "open",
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
