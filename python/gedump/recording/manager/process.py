"""The process-wide config, runtime and profiler."""

from __future__ import annotations

import os
import threading
from typing import TypeAlias

from gedump.errors import ConfigError, StatusError
from gedump.recording.config.dump_config import DumpConfig
from gedump.recording.config.rules import BRIEF, DETAIL, NORM
from gedump.recording.config.schema import parse_json
from gedump.recording.manager.calls import log, only_logged
from gedump.recording.manager.profiling import Profiler
from gedump.recording.runtime.acl import AclRuntime
from gedump.recording.runtime.acl_switches import CONFIG_MODULE, follow_dump_switch, follow_profiler_switch
from gedump.recording.runtime.host import HostRuntime
from gedump.recording.runtime.protocol import Runtime

ConfigSource: TypeAlias = DumpConfig | str | os.PathLike[str]

_SCENE_BITS = {0x8: NORM, 0x4: BRIEF}


def as_config(source: ConfigSource) -> DumpConfig:
    return source if isinstance(source, DumpConfig) else DumpConfig.load(source)


class ProcessSettings:
    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._config: DumpConfig | None = None
        self._enabled: DumpConfig | None = None
        """What `enable_dump` was given, which outlives a reset."""
        self._lasting: DumpConfig | None = None
        """CANN keeps the detail scene and a scene from the environment on, and never announces them again."""
        self._runtime: Runtime | None = None
        self.profiler: Profiler | None = None

    def reset(self, config: ConfigSource | None, runtime: Runtime | None) -> None:
        try:
            loaded = None if config is None else as_config(config)
        except ConfigError as error:
            raise _RefusedConfig(str(error)) from None
        if isinstance(runtime, AclRuntime):
            with only_logged("follow CANN's dump switch"):
                follow_dump_switch(
                    runtime.library(), CONFIG_MODULE, self._enable_from_cann, self._disable_from_cann
                )
            with only_logged("follow the switch of CANN's profiler"):
                follow_profiler_switch(runtime.library())
        with self._lock:
            self._config, self._runtime = loaded or self._enabled, runtime or self._runtime

    def config(self) -> DumpConfig:
        with self._lock:
            self._config = self._config or DumpConfig.from_dict({})
            return self._config

    def runtime(self) -> Runtime:
        with self._lock:
            self._runtime = self._runtime or HostRuntime()
            return self._runtime

    def enable(self, source: ConfigSource | None, switch: int) -> None:
        scene = next((scene for bit, scene in _SCENE_BITS.items() if switch & bit), None)
        document = {"dump": {"dump_scene": scene}} if scene else {}
        config = DumpConfig.from_dict(document) if source is None else as_config(source)
        if source is not None and config.scene_variable and config.settings.asks_for_a_dump:
            log.warning(
                "%s is set, so its exception dump stays on in place of the config's", config.scene_variable
            )
        if config.settings.asks_for_a_dump or config.exception_enabled:
            with self._lock:
                self._config = self._enabled = config

    def _enable_from_cann(self, text: bytes, switch: int) -> None:
        with only_logged("apply the dump config that CANN was given"):
            self.enable(DumpConfig.from_dict(parse_json(text)) if text else None, switch)
        if (config := self._enabled) and (config.scene_variable or config.exception_scene == DETAIL):
            self._lasting = config

    def _disable_from_cann(self) -> None:
        with self._lock:
            self._config, self._enabled = self._lasting or DumpConfig(), self._lasting

    def disable(self) -> None:
        with self._lock:
            self._config, self._enabled, self._lasting = DumpConfig(), None, None


class _RefusedConfig(ConfigError, StatusError):
    """Any failure of `global_init` has the status PARAM_INVALID."""

    def __init__(self, message: str) -> None:
        StatusError.__init__(self, message)


process = ProcessSettings()
