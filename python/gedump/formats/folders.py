"""What the names of folders say."""

from __future__ import annotations

import posixpath
import re
from functools import lru_cache

from gedump.records.where import Where
from gedump.storage.file import File, Folder

_STANDARD_LIBRARY = ["/contextlib.py", "/multiprocessing/", "/queue.py", "/selectors.py", "/threading.py"]
OUR_FOLDER = "/gedump/recording/"
LIBRARY_FOLDERS = ["/torch/", "/torch_npu/", OUR_FOLDER, *_STANDARD_LIBRARY, "<frozen ", "??"]
"""A frame of a stack in one of these is not the user's code."""

MESSAGES_OF_RUN = "/.gedump"
"""The processes of `gedump run` signal each other there. It holds no evidence."""

_MAX_DEVICE = 63
_MAX_RANK_FOLDER = 4095
_RUN = r"(?P<run>\d{14})"
_DEVICE = r"(?:(?P<prefix>device|dev|npu|rank)[_-]?)?(?P<device>\d{1,5})"
_MODEL = r"(?P<model>[^/]*[^/\d][^/]*)"
_STEP = r"\d{1,10}/(?P<step>\d{1,19})"


_FAILURE_FOLDERS = (rf"extra-info/data-dump/{_DEVICE}", r"extra-info/data-dump")
_OPERATOR_FOLDERS = (
    rf"{_RUN}/{_DEVICE}(?:/{_MODEL})?(?:/\d{{1,10}}(?:/(?P<step>\d{{1,19}}))?)?",
    rf"(?:{_RUN}/)?{_DEVICE}/(?P<model>[^/]+)/{_STEP}",
    rf"{_DEVICE}/{_STEP}",
    rf"{_MODEL}/{_STEP}",
)
_MODULE_DUMP_FOLDER = (
    r"(?s)(?P<root>.*?)(?:/step(?P<step>\d{1,18}))?(?:/(?:rank(?P<rank>\d{1,6})?|(?:proc|pid)\d+))?"
)


def is_library(path: str) -> bool:
    return any(part in path for part in LIBRARY_FOLDERS)


def place_of(file: File, rank: int | None = None) -> Where:
    """For a file whose own folder stands for a host."""
    root = file.folder.location
    return Where(root, posixpath.basename(root), rank=rank, aliases=file.folder.aliases)


def _ending_in(levels: str, folder: Folder) -> re.Match[str] | None:
    return re.fullmatch(rf"(?P<root>.*)/{levels}", folder.location, re.ASCII | re.DOTALL)


def where_of_module_dump(folder: Folder) -> Where:
    """msprobe and `watch` have a folder for each step, and in that one for each process."""
    levels = re.fullmatch(_MODULE_DUMP_FOLDER, folder.location)
    assert levels
    rank, step = (None if levels[key] is None else int(levels[key]) for key in ("rank", "step"))
    return Where(levels["root"], posixpath.basename(levels["root"]), device=rank, rank=rank, step=step)


@lru_cache(maxsize=8192)
def where_of(folder: Folder, *, device_only: bool = False) -> Where:
    """Reads the levels of CANN's folder tree. Only the device's is above MC2 and exception files."""
    patterns = _FAILURE_FOLDERS if device_only else _FAILURE_FOLDERS + _OPERATOR_FOLDERS
    match = next(filter(None, (_ending_in(pattern, folder) for pattern in patterns)), None)
    if not match and (bare := _ending_in(_DEVICE, folder)):
        # A larger number by itself is more likely the id of a job.
        limit = _MAX_RANK_FOLDER if device_only else _MAX_DEVICE
        match = bare if bare["prefix"] or int(bare["device"]) <= limit else None
    levels = match.groupdict() if match else {"root": folder.location}
    device, step = (int(levels[key]) if levels.get(key) else None for key in ("device", "step"))
    return Where(
        root=levels["root"],
        host=posixpath.basename(levels["root"]),
        run=levels.get("run"),
        device=device,
        rank=device if levels.get("prefix") == "rank" else None,
        model=levels.get("model"),
        step=step,
        aliases=folder.aliases,
    )
