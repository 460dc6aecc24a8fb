"""The container that operator dumps, overflow records and exception files share."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import msgspec

from gedump import _core
from gedump.records.tensor import Tensor, bind
from gedump.storage.batch import ReadError, call_core
from gedump.storage.file import File
from gedump.storage.writing import write_file

SLICE_ATTRIBUTE = "_sgt_json_info"
OUTPUT_NAMES = "gedump.output_names"
"""The attribute in which a capture keeps its graph's names for the outputs, one to a line."""


class Contents(msgspec.Struct, kw_only=True, gc=False):
    version: str = ""
    op_name: str = ""
    dump_time: int = 0
    dfx_message: str = ""
    attributes: list[tuple[str, str]] = []
    tensors: list[Tensor] = []
    """Inputs, outputs, buffers, workspaces: the order of the payloads."""
    problem: str | None = None


def read_containers(files: Sequence[File], *, statistics: bool = False) -> list[Contents | ReadError]:
    results = call_core(_core.read_containers, [file.span for file in files], Contents, statistics)
    for file, contents in zip(files, results, strict=True):
        if isinstance(contents, Contents):
            bind(contents.tensors, file)
    return results


def write_container(path: str, contents: Contents, payloads: Sequence[Any]) -> None:
    """`payloads` are the buffers of the tensors that have data, in order."""
    write_file(path, _core.encode_container(msgspec.msgpack.encode(contents)), *payloads, is_dump=True)
