"""What a dump's file name and folder say about it."""

from __future__ import annotations

import os
import re
from datetime import datetime, timezone
from functools import lru_cache
from typing import Literal, TypeAlias

import msgspec

Kind: TypeAlias = Literal["data", "statistics", "overflow", "exception", "mc2", "unsupported"]

MC2_PREFIX = "mc2_exception_info_"
OVERFLOW_TYPE = "Opdebug"
OVERFLOW_NAME = "Node_OpDebug"
EXCEPTION_FOLDER = os.path.join("extra-info", "data-dump")
NO_ID = 65535
MAX_NAME_SIZE = 255

_DEBUG_SIBLINGS = ("args_info_", "tiling_data_", "comm_context_", "workspace_seg", "peermem_")
_MC2 = re.compile(MC2_PREFIX + r"([^.]+)\.(\d+)\.(\d+)\.(\d{17})(\..+\.bin)?", re.ASCII)
# type.name[.dump number].task[.stream].time[.task type.context.thread[.device]][.csv]
_DATA = (
    r"([^.]*)\.(.*?)(?:\.\d+(?=\.\d+\.\d+\.\d{16}))?\.(\d+)(?:\.(\d+))?\.(%s)"
    r"(?:\.(?:\d|FFTSPLUS)\.(\d+)\.(\d+)(?:\.\d+)?)?(\.csv)?"
)
_DATA_NAME = re.compile(_DATA % r"\d{16}", re.ASCII | re.DOTALL)
_DOUBTFUL_DATA_NAME = re.compile(_DATA % r"\d{1,15}", re.ASCII | re.DOTALL)
_EXCEPTION_NAMES = [
    re.compile(pattern, re.ASCII)
    for pattern in (
        r"exception_info\.(?P<stream>\d+)\.(?P<task>\d+)\.(?P<time>\d{16,17})",
        r"(?P<name>.+)\.custom\.(?P<time>\d{17})",
        r"(?:exception_info|(?P<name>.+))\.(?P<stream>\d+)\.(?P<task>\d+)\.\w+\.\d+\.(?P<time>\d{17})",
        r"(?P<type>[^.]+)\.(?P<name>.+)\.(?P<task>\d+)\.(?P<time>\d{17})",
    )
]
_CORE_FILE = re.compile(r".+\.\d{17}\.core", re.ASCII)
_ESCAPES = str.maketrans(" ./\\\0", "_____")


class Name(msgspec.Struct, frozen=True, gc=False):
    kind: Kind
    op_type: str = ""
    op_name: str = ""
    task_id: int | None = None
    stream_id: int | None = None
    time: int = 0
    """Epoch microseconds, or the digits YYYYMMDDhhmmssmmm for MC2 and exception files."""
    context_id: int | None = None
    thread_id: int | None = None
    doubtful: bool = False
    """Other files have such names too, so a file that does not parse is no dump."""


def parse_name(name: str) -> Name | None:
    """`None` for a file that is no dump."""
    if name.startswith(MC2_PREFIX):
        return _mc2_name(name)
    if name.startswith(_DEBUG_SIBLINGS) and name.count(".") <= 3:
        return None
    if not name.startswith("exception_info.") and (match := _DATA_NAME.fullmatch(name)):
        return _data_name(match, doubtful=False)
    for pattern in _EXCEPTION_NAMES:
        if match := pattern.fullmatch(name):
            part = match.groupdict("").get
            task, stream = _number(part("task")), _number(part("stream"))
            return Name("exception", part("type", ""), part("name", ""), task, stream, int(match["time"]))
    if _CORE_FILE.fullmatch(name):
        return Name("unsupported", "AI Core image (.core)")
    match = _DOUBTFUL_DATA_NAME.fullmatch(name)
    return _data_name(match, doubtful=True) if match else None


def _number(digits: str | None) -> int | None:
    return int(digits) if digits and len(digits) < 20 else None


def _mc2_name(name: str) -> Name | None:
    if not (match := _MC2.fullmatch(name)):
        return None
    op, stream, task, time, region = match.groups()
    if region:
        return Name("unsupported", "MoeEp region dump")
    return Name("mc2", op, op, _number(task), _number(stream), int(time))


def is_altered_mc2_name(name: str) -> bool:
    """Whether a name that did not parse is an MC2 dump's, followed by ".gz", " (1)" or the like."""
    return _MC2.match(name) is not None


def _data_name(match: re.Match[str], doubtful: bool) -> Name:
    op_type, name, task, stream, time, context, thread, csv = match.groups()
    kind: Kind = "statistics" if csv else "overflow" if op_type == OVERFLOW_TYPE else "data"
    ids = _number(task), _number(stream), int(time), _number(context), _number(thread)
    return Name(kind, op_type, name, *ids, doubtful)


def escape(name: str) -> str:
    """An operator's or model's name as CANN puts it in a path."""
    return name.translate(_ESCAPES)


def stamp(moment: datetime) -> str:
    """The 17 digits that end the name of an MC2 or exception file."""
    return moment.strftime("%Y%m%d%H%M%S%f")[:17]


def stamp_seconds(digits: int) -> float | None:
    """The inverse of `stamp`, read as UTC; `None` for digits that are no date."""
    text = f"{digits:017}"
    year, month, day, hour, minute, second = (
        int(text[:4]),
        *(int(text[at : at + 2]) for at in range(4, 14, 2)),
    )
    try:
        moment = datetime(year, month, day, hour, minute, second, tzinfo=timezone.utc)
    except ValueError:
        return None
    return moment.timestamp() + digits % 1000 / 1000


class Place(msgspec.Struct, frozen=True, gc=False):
    """The levels of CANN's folder tree that a folder has."""

    root: str
    """The folder above those levels, which tells hosts apart."""
    device: int | None = None
    model: str | None = None
    model_id: int | None = None
    step: int | None = None


_DEVICE = r"(?:(?:device|dev|npu|rank)[_-]?)?(?P<device>\d{1,5})"
_MODEL = r"(?P<model>[^/]*[^/\d][^/]*)"
_STEP = r"(?P<model_id>\d{1,10})/(?P<step>\d{1,19})"
_PLACES = [
    re.compile(rf"(?P<root>.*)/{pattern}", re.ASCII | re.DOTALL)
    for pattern in (
        rf"extra-info/data-dump/{_DEVICE}",
        r"extra-info/data-dump",
        rf"\d{{14}}/{_DEVICE}(?:/{_MODEL})?(?:/(?P<model_id>\d{{1,10}})(?:/(?P<step>\d{{1,19}}))?)?",
        rf"(?:\d{{14}}/)?{_DEVICE}/(?P<model>[^/]+)/{_STEP}",
        rf"{_DEVICE}/{_STEP}",
        rf"{_MODEL}/{_STEP}",
        _DEVICE,
    )
]


def parse_place(folder: str, *, device_only: bool = False) -> Place:
    """Any level may be absent. Only the device's is above MC2 and exception files."""
    return _parse_place(os.path.abspath(folder).replace(os.sep, "/"), device_only)


@lru_cache(maxsize=4096)
def _parse_place(folder: str, device_only: bool) -> Place:
    for pattern in (*_PLACES[:2], _PLACES[-1]) if device_only else _PLACES:
        if match := pattern.fullmatch(folder):
            part = match.groupdict().get
            device, model_id, step = (_number(part(key)) for key in ("device", "model_id", "step"))
            return Place(match["root"], device, part("model"), model_id, step)
    return Place(folder)


def natural_key(text: str) -> list[str | int]:
    """Sorts host2 before host10."""
    return [int(part) if at % 2 else part for at, part in enumerate(re.split(r"([0-9]{1,18})", text))]
