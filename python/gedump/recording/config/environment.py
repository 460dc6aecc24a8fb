"""The environment variables that switch on, or redirect, exception dumps."""

from __future__ import annotations

import os
from collections.abc import Mapping
from contextlib import suppress

from gedump.recording.config.rules import BRIEF, DETAIL, NORM, folder_problem

SCENE_VARIABLE = "ASCEND_DUMP_SCENE"
COLLECT_VARIABLE = "NPU_COLLECT_PATH"
ENVIRONMENT_SCENES = (BRIEF, NORM, DETAIL)


class Environment:
    def __init__(self, variables: Mapping[str, str], check_paths: bool) -> None:
        self.variables, self.check_paths = variables, check_paths

    def _path(self, name: str) -> str | None:
        """CANN creates the directory, and ignores the variable if it cannot."""
        path = self.variables.get(name)
        if path and self.check_paths:
            with suppress(OSError):
                os.makedirs(path, exist_ok=True)
            return None if folder_problem(path) else path
        return path or None

    def exception_path(self) -> str | None:
        return self._path("ASCEND_DUMP_PATH") or self._path("ASCEND_WORK_PATH")

    def scene(self) -> tuple[str, str, str] | None:
        """The variable that asks for an exception dump, the scene, and the path."""
        if (scene := self.variables.get(SCENE_VARIABLE)) in ENVIRONMENT_SCENES:
            return SCENE_VARIABLE, scene, self.exception_path() or "."
        path = self._path(COLLECT_VARIABLE)
        return (COLLECT_VARIABLE, NORM, path) if path else None
