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
from gedump.translation import N_, tr

_NESTED: dict[str, type[msgspec.Struct]] = {
    "dump_list": Entry,
    "optype_blacklist": Blacklisted,
    "opname_blacklist": Blacklisted,
    "opname_range": OperatorRange,
}
_TENSORS = {"input": N_("inputs"), "output": N_("outputs"), "all": N_("inputs and outputs")}
_MAX_NAMES = 12


def _names(names: Sequence[str]) -> str:
    rest = len(names) - _MAX_NAMES
    return ", ".join(names[:_MAX_NAMES]) + (tr(" and {count} more", count=rest) if rest > 0 else "")


def why_no_eager_dump(config: DumpConfig) -> str | None:
    """Eager mode is that of aclnn operators, as torch_npu launches them."""
    settings = config.settings
    if settings.dump_scene in EXCEPTION_SCENES:
        return tr(
            "an exception scene is set only at start-up, or with {scene_variable}",
            scene_variable=SCENE_VARIABLE,
        )
    if settings.dump_debug == "on":
        return None
    if settings.dump_op_switch != "on":
        return tr('it needs "dump_op_switch": "on"')
    return tr('"dump_level": "op" switches it off') if settings.dump_level == "op" else None


def describe_eager(config: DumpConfig) -> list[tuple[str, list[str]]]:
    settings = config.settings
    if why := why_no_eager_dump(config):
        return [(N_("Dumps"), [tr("nothing of the operators' data: {why}", why=why)])]
    form = tr("statistics (CSV)") if settings.dump_data == "stats" else tr("tensors")
    which = tr("each operator that overflows") if settings.dump_debug == "on" else tr("every operator")
    return [
        (
            N_("Dumps"),
            [
                tr(
                    "the {dump_mode} of {which}, as {form}",
                    dump_mode=tr(_TENSORS[settings.dump_mode]),
                    which=which,
                    form=form,
                ),
                tr("layer and dump_step do not apply, and an exception dump stays on beside it"),
            ],
        ),
        (
            N_("Where"),
            [f"{settings.dump_path.removesuffix('/')}/<start time>/<device>/"],
        ),
    ]


def describe(config: DumpConfig) -> list[tuple[str, list[str]]]:
    """Labels and their lines, for graph mode."""
    settings = config.settings
    if scene := config.exception_scene:
        what = tr("its operator's tensors") if scene == NORM else tr("its kernel's arguments")
        what += tr(" and an image of the core") if scene == DETAIL else ""
        folder = os.path.join(config.exception_path, "extra-info", "data-dump", "<device>", "")
        return [
            (
                N_("Dumps"),
                [tr("exception dump ({scene}): when a task fails, {what}", scene=scene, what=what)],
            ),
            (N_("Where"), [folder]),
        ]
    if not config.data_enabled and not config.overflow_enabled:
        return [(N_("Dumps"), [tr("nothing")])]
    lines = []
    if config.overflow_enabled:
        lines.append(tr("overflow dump: a record and the tensors of each operator that overflows"))
    if config.data_enabled:
        form = tr("statistics (CSV)") if settings.dump_data == "stats" else tr("tensors")
        lines.append(
            tr(
                "data dump: the {dump_mode}, as {form}, of",
                dump_mode=tr(_TENSORS[settings.dump_mode]),
                form=form,
            )
        )
        lines += [f"  {line}" for entry in settings.dump_list or [Entry()] for line in _entry_lines(entry)]
    steps = [str(first) if first == last else f"{first}-{last}" for first, last in config.steps]
    folder = f"{settings.dump_path.removesuffix('/')}/<start time>/<device>/<model>/<model id>/<step>/"
    return [(N_("Dumps"), lines), (N_("Steps"), [", ".join(steps) or tr("all")]), (N_("Where"), [folder])]


def _entry_lines(entry: Entry) -> Iterator[str]:
    model = tr("model {model_name}", model_name=entry.model_name) if entry.model_name else tr("any model")
    if entry.watcher_nodes:
        yield tr(
            "{watcher_nodes}, again after each of: {layers}",
            watcher_nodes=_names(entry.watcher_nodes),
            layers=_names(entry.layers) or tr("all operators"),
        )
    else:
        chosen = [
            *entry.layers,
            *(tr("{begin} through {end}", begin=span.begin, end=span.end) for span in entry.opname_range),
        ]
        yield tr("{chosen} in {model}", chosen=_names(chosen) or tr("every operator"), model=model)
    for kind, items in (
        (tr("operators of type"), entry.optype_blacklist),
        (tr("operator"), entry.opname_blacklist),
    ):
        yield from (
            tr("  except {pos} of {kind} {name}", pos=_names(item.pos), kind=kind, name=item.name)
            for item in items
            if item.pos
        )


def warnings(document: object, config: DumpConfig) -> list[str]:
    found = [*_misplaced_keys(document), *_without_effect(config), *_environment(config)]
    settings = config.settings
    if config.data_enabled:
        found += _ignored_by_om2(settings)
        found += dict.fromkeys(line for entry in settings.dump_list for line in _doubtful_names(entry))
    is_local = (config.data_enabled or config.overflow_enabled) and not remote_part(settings.dump_path)
    if is_local and (problem := folder_problem(settings.dump_path)):
        found.append(
            tr(
                "dump_path {dump_path} {problem} on this machine; CANN needs it where the job runs",
                dump_path=settings.dump_path,
                problem=problem,
            )
        )
    return found


def _guess(key: str, known: Sequence[str]) -> str:
    close = difflib.get_close_matches(key.strip().lower(), known, 1, 0.7)
    return tr('; did you mean "{close}"?', close=close[0]) if close else ""


def _misplaced_keys(document: object) -> Iterator[str]:
    if not isinstance(document, dict):
        yield tr("the file is not a JSON object, so CANN ignores it")
        return
    # Other top-level keys belong to other parts of CANN.
    for key in document:
        if key in Settings.__struct_fields__:
            yield tr('"{key}" is ignored outside the "dump" object', key=key)
        elif key != "dump" and (guess := _guess(key, ["dump"])):
            yield tr('the unknown key "{key}" is ignored{guess}', key=key, guess=guess)
    yield from _unknown_keys(document.get("dump", {}), Settings, "dump")


def _unknown_keys(value: dict[str, object], kind: type[msgspec.Struct], where: str) -> Iterator[str]:
    for key, item in value.items():
        if key not in kind.__struct_fields__:
            guess = _guess(key, kind.__struct_fields__)
            if kind is Settings and key in Entry.__struct_fields__:
                guess = tr("; it belongs in an item of dump_list")
            elif kind is Entry and key in Settings.__struct_fields__:
                guess = tr('; it belongs directly in "dump"')
            yield tr(
                'the unknown key "{key}" in {where} is ignored{guess}', key=key, where=where, guess=guess
            )
        elif key in _NESTED and isinstance(item, list):
            for index, member in enumerate(item):
                yield from _unknown_keys(member, _NESTED[key], f"{key}[{index}]")


def _without_effect(config: DumpConfig) -> Iterator[str]:
    settings = config.settings
    if not settings.asks_for_a_dump:
        yield (
            tr(
                'this file switches nothing on; it needs a dump_list such as [{}], dump_op_switch "on", '
                'dump_debug "on" or a dump_scene'
            )
        )
    elif settings.dump_scene in EXCEPTION_SCENES:
        if settings.dump_list:
            yield tr("dump_list has no effect: an exception scene suppresses data dumps")
    elif settings.dump_status != "on":
        if settings.dump_list:
            yield tr("dump_status does not switch off a config that has a dump_list")
        elif settings.dump_debug == "off":
            yield tr('this file switches nothing on, because dump_status is not "on"')
    if config.data_enabled and config.overflow_enabled:
        yield tr("dump_debug with a dump_list turns on both dumps; CANN's older executor refuses that")


def _environment(config: DumpConfig) -> Iterator[str]:
    scene, settings = os.environ.get(SCENE_VARIABLE), config.settings
    if scene and scene not in ENVIRONMENT_SCENES:
        yield tr(
            "{scene_variable}={scene} is ignored; it takes {environment_scenes}",
            scene_variable=SCENE_VARIABLE,
            scene=scene,
            environment_scenes=", ".join(ENVIRONMENT_SCENES),
        )
    if (variable := config.scene_variable) and settings.asks_for_a_dump:
        if settings.dump_scene != config.exception_scene:
            yield (
                tr(
                    "{variable} is set: it turns on {exception_scene} and suppresses this file in graph mode",
                    variable=variable,
                    exception_scene=config.exception_scene,
                )
            )
    elif variable:
        yield tr("the exception dump comes from {variable}, not from this file", variable=variable)
    stated = settings.dump_path and os.path.abspath(settings.dump_path)
    if settings.dump_scene in EXCEPTION_SCENES and stated not in ("", config.exception_path):
        yield tr("a path in the environment replaces dump_path for exception dumps")


def _ignored_by_om2(settings: Settings) -> Iterator[str]:
    keys = ("model_name", "opname_range", "optype_blacklist", "opname_blacklist")
    ignored = [key for key in keys if any(getattr(entry, key) for entry in settings.dump_list)]
    ignored += [key for key in ("dump_stats", "dump_kernel_data") if getattr(settings, key)]
    if ignored:
        yield tr("CANN's OM2 executor ignores {ignored}, so its dumps may differ", ignored=", ".join(ignored))
    if settings.dump_scene == "watcher":
        yield tr("CANN's OM2 executor dumps nothing in the watcher scene")
    if settings.dump_level == "kernel":
        yield tr('CANN\'s OM2 executor ignores dump_level "kernel", and dumps operators')


def _doubtful_names(entry: Entry) -> Iterator[str]:
    for name in (*entry.layers, *entry.watcher_nodes, entry.model_name or ""):
        if "*" in name or "," in name or name != name.strip():
            yield tr(
                '"{name}" is matched exactly: names are not trimmed or split, and have no wildcards',
                name=name,
            )
    for item in (*entry.optype_blacklist, *entry.opname_blacklist):
        if not item.pos:
            yield tr(
                'the blacklist item "{name}" drops nothing: it needs a pos such as "input0"', name=item.name
            )
        for position in item.pos:
            if not re.fullmatch(r"(in|out)put[0-9]+", position):
                yield tr(
                    'the blacklist pos "{position}" is skipped; write it as "input0" or "output1"',
                    position=position,
                )
