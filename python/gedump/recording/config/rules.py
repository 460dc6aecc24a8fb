"""The rules by which CANN accepts a dump config, in CANN's order."""

from __future__ import annotations

import os
import re

from msgspec import UNSET

from gedump.errors import ConfigError
from gedump.recording.config.schema import Entry, Settings
from gedump.recording.config.steps import check_host_grammar

BRIEF, NORM, DETAIL = "aic_err_brief_dump", "aic_err_norm_dump", "aic_err_detail_dump"
EXCEPTION_SCENES = (BRIEF, NORM, DETAIL, "lite_exception")
_LEGAL_VALUES = {
    "dump_mode": ("input", "output", "all"),
    "dump_data": ("tensor", "stats"),
    "dump_op_switch": ("on", "off"),
    "dump_level": ("op", "kernel", "all"),
    "dump_debug": ("on", "off"),
    "dump_scene": (*EXCEPTION_SCENES, "watcher"),
    "dump_kernel_data": ("all", "printf", "tensor", "assert", "timestamp"),
    "dump_stats": ("Max", "Min", "Avg", "Nan", "Negative Inf", "Positive Inf", "L2norm"),
}
_MAX_PATH_SIZE = 512
_MAX_BLACKLIST = 100
_REMOTE_PATH = re.compile(r"((?:[0-9]{1,9}\.){3}[0-9]{1,9}):(.+)", re.DOTALL)
_REMOTE_CHARACTERS = "-=[];\\,./!@#$%^&*()_+{}:?"


def _require(holds: object, message: str) -> None:
    if not holds:
        raise ConfigError(message)


def remote_part(path: str) -> str | None:
    """What follows an `<IPv4 address>:` prefix."""
    match = _REMOTE_PATH.fullmatch(path)
    return match[2] if match and all(int(octet) < 256 for octet in match[1].split(".")) else None


def local_path(path: str) -> str:
    """Where a device writes: a remote path lies below its working directory."""
    remote = remote_part(path)
    return f"./{remote}" if remote else path


def folder_problem(path: str) -> str | None:
    if not os.path.isdir(path):
        return "is not a directory" if os.path.exists(path) else "does not exist"
    return None if os.access(path, os.R_OK | os.W_OK) else "is not readable and writable"


def validate(settings: Settings, check_paths: bool) -> None:
    _check_values(settings)
    if scene := settings.dump_scene:
        for key in ("dump_debug", "dump_op_switch"):
            _require(getattr(settings, key) == "off", f'{key} must be "off" when dump_scene is set')
        _require(
            scene != "watcher" or settings.dump_mode == "output",
            'dump_mode must be "output" when dump_scene is "watcher"',
        )
    if scene in EXCEPTION_SCENES:
        return
    _check_path(settings.dump_path, check_paths)
    if settings.dump_debug == "on":
        _require(settings.dump_op_switch == "off", 'dump_op_switch must be "off" when dump_debug is "on"')
        return
    check_host_grammar(settings.dump_step)
    for index, entry in enumerate(settings.dump_list):
        _check_entry(settings, entry, f"dump_list[{index}]")
    if settings.dump_stats is not UNSET:
        _require(
            settings.dump_stats, f"dump_stats is empty; leave it out, or choose from {_choices('dump_stats')}"
        )
        _require(settings.dump_data == "stats", 'dump_stats needs dump_data "stats"')


def _choices(key: str) -> str:
    return ", ".join(f'"{value}"' for value in _LEGAL_VALUES[key])


def _check_values(settings: Settings) -> None:
    for key, legal in _LEGAL_VALUES.items():
        value = getattr(settings, key)
        if value is UNSET:
            continue
        items = value if key == "dump_stats" else value.split(",") if key == "dump_kernel_data" else [value]
        for item in items:
            _require(
                item in legal, f"{key}: {item[:60]!r} is not allowed; the legal values are {_choices(key)}"
            )


def _check_path(path: str, check_paths: bool) -> None:
    _require(path, "dump_path is missing or empty; it must name an existing directory")
    size = len(path.encode(errors="replace"))
    _require(size <= _MAX_PATH_SIZE, f"dump_path has {size} bytes; at most {_MAX_PATH_SIZE} are allowed")
    if rest := remote_part(path):
        for char in rest:
            _require(
                char.isascii() and (char.isalnum() or char in _REMOTE_CHARACTERS),
                f"dump_path holds {char!r}; after an IP address only letters, digits and "
                f"{_REMOTE_CHARACTERS} are allowed",
            )
    elif check_paths and (problem := folder_problem(path)):
        raise ConfigError(f"dump_path {path!r} {problem}; CANN does not create it")


def _check_entry(settings: Settings, entry: Entry, where: str) -> None:
    if settings.dump_op_switch == "off":
        _require(entry.model_name != "", f"{where}.model_name is empty; leave it out to mean every model")
        _require(entry.layer != (), f"{where}.layer is empty; leave it out to mean every operator")
    if settings.dump_scene == "watcher":
        _require(
            entry.watcher_nodes, f'{where}.watcher_nodes must name an operator when dump_scene is "watcher"'
        )
        _require(entry.model_name is UNSET, f'{where}.model_name is not allowed when dump_scene is "watcher"')
    else:
        _require(not entry.watcher_nodes, f'{where}.watcher_nodes needs dump_scene "watcher"')
    for key in ("optype_blacklist", "opname_blacklist"):
        count = len(getattr(entry, key))
        _require(
            count <= _MAX_BLACKLIST, f"{where}.{key} has {count} items; at most {_MAX_BLACKLIST} are allowed"
        )
        _require(not count or settings.dump_level == "op", f'{where}.{key} needs dump_level "op"')
    for span in entry.opname_range:
        _require(settings.dump_level == "op", f'{where}.opname_range needs dump_level "op"')
        _require(entry.model_name, f"{where}.opname_range needs a model_name beside it")
        _require(span.begin and span.end, f"{where}.opname_range needs a begin and an end in each item")
