"""The command line. Commands import their work when they run, which keeps start-up short."""

from __future__ import annotations

from collections import UserDict
from importlib import import_module
from typing import Any

import click

from gedump.cli.common import Commands, lang_option

_NAMES = "analyze capture compare config convert demo explain ls run schema show shrink"


class _ByName(UserDict[str, Any]):
    """Each command is in the module of its name, which is imported when the command is asked for."""

    def __getitem__(self, name: str) -> Any:
        return self.data[name] or getattr(import_module(f"{__name__}.{name}"), name)


@click.group(
    cls=Commands,
    commands=_ByName(dict.fromkeys(_NAMES.split())),
    context_settings={"help_option_names": ["-h", "--help"]},
)
@click.version_option(package_name="gedump", prog_name="gedump")
@lang_option
def main() -> None:
    """Record and explain the dumps of Huawei Ascend NPUs.

    \b
      gedump demo
      gedump analyze dumps/

    Exit status: 0 nothing is wrong, 1 something is wrong with the job, 2 the files cannot tell.
    """
