"""torch_npu's status files, and the Python stacks that it writes beside its dumps."""

from __future__ import annotations

import re
import sys
from typing import Literal

import msgspec

from gedump.errors import FormatError
from gedump.formats.collectives.recorder import op_named, rank_in
from gedump.formats.folders import is_library, place_of
from gedump.records.collectives import Call, CallTrace, GroupConfig, PythonStack
from gedump.records.where import MAX_RANK, Moment
from gedump.storage.file import File
from gedump.translation import tr

_MAX_SIZE = 16 << 20
_FRAME = re.compile(r'File "(.{1,512})", line (\d+), in (.{1,200})')


class _LastCall(msgspec.Struct):
    pg_id: str
    comm_ids: str
    seq: int
    op_type: str
    status: str


class _Status(msgspec.Struct):
    last_comm_op: list[_LastCall] = []


def _content(file: File) -> bytes:
    if file.span.length() > _MAX_SIZE:
        raise FormatError(tr("the file is larger than the limit of {limit} MiB", limit=_MAX_SIZE >> 20))
    return file.span.read(0, _MAX_SIZE)


def read_status(file: File, name: re.Match[str]) -> CallTrace:
    try:
        last_calls = msgspec.json.decode(
            _content(file).decode("utf-8-sig", "replace"), type=_Status
        ).last_comm_op
    except msgspec.DecodeError as error:
        raise FormatError(tr("not a status file of torch_npu: {error}", error=error)) from None
    calls = [
        Call(
            group=last.pg_id,
            number=last.seq,
            op=op,
            state=_state(last.status, op),
            is_p2p=op in ("send", "recv"),
        )
        for last in last_calls
        for op in [op_named(last.op_type.replace("REDUCESCATTER", "reduce_scatter"))]
    ]
    return CallTrace(
        file,
        place_of(file, int(name["rank"])),
        Moment(int(name["start"]) * 1000),
        source="status",
        series=name["master"],
        groups={last.pg_id: GroupConfig("", sys.intern(last.comm_ids.strip())) for last in last_calls},
        calls=sorted(calls, key=lambda call: call.state != "finished"),
        total=len(calls),
        world_size=min(int(name["size"]), MAX_RANK),
    )


def _state(status: str, op: str) -> Literal["queued", "started", "finished"]:
    """A send or a receive has no start event, so the file shows "start" as soon as it is queued."""
    if status != "start":
        return "finished"
    return "queued" if op in ("send", "recv") else "started"


def read_stack(file: File) -> list[PythonStack]:
    threads = re.split(r"^thread ", _content(file).decode(errors="replace"), flags=re.MULTILINE)
    main = next((thread for thread in threads if "MainThread" in thread[:40]), "")
    frames = [frame for frame in _FRAME.findall(main) if not is_library(frame[0])]
    named = rank_in(file.name)
    if not frames or not named:
        return []
    path, line, function = frames[-1]
    return [PythonStack(file, place_of(file, named[1]), Moment(), f"{path}:{line} in {function.strip()}")]
