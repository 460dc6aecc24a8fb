"""What a config will do in plain words, and what CANN accepts although the user cannot have meant it."""

from __future__ import annotations

import difflib
import os
import re
from collections.abc import Iterator, Sequence

import msgspec

from gedump.recording.config.dump_config import DumpConfig
from gedump.recording.config.environment import ENVIRONMENT_SCENES, SCENE_VARIABLE
from gedump.recording.config.rules import DETAIL, EXCEPTION_SCENES, NORM, folder_problem, remote_part
from gedump.recording.config.schema import Blacklisted, Entry, OperatorRange, Settings

_NESTED: dict[str, type[msgspec.Struct]] = {
    "dump_list": Entry,
    "optype_blacklist": Blacklisted,
    "opname_blacklist": Blacklisted,
    "opname_range": OperatorRange,
}
_TENSORS = {"input": "inputs", "output": "outputs", "all": "inputs and outputs"}
_MAX_NAMES = 12


def _names(names: Sequence[str]) -> str:
    rest = len(names) - _MAX_NAMES
    return ", ".join(names[:_MAX_NAMES]) + (f" and {rest} more" if rest > 0 else "")


def why_no_eager_dump(config: DumpConfig) -> str | None:
    """Eager mode is that of aclnn operators, as torch_npu launches them."""
    settings = config.settings
    if settings.dump_scene in EXCEPTION_SCENES:
        return f"an exception scene is set only at start-up, or with {SCENE_VARIABLE}"
    if settings.dump_debug == "on":
        return None
    if settings.dump_op_switch != "on":
        return 'it needs "dump_op_switch": "on"'
    return '"dump_level": "op" switches it off' if settings.dump_level == "op" else None


def describe_eager(config: DumpConfig) -> list[tuple[str, list[str]]]:
    settings = config.settings
    if why := why_no_eager_dump(config):
        return [("Dumps", [f"nothing of the operators' data: {why}"])]
    form = "statistics (CSV)" if settings.dump_data == "stats" else "tensors"
    which = "each operator that overflows" if settings.dump_debug == "on" else "every operator"
    return [
        (
            "Dumps",
            [
                f"the {_TENSORS[settings.dump_mode]} of {which}, as {form}",
                "layer and dump_step do not apply, and an exception dump stays on beside it",
            ],
        ),
        ("Where", [f"{settings.dump_path.removesuffix('/')}/<start time>/<device>/"]),
    ]


def describe(config: DumpConfig) -> list[tuple[str, list[str]]]:
    """Labels and their lines, for graph mode."""
    settings = config.settings
    if scene := config.exception_scene:
        what = "its operator's tensors" if scene == NORM else "its kernel's arguments"
        what += " and an image of the core" if scene == DETAIL else ""
        folder = os.path.join(config.exception_path, "extra-info", "data-dump", "<device>", "")
        return [("Dumps", [f"exception dump ({scene}): when a task fails, {what}"]), ("Where", [folder])]
    if not config.data_enabled and not config.overflow_enabled:
        return [("Dumps", ["nothing"])]
    lines = []
    if config.overflow_enabled:
        lines.append("overflow dump: a record and the tensors of each operator that overflows")
    if config.data_enabled:
        form = "statistics (CSV)" if settings.dump_data == "stats" else "tensors"
        lines.append(f"data dump: the {_TENSORS[settings.dump_mode]}, as {form}, of")
        lines += [f"  {line}" for entry in settings.dump_list or [Entry()] for line in _entry_lines(entry)]
    steps = [str(first) if first == last else f"{first}-{last}" for first, last in config.steps]
    folder = f"{settings.dump_path.removesuffix('/')}/<start time>/<device>/<model>/<model id>/<step>/"
    return [("Dumps", lines), ("Steps", [", ".join(steps) or "all"]), ("Where", [folder])]


def _entry_lines(entry: Entry) -> Iterator[str]:
    model = f"model {entry.model_name}" if entry.model_name else "any model"
    if entry.watcher_nodes:
        yield f"{_names(entry.watcher_nodes)}, again after each of: {_names(entry.layers) or 'all operators'}"
    else:
        chosen = [*entry.layers, *(f"{span.begin} through {span.end}" for span in entry.opname_range)]
        yield f"{_names(chosen) or 'every operator'} in {model}"
    for kind, items in (("operators of type", entry.optype_blacklist), ("operator", entry.opname_blacklist)):
        yield from (f"  except {_names(item.pos)} of {kind} {item.name}" for item in items if item.pos)


def warnings(document: object, config: DumpConfig) -> list[str]:
    found = [*_misplaced_keys(document), *_without_effect(config), *_environment(config)]
    settings = config.settings
    if config.data_enabled:
        found += _ignored_by_om2(settings)
        found += dict.fromkeys(line for entry in settings.dump_list for line in _doubtful_names(entry))
    is_local = (config.data_enabled or config.overflow_enabled) and not remote_part(settings.dump_path)
    if is_local and (problem := folder_problem(settings.dump_path)):
        found.append(
            f"dump_path {settings.dump_path} {problem} on this machine; CANN needs it where the job runs"
        )
    return found


def _guess(key: str, known: Sequence[str]) -> str:
    close = difflib.get_close_matches(key.strip().lower(), known, 1, 0.7)
    return f'; did you mean "{close[0]}"?' if close else ""


def _misplaced_keys(document: object) -> Iterator[str]:
    if not isinstance(document, dict):
        yield "the file is not a JSON object, so CANN ignores it"
        return
    # Other top-level keys belong to other parts of CANN.
    for key in document:
        if key in Settings.__struct_fields__:
            yield f'"{key}" is ignored outside the "dump" object'
        elif key != "dump" and (guess := _guess(key, ["dump"])):
            yield f'the unknown key "{key}" is ignored{guess}'
    yield from _unknown_keys(document.get("dump", {}), Settings, "dump")


def _unknown_keys(value: dict[str, object], kind: type[msgspec.Struct], where: str) -> Iterator[str]:
    for key, item in value.items():
        if key not in kind.__struct_fields__:
            guess = _guess(key, kind.__struct_fields__)
            if kind is Settings and key in Entry.__struct_fields__:
                guess = "; it belongs in an item of dump_list"
            elif kind is Entry and key in Settings.__struct_fields__:
                guess = '; it belongs directly in "dump"'
            yield f'the unknown key "{key}" in {where} is ignored{guess}'
        elif key in _NESTED and isinstance(item, list):
            for index, member in enumerate(item):
                yield from _unknown_keys(member, _NESTED[key], f"{key}[{index}]")


def _without_effect(config: DumpConfig) -> Iterator[str]:
    settings = config.settings
    if not settings.asks_for_a_dump:
        yield (
            'this file switches nothing on; it needs a dump_list such as [{}], dump_op_switch "on", '
            'dump_debug "on" or a dump_scene'
        )
    elif settings.dump_scene in EXCEPTION_SCENES:
        if settings.dump_list:
            yield "dump_list has no effect: an exception scene suppresses data dumps"
    elif settings.dump_status != "on":
        if settings.dump_list:
            yield "dump_status does not switch off a config that has a dump_list"
        elif settings.dump_debug == "off":
            yield 'this file switches nothing on, because dump_status is not "on"'
    if config.data_enabled and config.overflow_enabled:
        yield "dump_debug with a dump_list turns on both dumps; CANN's older executor refuses that"


def _environment(config: DumpConfig) -> Iterator[str]:
    scene, settings = os.environ.get(SCENE_VARIABLE), config.settings
    if scene and scene not in ENVIRONMENT_SCENES:
        yield f"{SCENE_VARIABLE}={scene} is ignored; it takes {', '.join(ENVIRONMENT_SCENES)}"
    if (variable := config.scene_variable) and settings.asks_for_a_dump:
        if settings.dump_scene != config.exception_scene:
            yield (
                f"{variable} is set: it turns on {config.exception_scene} "
                "and suppresses this file in graph mode"
            )
    elif variable:
        yield f"the exception dump comes from {variable}, not from this file"
    stated = settings.dump_path and os.path.abspath(settings.dump_path)
    if settings.dump_scene in EXCEPTION_SCENES and stated not in ("", config.exception_path):
        yield "a path in the environment replaces dump_path for exception dumps"


def _ignored_by_om2(settings: Settings) -> Iterator[str]:
    keys = ("model_name", "opname_range", "optype_blacklist", "opname_blacklist")
    ignored = [key for key in keys if any(getattr(entry, key) for entry in settings.dump_list)]
    ignored += [key for key in ("dump_stats", "dump_kernel_data") if getattr(settings, key)]
    if ignored:
        yield f"CANN's OM2 executor ignores {', '.join(ignored)}, so its dumps may differ"
    if settings.dump_scene == "watcher":
        yield "CANN's OM2 executor dumps nothing in the watcher scene"
    if settings.dump_level == "kernel":
        yield 'CANN\'s OM2 executor ignores dump_level "kernel", and dumps operators'


def _doubtful_names(entry: Entry) -> Iterator[str]:
    for name in (*entry.layers, *entry.watcher_nodes, entry.model_name or ""):
        if "*" in name or "," in name or name != name.strip():
            yield f'"{name}" is matched exactly: names are not trimmed or split, and have no wildcards'
    for item in (*entry.optype_blacklist, *entry.opname_blacklist):
        if not item.pos:
            yield f'the blacklist item "{item.name}" drops nothing: it needs a pos such as "input0"'
        for position in item.pos:
            if not re.fullmatch(r"(in|out)put[0-9]+", position):
                yield f'the blacklist pos "{position}" is skipped; write it as "input0" or "output1"'
