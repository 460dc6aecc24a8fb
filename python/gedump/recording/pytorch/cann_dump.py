"""`gedump.cann_dump`: CANN's own dump of the operators that torch_npu launches."""

from __future__ import annotations

import importlib
import json
import os
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import Any

from gedump.errors import ConfigError, GedumpError
from gedump.recording.config.dump_config import DumpConfig, read_document
from gedump.recording.config.review import why_no_eager_dump
from gedump.recording.config.rules import local_path
from gedump.recording.pytorch.guard import warn
from gedump.storage.writing import AnyPath, naming

_SCENE_OF_TORCH_NPU = {"dump": {"dump_scene": "lite_exception"}}
_WITH_RESTORED_SCENE: list[Any] = []
"""Holds `torch_npu.npu` while that scene is on, since CANN refuses a second `init_dump`."""


def _restore_exception_dumps(npu: Any, scratch: str) -> None:
    """`finalize_dump` ends every dump that a config has begun, and so also the one of torch_npu's own."""
    if os.environ.get("ASCEND_DUMP_SCENE"):
        return  # That scene comes from no config, and is still on.
    try:
        with open(path := os.path.join(scratch, "scene.json"), "w", encoding="utf-8") as file:
            json.dump(_SCENE_OF_TORCH_NPU, file)
        with ExitStack() as undo:
            npu.init_dump()
            undo.callback(npu.finalize_dump)
            npu.set_dump(path)
            undo.pop_all()
        _WITH_RESTORED_SCENE.append(npu)
    except Exception as error:  # The job must go on.
        warn(f"exception dumps are now off in this process: {error}")


def _checked(document: Any) -> str:
    """Returns the folder, which CANN needs to exist."""
    config = DumpConfig.from_dict(document, check_paths=False, environ={})
    if why := why_no_eager_dump(config):
        raise ConfigError(f"this config dumps nothing in eager mode: {why}")
    folder = os.path.abspath(local_path(config.settings.dump_path))
    with naming(folder):
        os.makedirs(folder, exist_ok=True)
    return folder


@contextmanager
def cann_dump(config: AnyPath | Mapping[str, Any]) -> Iterator[str]:
    """Dumps the operators that run inside the `with` block, and gives the dump's folder.

    `config` is an `acl.json`, or a dict with its content.
    """
    with ExitStack() as stack:
        if isinstance(config, Mapping):
            document: Any = dict(config)
            folder = _checked(document)
        else:
            with read_document(config) as document:
                folder = _checked(document)
        try:
            npu = importlib.import_module("torch_npu").npu
        except ImportError as error:
            raise GedumpError(f"cann_dump needs torch_npu ({error})") from None
        path = os.path.join(stack.enter_context(tempfile.TemporaryDirectory()), "acl.json")
        with open(path, "w", encoding="utf-8") as file:
            json.dump(document, file)
        # Launches are queued, so without waiting the switch would apply to the wrong operators.
        npu.synchronize()
        if _WITH_RESTORED_SCENE:
            _WITH_RESTORED_SCENE.pop().finalize_dump()
        npu.init_dump()
        stack.callback(_restore_exception_dumps, npu, os.path.dirname(path))
        stack.callback(npu.finalize_dump)
        npu.set_dump(path)
        npu.synchronize()
        stack.callback(npu.synchronize)
        yield folder
