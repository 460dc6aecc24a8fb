"""What a dump's file name says about it."""

from __future__ import annotations

import re
from datetime import datetime
from typing import Literal, TypeAlias

import msgspec

from gedump.records.where import Moment
from gedump.storage.file import File

Kind: TypeAlias = Literal["data", "statistics", "overflow", "exception", "mc2", "core image", "MoeEp region"]

MC2_PREFIX = "mc2_exception_info_"
OVERFLOW_TYPE = "Opdebug"
OVERFLOW_NAME = "Node_OpDebug"
EXCEPTION_FOLDER = "extra-info/data-dump"
NO_ID = 65535
MAX_NAME_SIZE = 255

_DEBUG_SIBLINGS = ("args_info_", "tiling_data_", "comm_context_", "workspace_seg", "peermem_")
_OTHER_PREFIXES = (MC2_PREFIX, OVERFLOW_TYPE, "exception_info.")
_STAMP = re.compile(r"\d{16}")
# Nearly all files have this form, which is matched several times faster.
_USUAL_NAME = re.compile(r"([^.]*)\.([^.]*)\.(\d{1,10})\.(\d{1,10})\.(\d{16})(\.csv)?", re.ASCII)
# The other patterns are compiled on first use, since a log needs none of them.
_MC2 = rf"(?a){MC2_PREFIX}([^.]+)\.(\d+)\.(\d+)\.(\d{{17}})(\..+\.bin)?"
# type.name[.dump number].task[.stream].time[.task type.context.thread[.device]][.csv]
_DATA = (
    r"(?as)([^.]*)\.(.*?)(?:\.\d+(?=\.\d+\.\d+\.\d{16}))?\.(\d+)(?:\.(\d+))?\.(%s)"
    r"(?:\.(?:\d|FFTSPLUS)\.(\d+)\.(\d+)(?:\.\d+)?)?(\.csv)?"
)
_DATA_NAME, _SHORT_DATA_NAME = _DATA % r"\d{16}", _DATA % r"\d{1,15}"
_EXCEPTION_NAMES = (
    r"exception_info\.(?P<stream>\d+)\.(?P<task>\d+)\.(?P<time>\d{16,17})",
    r"(?P<name>.+)\.custom\.(?P<time>\d{17})",
    r"(?:exception_info|(?P<name>.+))\.(?P<stream>\d+)\.(?P<task>\d+)\.\w+\.\d+\.(?P<time>\d{17})",
    r"(?P<type>[^.]+)\.(?P<name>.+)\.(?P<task>\d+)\.(?P<time>\d{17})",
)
_CORE_FILE = r"(?a).+\.\d{17}\.core"
# CANN writes no spaces. Windows puts its mark before the last dot.
_COPY_MARK = r"^Copy of | ?\(\d+\)|[ 的](?:- )?(?:副本|[Cc]opy)[^.]*| \d+(?=\.|$)"
_ADDED_ENDING = r"(?s)(?P<name>.*\.\d{16,17}(?:\.(?:\d|FFTSPLUS)(?:\.\d+){2,3})?)(?P<ending>\D.*)"
# What converters and checksum tools write beside a dump.
_DERIVED_ENDING = r"\.(input|output|space|l1buffer|workspace)\.\d|\.(npy|pt|json|md5|sha\d*)(sum)?$"
_ESCAPES = str.maketrans(" ./\\\0", "_____")


class Name(msgspec.Struct, frozen=True, gc=False):
    kind: Kind
    op_type: str = ""
    op_name: str = ""
    task_id: int | None = None
    stream_id: int | None = None
    at: Moment = Moment()
    context_id: int | None = None
    thread_id: int | None = None


def has_stamp(name: str) -> bool:
    """The name of every dump holds its time, in 16 or 17 digits."""
    return _STAMP.search(name) is not None


def match_usual_name(name: str) -> re.Match[str] | None:
    """Matches the usual name of an operator's tensors or statistics."""
    return None if name.startswith(_OTHER_PREFIXES) else _USUAL_NAME.fullmatch(name)


def parse_name(name: str) -> Name | None:
    """`None` for a file that is no dump."""
    if match := match_usual_name(name):
        op_type, op_name, task, stream, time, csv = match.groups()
        return Name(
            "statistics" if csv else "data", op_type, op_name, int(task), int(stream), Moment(int(time))
        )
    if not has_stamp(name):
        return None
    if name.startswith(MC2_PREFIX):
        return _mc2_name(name)
    if name.startswith(_DEBUG_SIBLINGS) and name.count(".") <= 3:
        return None
    if not name.startswith("exception_info.") and (match := re.fullmatch(_DATA_NAME, name)):
        return _data_name(match)
    for pattern in _EXCEPTION_NAMES:
        if match := re.fullmatch(pattern, name, re.ASCII):
            part = match.groupdict("").get
            task, stream = _number(part("task")), _number(part("stream"))
            return Name("exception", part("type", ""), part("name", ""), task, stream, _moment(match["time"]))
    if re.fullmatch(_CORE_FILE, name):
        return Name("core image")
    return None


def name_before_copying(name: str) -> str:
    """Without what browsers, file managers and people add, such as " (1)" or ".bak"."""
    name = re.sub(_COPY_MARK, "", name)
    match = re.fullmatch(_ADDED_ENDING, name)
    if not match or re.search(_DERIVED_ENDING, match["ending"]) or parse_name(name):
        return name
    return match["name"] + (".csv" if ".csv" in match["ending"].lower() else "")


def name_of(file: File) -> Name | None:
    """What a file's name says, even if it was altered."""
    name = parse_name(file.name) or parse_name(name_before_copying(file.name))
    if name is None and (match := re.fullmatch(_SHORT_DATA_NAME, file.name)):
        name = _data_name(match)
    if name and name.kind == "data" and name.stream_id is None and EXCEPTION_FOLDER in file.folder.location:
        return msgspec.structs.replace(name, kind="exception")
    return name


def _moment(digits: str) -> Moment:
    """Exception files end in microseconds since 1970, or in a local date."""
    return Moment.of_stamp(digits, "local") if len(digits) == 17 else Moment(int(digits))


def _number(digits: str | None) -> int | None:
    return int(digits) if digits and len(digits) < 20 else None


def _mc2_name(name: str) -> Name | None:
    if not (match := re.fullmatch(_MC2, name)):
        return None
    op, stream, task, time, region = match.groups()
    if region:
        return Name("MoeEp region")
    return Name("mc2", op, op, _number(task), _number(stream), Moment.of_stamp(time, "utc"))


def _data_name(match: re.Match[str]) -> Name:
    op_type, name, task, stream, time, context, thread, csv = match.groups()
    kind: Kind = "statistics" if csv else "overflow" if op_type == OVERFLOW_TYPE else "data"
    ids = _number(task), _number(stream), Moment(int(time)), _number(context), _number(thread)
    return Name(kind, op_type, name, *ids)


def rank_named(name: str) -> int | None:
    found = re.search(r"rank[_-]?(\d{1,6})(?!\d)", name)
    return int(found[1]) if found else None


def escape(name: str) -> str:
    """An operator's or model's name as CANN puts it in a path."""
    return name.translate(_ESCAPES)


def stamp(moment: datetime) -> str:
    """The 17 digits that end the name of an MC2 or exception file."""
    return moment.strftime("%Y%m%d%H%M%S%f")[:17]
