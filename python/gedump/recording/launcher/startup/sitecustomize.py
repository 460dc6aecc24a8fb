"""Waits for a process to import torch, and then starts gedump's helpers in it."""

from __future__ import annotations

import importlib.machinery
import importlib.util
import os
import sys
from typing import Any


class _TorchFinder:
    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        if name != "torch":
            return None
        others = (finder.find_spec(name, path, target) for finder in sys.meta_path if finder is not self)
        spec: Any = next(filter(None, others), None)
        if spec and spec.loader:
            execute = spec.loader.exec_module

            def execute_and_attach(module: Any) -> None:
                execute(module)
                _attach(module)

            spec.loader.exec_module = execute_and_attach
        return spec


def _attach(torch: Any) -> None:
    try:
        importlib.import_module("_gedump_in_job").attach(torch)
    except Exception as error:
        print(f"gedump: warning: cannot follow this process: {error!r}", file=sys.stderr)


def _run_the_shadowed_module() -> None:
    here = os.path.dirname(os.path.abspath(__file__))
    rest = [folder for folder in sys.path if os.path.abspath(folder) != here]
    spec = importlib.machinery.PathFinder.find_spec("sitecustomize", rest)
    if spec and spec.loader:
        sys.modules["sitecustomize"] = module = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)


if __name__ == "sitecustomize":
    sys.meta_path.insert(0, _TorchFinder())
    _run_the_shadowed_module()
