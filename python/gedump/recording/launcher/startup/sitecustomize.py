"""Waits for a process to import torch, and then starts gedump's helpers in it.

Every Python that the job starts runs this file, so its syntax is that of Python 2.7.
"""

import os
import sys

_HERE = os.path.dirname(os.path.abspath(__file__))
_OLDEST_PYTHON = (3, 8)
_PACKAGE = "_gedump_in_job"


class _Finder:
    def __init__(self):
        # type: () -> None
        self._is_asking = False

    def find_spec(self, name, path=None, target=None):
        # type: (str, object, object) -> object
        if name not in ("torch", "torch_npu") or self._is_asking:
            return None
        import importlib.util

        self._is_asking = True
        try:
            spec = importlib.util.find_spec(name)
            if spec and spec.loader:
                _attach_after(spec.loader)
        except Exception:
            return None  # The import goes on as if we were not there.
        finally:
            self._is_asking = False
        return spec


def _attach_after(loader):
    # type: (object) -> None
    execute = getattr(loader, "exec_module")  # noqa: B009

    def execute_and_attach(module):
        # type: (object) -> None
        vars(loader).pop("exec_module", None)
        execute(module)
        _attach(getattr(module, "__name__", ""))

    vars(loader)["exec_module"] = execute_and_attach


def _attach(name):
    # type: (str) -> None
    import contextlib
    import importlib.machinery
    import importlib.util

    try:
        if sys.version_info[:2] < _OLDEST_PYTHON:
            raise RuntimeError("it needs Python 3.8 or later")
        # By its folder, since the job may have changed `sys.path`.
        spec = importlib.machinery.PathFinder.find_spec(_PACKAGE, [_HERE])
        if _PACKAGE not in sys.modules and spec and spec.loader:
            sys.modules[_PACKAGE] = importlib.util.module_from_spec(spec)
            spec.loader.exec_module(sys.modules[_PACKAGE])
        sys.modules[_PACKAGE].attach(name)
    except Exception as error:
        with contextlib.suppress(Exception):
            os.write(2, ("gedump: cannot follow this process: " + repr(error) + "\n").encode())


def _run_the_shadowed_module():
    # type: () -> None
    rest = [folder for folder in sys.path if not os.path.isdir(os.path.join(folder, _PACKAGE))]
    if sys.version_info[0] == 2:  # noqa: UP036
        finders = [__import__("pkgutil").get_importer(folder) for folder in rest]
        loaders = [finder.find_module("sitecustomize") for finder in finders if finder]
        for loader in [loader for loader in loaders if loader][:1]:
            loader.load_module("sitecustomize")
        return
    import importlib.machinery

    spec = importlib.machinery.PathFinder.find_spec("sitecustomize", rest)
    if spec and spec.loader:
        import importlib.util

        sys.modules["sitecustomize"] = module = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)


if __name__ == "sitecustomize":
    if sys.version_info[0] > 2:  # noqa: UP036
        sys.meta_path.insert(0, _Finder())  # type: ignore[arg-type]
    _run_the_shadowed_module()
