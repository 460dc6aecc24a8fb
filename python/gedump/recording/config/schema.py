"""The keys of `acl.json`, and the text of a file as those keys."""

from __future__ import annotations

import json
import re
from typing import Any

import msgspec
from msgspec import UNSET, UnsetType

from gedump.errors import ConfigError

MAX_SIZE = 10 << 20
_MAX_DEPTH = 10


class Blacklisted(msgspec.Struct, frozen=True):
    name: str = ""
    pos: tuple[str, ...] = ()


class OperatorRange(msgspec.Struct, frozen=True):
    begin: str = ""
    end: str = ""


class Entry(msgspec.Struct, frozen=True):
    """An item of `dump_list`. Some rules tell an absent key from an empty one."""

    model_name: str | UnsetType = UNSET
    layer: tuple[str, ...] | UnsetType = UNSET
    watcher_nodes: tuple[str, ...] = ()
    optype_blacklist: tuple[Blacklisted, ...] = ()
    opname_blacklist: tuple[Blacklisted, ...] = ()
    opname_range: tuple[OperatorRange, ...] = ()

    @property
    def layers(self) -> tuple[str, ...]:
        return self.layer or ()

    def applies_to(self, model_name: str) -> bool:
        return not self.model_name or self.model_name == model_name

    @property
    def selects_all(self) -> bool:
        return not (self.layer or self.watcher_nodes or self.opname_range)


class Settings(msgspec.Struct, frozen=True):
    """The `dump` object."""

    dump_path: str = ""
    dump_mode: str = "output"
    dump_data: str = "tensor"
    dump_stats: tuple[str, ...] | UnsetType = UNSET
    dump_level: str = "all"
    dump_op_switch: str = "off"
    dump_debug: str = "off"
    dump_scene: str | UnsetType = UNSET
    dump_step: str = ""
    dump_kernel_data: str | UnsetType = UNSET
    dump_list: tuple[Entry, ...] = ()
    dump_status: Any = "on"

    @property
    def asks_for_a_dump(self) -> bool:
        """CANN hands no other file to the graph engine."""
        return bool(self.dump_list or self.dump_scene) or "on" in (self.dump_op_switch, self.dump_debug)


class Document(msgspec.Struct):
    dump: Settings = Settings()


def _refuse_constant(name: str) -> None:
    raise ConfigError(f"not valid JSON: {name} is no JSON value")


def parse_json(data: bytes) -> object:
    if len(data) > MAX_SIZE:
        raise ConfigError(f"the file is larger than the limit of {MAX_SIZE >> 20} MiB")
    try:
        text = data.decode("utf-8-sig")
        document = json.loads(text, parse_constant=_refuse_constant, parse_int=float) if text else {}
        json.dumps(document, ensure_ascii=False).encode()
    except UnicodeError:
        raise ConfigError("the file is not UTF-8, which CANN requires; save it as UTF-8") from None
    except json.JSONDecodeError as error:
        found = error.doc[error.pos : error.pos + 12].splitlines()
        place = f"line {error.lineno}, column {error.colno}" + (f", at {found[0]!r}" if found else "")
        rules = "CANN allows no comments, trailing commas, curly or single quotes, or lone backslashes"
        raise ConfigError(f"not valid JSON ({place}): {error.msg}. {rules}") from None
    except RecursionError:
        raise ConfigError(f"objects or arrays are nested more than {_MAX_DEPTH} deep") from None
    return document


def _check_depth(value: object, objects: int = 0, arrays: int = 0) -> None:
    objects, arrays = objects + isinstance(value, dict), arrays + isinstance(value, list)
    if max(objects, arrays) > _MAX_DEPTH:
        raise ConfigError(f"objects or arrays are nested more than {_MAX_DEPTH} deep")
    for item in value.values() if isinstance(value, dict) else value if isinstance(value, list) else ():
        _check_depth(item, objects, arrays)


def read_settings(document: object) -> Settings | None:
    """`None` for a document without dump settings, which no rule applies to."""
    _check_depth(document)
    if not isinstance(document, dict) or document.get("dump", {}) == {}:
        return None
    try:
        return msgspec.convert(document, Document).dump
    except msgspec.ValidationError as error:
        words = {"`str`": "a string in quotes", "`float`": "a number", "`int`": "a number"}
        what, _, key = re.sub("`\\w+`", lambda name: words.get(name[0], name[0]), str(error)).partition(
            " - at "
        )
        raise ConfigError(
            f"{key.strip('`').removeprefix('$.').removeprefix('dump.')}: {what.lower()}"
        ) from None
