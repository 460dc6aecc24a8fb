"""`DumpConfig`: what a valid `acl.json` and the environment switch on."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from datetime import datetime
from functools import cached_property

from gedump.errors import ConfigError, cause
from gedump.recording.config.environment import Environment
from gedump.recording.config.rules import EXCEPTION_SCENES, validate
from gedump.recording.config.schema import MAX_SIZE, Entry, Settings, parse_json, read_settings
from gedump.recording.config.steps import Steps, has_step, parse_steps


@contextmanager
def read_document(path: str | os.PathLike[str]) -> Iterator[object]:
    """Yields a file's JSON, and puts the file's name in front of any refusal."""
    try:
        with open(path, "rb") as file:
            data = file.read(MAX_SIZE + 1)
        yield parse_json(data)
    except (OSError, ConfigError) as error:
        raise ConfigError(f"{os.fspath(path)}: {cause(error)}") from None


def _stamp(moment: datetime) -> str:
    return f"{moment:%Y%m%d%H%M%S}"


@dataclass(frozen=True, repr=False)
class DumpConfig:
    """Immutable. `DumpConfig()` switches nothing on; `load` and `from_dict` make the others."""

    settings: Settings = field(default_factory=Settings)
    steps: Steps = ()
    exception_scene: str | None = None
    exception_path: str = "."
    scene_variable: str | None = None
    _started: str = field(default_factory=lambda: _stamp(datetime.now()), compare=False)

    @classmethod
    def load(cls, path: str | os.PathLike[str], *, check_paths: bool = True) -> DumpConfig:
        """Reads the file and the environment. Without `check_paths`, no directory is needed or made."""
        with read_document(path) as document:
            return cls.from_dict(document, check_paths=check_paths)

    @classmethod
    def from_dict(
        cls, document: object, *, check_paths: bool = True, environ: Mapping[str, str] | None = None
    ) -> DumpConfig:
        """As `load`, for a whole parsed document such as `{"dump": {...}}`."""
        if settings := read_settings(document):
            validate(settings, check_paths)
        settings = settings or Settings()
        if settings.asks_for_a_dump and not isinstance(settings.dump_status, str):
            raise ConfigError('dump_status must be a string, such as "on" or "off"')
        scene = settings.dump_scene if settings.dump_scene in EXCEPTION_SCENES else None
        steps = () if scene else parse_steps(settings.dump_step)
        environment = Environment(os.environ if environ is None else environ, check_paths)
        if found := environment.scene():
            variable, scene, path = found
            return cls(settings, steps, scene, os.path.abspath(path), variable)
        if scene:
            path = environment.exception_path() or settings.dump_path or "."
            return cls(settings, steps, scene, os.path.abspath(path))
        return cls(settings, steps)

    @property
    def exception_enabled(self) -> bool:
        return self.exception_scene is not None

    @property
    def overflow_enabled(self) -> bool:
        return self.settings.dump_debug == "on" and not self.exception_enabled

    @property
    def data_enabled(self) -> bool:
        settings = self.settings
        by_status = settings.asks_for_a_dump and settings.dump_status == "on" and settings.dump_debug == "off"
        return bool(settings.dump_list or by_status) and not self.exception_enabled

    def selects(self, op_name: str, model_name: str = "") -> bool:
        """Whether data dump covers this name. Ranges need the order, so the manager adds those."""
        if not self.data_enabled:
            return False
        return not self.settings.dump_list or any(
            entry.selects_all or op_name in names
            for entry, names in self._names
            if entry.applies_to(model_name)
        )

    def dumps_step(self, step: int) -> bool:
        return has_step(self.steps, step)

    @cached_property
    def _names(self) -> list[tuple[Entry, frozenset[str]]]:
        return [(entry, frozenset(entry.layers + entry.watcher_nodes)) for entry in self.settings.dump_list]

    def entries(self, model_name: str) -> list[Entry]:
        return [entry for entry in self.settings.dump_list if entry.applies_to(model_name)]

    @property
    def run_path(self) -> str:
        """The folder of this run's data and overflow dumps, with a trailing slash."""
        return f"{self.settings.dump_path.removesuffix('/')}/{self._started}/"

    def for_run(self, folder_name: str) -> DumpConfig:
        return replace(self, _started=folder_name)

    def __repr__(self) -> str:
        modes = [mode for mode in ("data", "overflow", "exception") if getattr(self, f"{mode}_enabled")]
        path = self.exception_path if self.exception_enabled else self.settings.dump_path
        return f"<DumpConfig {' and '.join(modes)} dump to {path}>" if modes else "<DumpConfig off>"
