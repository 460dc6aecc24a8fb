"""What all commands share: errors, signals and progress."""

from __future__ import annotations

import gc
import io
import os
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import click

from gedump.errors import GedumpError

if TYPE_CHECKING:
    from gedump.formats.tree import Problem

CANNOT_TELL = 2
_MAX_WARNINGS = 50
_INTERRUPTED = 130
_PIPE_CLOSED = 141

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON instead of text.")


class _OutputFile(click.Path):
    """Checked before the work begins, which may take long."""

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        if not os.path.isdir(folder := os.path.dirname(value) or "."):
            self.fail(f"there is no folder {folder!r}", param, ctx)
        # The new file takes the old one's place, which a device or a link must keep.
        if os.path.exists(value) and not os.path.isfile(value):
            self.fail(f"{value!r} is not a regular file", param, ctx)
        return super().convert(value, param, ctx)


output_file = _OutputFile(dir_okay=False, writable=True, resolve_path=True)
html_option = click.option("--html", "html_file", type=output_file, help="Write a page that opens offline.")


class Commands(click.Group):
    """Keeps exit status 1 for findings, which click would also use for errors and Ctrl-C."""

    def invoke(self, ctx: click.Context) -> Any:
        # Summaries are many small objects without cycles, which the default threshold scans over and over.
        gc.set_threshold(200_000)
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(errors="backslashreplace")
        try:
            return super().invoke(ctx)
        except BrokenPipeError:
            # Python flushes stdout once more at exit.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            ctx.exit(_PIPE_CLOSED)
        except (GedumpError, OSError, MemoryError) as error:
            warn(str(error) or "out of memory")
            ctx.exit(CANNOT_TELL)
        except KeyboardInterrupt:
            ctx.exit(_INTERRUPTED)


def save(path: str, text: str) -> None:
    from gedump.formats.files import write_file

    write_file(path, text.encode(errors="backslashreplace"))


def warn(message: str) -> None:
    from gedump.report.terminal import printable

    click.echo(f"gedump: {printable(message)}", err=True)


def warn_of(problems: Sequence[Problem]) -> None:
    from gedump.analysis.wording import abridged

    for line in abridged([f"{problem.file}: {problem.message}" for problem in problems], _MAX_WARNINGS):
        warn(line)


@contextmanager
def progress_bar(label: str) -> Iterator[Callable[[int, int], None] | None]:
    """A bar on stderr if that is a terminal."""
    if not sys.stderr.isatty():
        yield None
        return
    from rich.console import Console
    from rich.progress import Progress

    with Progress(console=Console(stderr=True), transient=True) as bar:
        task = bar.add_task(label, total=None)
        yield lambda done, total: bar.update(task, completed=done, total=total)
